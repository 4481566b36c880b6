# Every workflow that calls runcap is held to these. docs/configuration.md has each setting.
defaults:
  max_cost: $5

workflows:
  wXyZ123:  # n8n's id: the last part of the workflow's address
    max_cost: 0.50
    max_time: 1h30m
    client: acme
    webhook: lead-research
    concurrency: 2
    agents:
      writer: {provider: openai, model: gpt-4o, prompt: Write it up, max_tokens: 1024}

prices:
  models:
    my-model: {input: 1.00, output: 2.00}  # dollars per million tokens
  services:
    tts: {price: 0.30, per: 1000}
    search: {per_call: 0.01}

time_zone: Europe/Berlin
budgets:
  - {period: day, max_cost: 100}
  - {client: acme, period: month, max_cost: 200}
  - {workflow: wXyZ123, period: day, max_cost: 2, per: body.user}  # for each end user
