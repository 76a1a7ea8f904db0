PYTHON ?= python3
PROMTOOL ?= promtool
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
SWEEP := tests/chaos/test_crash_points.py tests/chaos/test_power_points.py tests/chaos/test_job_points.py
OVER_HTTP := tests/client tests/cli/test_cli.py tests/cli/test_showing.py tests/tasks/test_verify_command.py \
	tests/tasks/test_fence_by_hand.py $(addprefix tests/workers/controller/test_,steering.py batches.py preview.py)
INTEGRATIONS := tests/rolls tests/kube tests/providers tests/monitoring tests/sandbox tests/test_examples.py

.PHONY: help demo install test integrations api fuzz packaging handover lab lab-chart lab-bench chaos sweep soak bench year console console-build console-types docs reference lint alerts proto schema

help:
	@echo "make demo          Set everything up, then watch nodes being remediated on a local control plane"
	@echo "make install       Install the command as $(BIN)/nodemend"
	@echo "make test          Set everything up, then run the tests"
	@echo "make integrations  Test rolls, logins and TLS, the providers, the dashboard, the sandbox and the examples"
	@echo "make api           Test RBAC and the history, on SQLite and PostgreSQL; then the client's tests again, over HTTP"
	@echo "make fuzz          Drive the decisions, decoders, kubeconfigs and the API with generated input"
	@echo "make packaging     Test the Helm chart, Compose, and installing from a wheel and from git; needs Chromium"
	@echo "make handover      Test upgrades and rollbacks against the last release, installed from git"
	@echo "make lab           Test on real kubelets behind simulated BMCs; needs root"
	@echo "make lab-chart     Build the image, install the chart on the lab, and kill its own nodes; needs buildah"
	@echo "make lab-bench     Measure how soon a dead node's database runs elsewhere; needs buildah"
	@echo "make chaos         Test against stale state, noisy neighbours and failovers, and test the checker"
	@echo "make sweep         Fail the engine at every write and every power call; SHORT=1 tries fewer faults"
	@echo "make soak          1,000 runs under 200 random faults; SEED=... repeats one, RUNS=... shortens it"
	@echo "make bench         Measure the engine beside kubectl and the floor; CASES=... names some"
	@echo "make year          Replay a year of real faults under several budgets; TRACE=... is the path of the trace"
	@echo "make console       Lint the console, and test it in a browser; needs Node.js 20 and Chromium"
	@echo "make console-build Build the console again, after a change in console/; needs Node.js 20"
	@echo "make docs          Build the manual into site/, and run its commands and settings"
	@echo "make reference     Write the manual's reference for settings, commands and the API again, from the code"
	@echo "make lint          Check style, types and imports"
	@echo "make alerts        Test the Prometheus alert rules; needs promtool"
	@echo "make schema        Write the Helm chart's schema for settings again, after a change to them"
	@echo
	@echo "The first of these creates $(VENV) with $(PYTHON), which must be 3.11 or later; PYTHON=... names another."

# In a terminal it stays up until Ctrl-C, so that its console can be looked at.
demo: $(VENV)/installed
	@if [ -t 0 ] && [ -t 1 ]; then $(BIN)/nodemend demo --keep; else $(BIN)/nodemend demo; fi

install: $(VENV)/installed
	@echo "The command is $(BIN)/nodemend. To put it on your PATH: . $(BIN)/activate"

test: $(VENV)/installed-dev
	$(BIN)/pytest -n 3 --dist worksteal -m "not hypothesis" $(addprefix --ignore ,$(INTEGRATIONS) tests/api tests/history)

integrations: $(VENV)/installed-dev
	$(BIN)/pytest -n 3 --dist worksteal -m "not hypothesis" $(INTEGRATIONS)

api: $(VENV)/installed-dev
	$(BIN)/pytest -n 3 --dist worksteal -m "not hypothesis" tests/api tests/history
	$(BIN)/pytest -n 3 --dist worksteal -m "not through_redis" --over-http $(OVER_HTTP)

fuzz: $(VENV)/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m hypothesis

packaging: $(VENV)/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal tests/packaging

handover: $(VENV)/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal tests/handover

lab: $(VENV)/installed-dev
	$(BIN)/python -m tests.lab

