PYTHON ?= python3
PROMTOOL ?= promtool
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: help demo install test lint alerts proto

help:
	@echo "make demo      Set everything up, then watch nodes being remediated on a local control plane"
	@echo "make install   Install the command as $(BIN)/nodemend"
	@echo "make test      Set everything up, then run the tests"
	@echo "make lint      Check style, types and imports"
	@echo "make alerts    Test the Prometheus alert rules; needs promtool"
	@echo
	@echo "The first of these creates $(VENV) with $(PYTHON), which must be 3.11 or later; PYTHON=... names another."

demo: $(VENV)/installed
	@$(BIN)/nodemend demo

install: $(VENV)/installed
	@echo "The command is $(BIN)/nodemend. To put it on your PATH: . $(BIN)/activate"

test: $(VENV)/installed-dev
	$(BIN)/pytest -n 2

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

# Each marker is written last, so that a step that failed or was interrupted runs again.
$(VENV)/created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "nodemend needs Python 3.11 or later, and $(PYTHON) is $$($(PYTHON) -V 2>&1 | grep '^Python' || echo missing)."; \
		echo "Name another one, as in: make $(MAKECMDGOALS) PYTHON=python3.13"; \
		exit 1; } >&2
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/installed: $(VENV)/created pyproject.toml constraints.txt
	@echo "Installing nodemend into $(VENV)"
	@$(INSTALL) .
	@touch $@

$(VENV)/installed-dev: $(VENV)/created pyproject.toml constraints.txt
	@echo "Installing nodemend and its development tools into $(VENV)"
	@$(INSTALL) '.[dev]'
	@touch $(VENV)/installed $@
