PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint bench bench-gpu docs

demo: $(VENV)/.base
	$(BIN)/probrec demo

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow"

test-slow: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ONLY)

bench-gpu: $(VENV)/.bench $(VENV)/.cuda
	$(BIN)/python -m benchmarks fitting ranking huge

docs: $(VENV)/.dev
	$(BIN)/python docs/catalogue.py
	$(BIN)/python docs/reference.py site

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.dev $(VENV)/.bench $(VENV)/.cuda: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
