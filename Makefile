PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# A command to run Ray under, such as a network sandbox. Installing stays outside it.
SANDBOX ?=

.PHONY: install demo lint test faults benchmark sweep gpu-check

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[dev]"
	touch $@

demo: install
	$(SANDBOX) $(BIN)/python -m fsldist.pretrain

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(SANDBOX) $(BIN)/python -m pytest

faults: install
	$(SANDBOX) $(BIN)/python -m pytest -m ray

benchmark: install
	$(SANDBOX) $(BIN)/python -m benchmarks

sweep: install
	$(SANDBOX) $(BIN)/python -m benchmarks --sweep --workers 2

# A call ends within ten minutes, and with the status 75 asks for another.
gpu-check: install
	until $(BIN)/python -m benchmarks.gpu --out gpu-check; do [ $$? = 75 ] || exit 1; done
