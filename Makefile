# Each target sets up its own environment in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/pip install -q $(PIP_OPTIONS)
EXTRAS = amd,benchmark,cluster,cuda,dev
# PyTorch holds the arrays on a GPU. It is large, so a machine without one gets it only for the tests, in a fixed release.
TORCH = $(if $(shell command -v nvidia-smi),torch)
TESTED_TORCH = $(or $(TORCH),torch==2.13.0)

.PHONY: run test test-environment benchmark

run: $(VENV)/ready
	$(BIN)/tileroller gemm -M 512 -N 512 -K 512 --type_A half --type_B half --trans_A T generate validate

test: test-environment
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n auto --dist worksteal

benchmark: $(VENV)/ready
	$(BIN)/python -m benchmarks

test-environment: $(VENV)/ready-to-test

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/ready: pyproject.toml | $(BIN)/pip
	$(INSTALL) -e '.[$(EXTRAS)]' $(TORCH)
	touch $@

$(VENV)/ready-to-test: pyproject.toml | $(BIN)/pip
	$(INSTALL) -e '.[$(EXTRAS),test]' $(TESTED_TORCH)
	touch $(VENV)/ready $@
