"""What a launch sends to a workflow's webhook, in the shape that the Circus Init node reads."""

import json
from typing import Any
from urllib.parse import quote

from runcap.domain.config import Agent, Config
from runcap.domain.run import Run
from runcap.domain.units import DAY, MINUTE, SECOND

# Circus Init allows no clock skew, and checks the token only when n8n takes the execution off its queue.
TOKEN_BACKDATING = MINUTE
TOKEN_LIFETIME = DAY


def bearer_token(run: Run, secret: str, now: int) -> str | None:
    """A JWT for the webhook's own authentication. None when the stack has no secret for it."""
    import jwt  # slow to load, and most reconciles send nothing

    times = {"iat": (now - TOKEN_BACKDATING) // SECOND, "exp": (now + TOKEN_LIFETIME) // SECOND}
    return jwt.encode({"iss": "circus", "sub": run.id, **times}, secret, "HS256") if secret else None


def body(config: Config, run: Run, gate_url: str, input_: Any) -> bytes:
    """The webhook's JSON. `gate_url` ends in the run's own token."""

    def endpoint(agent: Agent) -> str:
        provider = config.all_providers[agent.provider]
        base = f"{gate_url}/{run.id}/{provider.name}" if run.gated else provider.url
        model = quote(agent.model.removeprefix("models/"))
        return base.removesuffix("/v1") + provider.api.agent_route.format(model=model)

    assignments = [
        {
            "agent_slug": slug,
            "model_provider": agent.provider,
            "model_name": agent.model,
            "model_base_url": endpoint(agent),
            "prompt_text": agent.prompt,
            "temperature": agent.temperature,
            "max_tokens": agent.max_tokens,
        }
        for slug, agent in config.entry(run.workflow).agents.items()
    ]
    payload = {
        "workflow_execution_id": run.id,
        "workflow_id": run.workflow,
        "workspace_id": run.terms.client or "default",
        "run_reason": "api",
        "workflow_config_snapshot": {"agent_assignments": assignments},
        "system_snapshot": {"system_context": config.system_context},
        "workspace_snapshot": input_,
    }
    return json.dumps(payload).encode()
