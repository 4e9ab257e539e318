PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q --numprocesses 2 --dist loadfile
QUICK := runtime app/job app/describe serving/forest pipeline/files pipeline/measures \
	pipeline/prepare pipeline/stored pipeline/test_vocabulary.py

.PHONY: setup tools demo test quick lint types

setup: .venv/installed

.venv/installed: pyproject.toml requirements/dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements/dev.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation -e .
	touch $@

# Servers for the tests of object stores and shared state, which are skipped without them.
tools: .tools/installed

.tools/installed: requirements/tools.txt
	rm -rf .tools
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools --override-channels \
		--channel conda-forge --file requirements/tools.txt
	touch $@

demo: setup
	$(BIN)/clickforest demo

test: setup
	$(PYTEST)

quick: setup
	$(PYTEST) $(addprefix tests/,$(QUICK))

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

types: setup
	$(BIN)/mypy -p clickforest
