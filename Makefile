PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
SEEDS ?= 10000

export AWS_EC2_METADATA_DISABLED := true
export SAM_CLI_TELEMETRY := 0

.PHONY: demo test test-all lint simulate bench soak

demo: .venv/.demo
	@$(BIN)/runcap demo

test: lint
	$(BIN)/pytest -q -n 2 --ignore tests/system

test-all: test
	$(BIN)/pytest -q tests/system

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/cfn-lint template.yaml

simulate: .venv/.dev
	$(BIN)/python -m tests.simulator --seeds $(SEEDS)

bench: .venv/.dev
	$(BIN)/python -m benchmarks

soak: .venv/.dev
	$(BIN)/python -m benchmarks.soak aws
	$(BIN)/python -m benchmarks.soak local
	$(BIN)/python -m benchmarks.report

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv==0.14.0

.venv/.demo: pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --locked --inexact --no-dev --python .tools/bin/python
	@touch $@

.venv/.dev: pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --locked --python .tools/bin/python
	@touch $@
