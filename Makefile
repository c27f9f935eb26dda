PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
# A command to run Ray under, such as a network sandbox. Installing stays outside it.
SANDBOX ?=

# Installing compiles no bytecode, so each process would else compile torch anew: most of the tests' time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo lint test test-in-process test-on-ray test-pretend-gpu site faults benchmark sweep gpu-check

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

# Each part keeps about one core busy, so two run at a time.
test: install
	$(MAKE) --jobs 2 --output-sync=target --no-print-directory test-in-process lint test-on-ray test-pretend-gpu

test-in-process: install
	OMP_NUM_THREADS=1 $(SANDBOX) $(BIN)/python -m pytest -m "not slow and not ray"

test-on-ray: install
	$(SANDBOX) $(BIN)/python -m pytest -m "ray and not slow"

test-pretend-gpu: install
	OMP_NUM_THREADS=1 $(SANDBOX) $(BIN)/python -m tests.pretend_gpu pytest -m "(gpu or pretend) and not ray"

site: install
	$(BIN)/python -m pip install --quiet --editable ".[docs]"
	$(BIN)/sphinx-build --quiet --fail-on-warning docs site

faults: install
	$(SANDBOX) $(BIN)/python -m pytest -m "ray or slow"

benchmark: install
	$(SANDBOX) $(BIN)/python -m benchmarks

sweep: install
	$(SANDBOX) $(BIN)/python -m benchmarks --sweep --workers 2

# A call that runs out of time asks for another, with the status 75.
gpu-check: install
	until $(SANDBOX) $(BIN)/python -m benchmarks.gpu --out gpu-check --minutes 60; do [ $$? = 75 ] || exit 1; done
