PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

export SWARMS_TELEMETRY_ON := false
export LITELLM_LOCAL_MODEL_COST_MAP := True

.PHONY: install demo test lint lock

install: $(INSTALLED)

$(INSTALLED): requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --require-hashes --no-deps -r requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

demo: $(INSTALLED)
	$(BIN)/autohedge demo

test: $(INSTALLED)
	$(BIN)/pytest -q -n 4

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs uv. The header is left out because it would record this machine's command line.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header \
		--extra dev pyproject.toml -o requirements.lock
