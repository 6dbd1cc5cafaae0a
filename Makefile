PYTHON ?= python3
FLOOR_PYTHON ?= python3.13
VENV ?= .venv
BIN := $(VENV)/bin
# Arguments for pytest, such as a subset of the tests.
TESTS ?=

.PHONY: demo test lint bench accelerator docs notebooks
.PHONY: test-slow test-notebooks test-floors test-install

demo: $(VENV)/.harness
	$(BIN)/jaxopt-book compare

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow" $(TESTS)

test-slow: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.docs
	$(BIN)/zensical build --strict --clean

# NOTEBOOKS may name some of them.
notebooks: $(VENV)/.harness $(VENV)/.docs
	$(BIN)/python notebooks/refresh.py $(NOTEBOOKS)

test-notebooks: $(VENV)/.dev $(VENV)/.docs
	$(BIN)/pytest -q -n 2 tests/notebooks.py

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks

accelerator: $(VENV)/.dev $(VENV)/.bench
	$(BIN)/python -m benchmarks.accelerator

# Every "name>=version" of pyproject.toml, at exactly that version, on the oldest supported Python.
test-floors:
	$(FLOOR_PYTHON) -m venv .venv-floors
	grep -oE '[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > .venv-floors/floors.txt
	.venv-floors/bin/python -m pip install --quiet -r .venv-floors/floors.txt --editable ".[dev]"
	.venv-floors/bin/pytest -q -n 2 $(TESTS)

test-install: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 tests/installed.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp file for each extra in pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --upgrade --upgrade-strategy eager --editable ".[$*]"
	touch $@
