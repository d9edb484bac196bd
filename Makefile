# Each target installs what it needs into $(VENV). Choose the interpreter with PYTHON=python3.12.
PYTHON ?= python3
VENV ?= .venv
DATA ?= ../shared/data
DIST ?= dist
BIN = $(VENV)/bin
STUBS = $(VENV)/stubs
OLDEST = .venv-oldest
OLDEST_PYTHON ?= $(BIN)/python
# What `make test-oldest QUICK=1` runs: the tests that lean most on pandas, Arrow, scikit-learn, JAX and ArviZ.
QUICK_TESTS = tests/files tests/data tests/cli/test_awkward_files.py tests/cli/test_doors.py \
	tests/cli/test_predicting.py tests/model/test_worked_examples.py tests/sklearn/test_classifier.py \
	tests/model/test_export.py tests/model/test_counts.py tests/storage/test_migrations.py \
	tests/test_state.py::test_bad_labels_and_weights_raise_where_they_can_and_give_nan_before \
	tests/model/test_model.py::test_a_model_shares_no_array_with_its_caller

unexport PYTHONDONTWRITEBYTECODE  # many tests start a new Python

.PHONY: demo test test-oldest lint docs dist bench limits quality

demo: $(VENV)/.with-nothing
	$(BIN)/python examples/demo.py

# The workers share the cores, so an idle BLAS thread should sleep, not spin.
test test-oldest: export OPENBLAS_THREAD_TIMEOUT = 4

test: $(VENV)/.with-dev
	$(BIN)/python -m pytest --numprocesses auto --dist loadfile

# Old releases call what their own dependencies have since deprecated.
test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/python -m pytest -W ignore::DeprecationWarning \
		$(if $(QUICK),$(QUICK_TESTS),--numprocesses auto --dist loadfile)

lint: $(VENV)/.with-dev $(STUBS)/numpy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONPATH=$(STUBS) $(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.with-docs
	$(BIN)/mkdocs build --strict

# The wheel is built from the source archive, so a file that the archive lacks is missed.
dist: $(BIN)/uv
	$(BIN)/uv build --quiet --python $(BIN)/python --out-dir $(DIST)
	$(BIN)/uv tool run --quiet --python $(BIN)/python twine check --strict $(DIST)/bayesnb-*

bench: $(VENV)/.with-nothing
	for name in speed scaling memory files; do $(BIN)/python -m benchmarks.$$name || exit; done

limits: $(VENV)/.with-nothing
	$(BIN)/python -m benchmarks.limits

quality: $(VENV)/.with-nothing
	$(BIN)/python -m benchmarks.coverage
	for name in quality intervals streams handover strata; do $(BIN)/python -m benchmarks.$$name $(DATA) || exit; done

# The lowest version that pyproject.toml allows of each dependency, with today's tools for testing.
$(OLDEST)/.installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(OLDEST_PYTHON) $(OLDEST)
	$(BIN)/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct --editable '.[dask]'
	$(BIN)/uv pip install --quiet --python $(OLDEST) duckdb openpyxl polars pytest pytest-xdist
	touch $@

# For mypy alone: the overloads in NumPy 2.6's stubs take it ten minutes, and those of 2.5 one.
$(STUBS)/numpy: | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target $(STUBS) 'numpy<2.6'

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv

$(VENV)/.with-nothing: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.with-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[$*]'
	touch $@
