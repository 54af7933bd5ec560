PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt

# Packages are compiled as they are first imported, which is quicker than compiling them all.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint

demo: .venv/.core
	$(BIN)/cosal demo demo

test: lint
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

# PySODMetrics, a test oracle, caps NumPy and OpenCV yet runs on the new ones.
.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev,semantic]'
	$(INSTALL) --no-deps pysodmetrics
	touch $@ .venv/.core
