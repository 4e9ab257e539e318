PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint types

setup: .venv/installed

.venv/installed: pyproject.toml requirements/dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements/dev.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation -e .
	touch $@

demo: setup
	$(BIN)/clickforest demo

test: setup
	$(BIN)/python -m pytest -q

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow the folder mapping in pyproject.toml, so it reads a copy laid out as installed.
types: setup
	rm -rf build/typed && mkdir -p build/typed
	cp -Rp app build/typed/clickforest && cp -Rp pipeline models serving build/typed/clickforest/
	$(BIN)/mypy build/typed/clickforest
