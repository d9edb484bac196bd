# Each target installs what it needs into $(VENV). Choose the interpreter with PYTHON=python3.12.
PYTHON ?= python3
VENV ?= .venv
DATA ?= ../shared/data
BIN = $(VENV)/bin
OLDEST = .venv-oldest
# What `make test-oldest QUICK=1` runs: the tests that lean most on pandas, Arrow and scikit-learn.
QUICK_TESTS = tests/files tests/data tests/cli/test_doors.py tests/cli/test_predicting.py \
	tests/model/test_worked_examples.py tests/sklearn/test_classifier.py tests/sklearn/test_namesakes.py

.PHONY: demo test test-oldest lint docs bench quality

demo: $(VENV)/.with-nothing
	$(BIN)/python examples/demo.py

test: $(VENV)/.with-dev
	$(BIN)/python -m pytest --numprocesses auto --dist loadfile

# Old releases call what their own dependencies have since deprecated.
test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/python -m pytest -W ignore::DeprecationWarning \
		$(if $(QUICK),$(QUICK_TESTS),--numprocesses auto --dist loadfile)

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

# The lowest version that pyproject.toml allows of each dependency, with today's tools for testing.
$(OLDEST)/.installed: pyproject.toml | $(VENV)/.with-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct --editable '.[dask]'
	$(BIN)/uv pip install --quiet --python $(OLDEST) openpyxl polars pytest pytest-xdist
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter nothing,$*),,[$*])'
	touch $@