lab-chart: $(VENV)/installed-dev
	$(BIN)/python -m tests.lab.image_builder
	$(BIN)/python -m tests.lab -s tests/lab/chart_run.py tests/lab/api_run.py tests/lab/dead_nodes_run.py

lab-bench: $(VENV)/installed-dev
	$(BIN)/python -m tests.lab.image_builder
	$(BIN)/python -m tests.lab -s tests/lab/failover_bench.py

chaos: $(VENV)/installed-dev
	$(BIN)/pytest -n 3 --dist worksteal tests/chaos $(addprefix --ignore ,$(SWEEP) tests/chaos/test_soak.py)

sweep: $(VENV)/installed-dev
	SWEEP_SHORT=$(SHORT) $(BIN)/pytest -n 4 --dist worksteal $(SWEEP)

soak: $(VENV)/installed-dev
	SOAK_RUNS=$(or $(RUNS),1000) SOAK_SEED=$(SEED) $(BIN)/pytest tests/chaos/test_soak.py

bench: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks $(or $(CASES),--plot docs/images/benchmarks.png --plot-rolls docs/images/rolls.png)

year: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.year $(TRACE) --plot docs/images/year.png
	$(BIN)/python -m benchmarks.year $(TRACE) --report

console: $(VENV)/installed-dev console/node_modules/installed console-types
	cd console && npm run --silent lint
	built=$$(mktemp -d) && (cd console && node build.js "$$built") && diff -rq "$$built" workers/api/static \
		&& rm -r "$$built" || { echo "workers/api/static is out of date: make console-build" >&2; exit 1; }
	$(BIN)/pytest -n 2 --dist loadgroup tests/console

console-build: console/node_modules/installed console-types
	cd console && npm run --silent format && npm run --silent build

console-types: $(VENV)/installed-dev console/node_modules/installed
	$(BIN)/python -c 'import json; from nodemend.workers.api import app; print(json.dumps(app.create(lambda: None).openapi()))' \
		>console/openapi.json
	cd console && npm run --silent types

docs: $(VENV)/installed-dev
	$(BIN)/mkdocs build --strict
	$(BIN)/pytest -n 2 --dist loadgroup tests/manual

reference: $(VENV)/installed-dev
	$(BIN)/python -m tools.reference

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

alerts:
	@command -v "$(PROMTOOL)" >/dev/null || { \
		echo "make alerts needs promtool, and $(PROMTOOL) is missing."; \
		echo "Install Debian's prometheus package or a Prometheus release; conda-forge's build has no promtool."; \
		echo "Put it on your PATH, or name it: make alerts PROMTOOL=/path/to/promtool"; \
		exit 1; } >&2
	"$(PROMTOOL)" check rules deploy/monitoring/alerts.yaml
	"$(PROMTOOL)" test rules deploy/monitoring/alerts_test.yaml

# The gRPC server loads this compiled form of the .proto.
proto: $(VENV)/installed-dev
	cd workers/intake && $(CURDIR)/$(BIN)/python -m grpc_tools.protoc -I. --include_imports -o health_events.binpb health_events.proto

schema: $(VENV)/installed-dev
	$(BIN)/python deploy/helm/values_schema.py

# Each marker is written last, so that a step that failed or was interrupted runs again.
$(VENV)/created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "nodemend needs Python 3.11 or later, and $(PYTHON) is $$($(PYTHON) -V 2>&1 | grep '^Python' || echo missing)."; \
		echo "Name another one, as in: make $(MAKECMDGOALS) PYTHON=python3.13"; \
		exit 1; } >&2
	$(PYTHON) -m venv $(VENV)
	@touch $@

console/node_modules/installed: console/package.json console/package-lock.json
	cd console && npm ci --no-audit --no-fund --loglevel=error
	@touch $@

$(VENV)/installed: $(VENV)/created pyproject.toml constraints.txt
	@echo "Installing nodemend into $(VENV)"
	@$(INSTALL) .
	@touch $@

$(VENV)/installed-dev: $(VENV)/created pyproject.toml constraints.txt
	@echo "Installing nodemend and its development tools into $(VENV)"
	@$(INSTALL) '.[dev]'
	@touch $(VENV)/installed $@
