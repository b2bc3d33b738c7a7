PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

export SWARMS_TELEMETRY_ON := false
export LITELLM_LOCAL_MODEL_COST_MAP := True

.PHONY: install demo test test-faults test-sigkill test-model test-hostile test-console mutation picture lint lock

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

# From scratch, so that no result is left over from earlier code.
mutation: $(INSTALLED)
	$(BIN)/coverage run --branch --source=autohedge/risk -m pytest -q tests/risk
	$(BIN)/coverage report --show-missing --skip-covered --fail-under=100
	rm -rf mutants
	nice $(BIN)/mutmut run --max-children 1
	$(BIN)/python tests/risk/check_mutants.py

# A real LLM. The first run downloads it, and llama-server unless that is on the PATH: 1.4 GB on disk.
test-model: $(INSTALLED)
	$(BIN)/python -m tests.support.smollm
	$(BIN)/pytest -q -rsP -m slow tests/agents/test_real_model.py

# The daemon, in live mode, against models that misbehave.
test-hostile: $(INSTALLED)
	$(BIN)/pytest -q -m slow tests/agents/test_hostile_models.py

# The console in a pseudo-terminal, with a model worker.
test-console: $(INSTALLED)
	$(BIN)/pytest -q -m slow tests/cli/test_console.py

test-faults: $(INSTALLED)
	$(BIN)/pytest -q -s -m slow tests/execution/test_fault_simulation.py

# A million steps: about an hour of CPU. It syncs every step, so a TMPDIR in memory helps.
test-stateful: $(INSTALLED)
	$(BIN)/pytest -q -rP -n auto -m slow tests/trading/test_stateful.py

test-sigkill: $(INSTALLED)
	$(BIN)/pytest -q -s -m slow tests/execution/test_sigkill.py

# Needs chromium on the PATH.
picture: $(INSTALLED)
	$(BIN)/python -m benchmarks.report_picture

# Twenty minutes. SOAK_SECONDS sets another length.
.PHONY: test-outages benchmark-daemon
test-outages: $(INSTALLED)
	$(BIN)/pytest -q -rs -m slow tests/ledger/test_outages.py tests/deploying

# FREQTRADE_PYTHON is the Python of another environment, in which Freqtrade is installed.
benchmark-daemon: $(INSTALLED)
	$(BIN)/python -m benchmarks.daemon $(FREQTRADE_PYTHON)

.PHONY: soak
soak: $(INSTALLED)
	$(BIN)/pytest -q -s -m slow tests/daemon/test_soak.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs uv. The header is left out because it would record this machine's command line.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header \
		--extra dev pyproject.toml -o requirements.lock
