PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# A command to run Ray under, such as a network sandbox. Installing stays outside it.
SANDBOX ?=

.PHONY: install demo lint test faults benchmark gpu-check

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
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
	$(SANDBOX) $(BIN)/python -m pytest -m ray tests/runtime/test_faults.py

benchmark: install
	$(SANDBOX) $(BIN)/python -m benchmarks

gpu-check: install
	$(BIN)/python -m pytest -m gpu --require-gpu tests/heads tests/training
	$(BIN)/python -m benchmarks
