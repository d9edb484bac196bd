# Each target installs what it needs into $(VENV). Choose the interpreter with PYTHON=python3.12.
PYTHON ?= python3
VENV ?= .venv
DATA ?= ../shared/data
BIN = $(VENV)/bin

.PHONY: demo test lint docs bench quality

demo: $(VENV)/.with-nothing
	$(BIN)/python examples/demo.py

test: $(VENV)/.with-dev
	$(BIN)/python -m pytest --numprocesses auto --dist loadfile

lint: $(VENV)/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.with-docs
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.with-nothing
	for name in speed scaling memory files; do $(BIN)/python -m benchmarks.$$name || exit; done

quality: $(VENV)/.with-nothing
	$(BIN)/python -m benchmarks.coverage
	$(BIN)/python -m benchmarks.quality $(DATA)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter nothing,$*),,[$*])'
	touch $@
