# `make demo` needs only Python 3.11 or newer. `make test` also installs PyTorch.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test kernels lint bench

demo: $(VENV)/.runtime
	$(BIN)/boltsight demo

# Many tests wait for a daemon or a browser, so three workers suit two cores.
test: lint kernels
	$(BIN)/pytest --numprocesses 3 --dist loadfile

# Or each worker would compile them for itself.
kernels: $(VENV)/.dev
	$(BIN)/boltsight compile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e .
	$(BIN)/python -m compileall -q runtime
	touch $@

# The tests were run with this release of PyTorch.
$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet torch==2.13.0 -e '.[dev]'
	$(BIN)/python -m compileall -q runtime
	touch $@ $(VENV)/.runtime

$(VENV)/.bench: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e '.[bench]'
	$(BIN)/python -m compileall -q runtime
	touch $@ $(VENV)/.runtime
