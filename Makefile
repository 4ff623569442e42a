# Each target sets up its own environment in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# PyTorch holds the arrays on a GPU. It is large, so only machines with one get it.
TORCH = $(if $(shell command -v nvidia-smi),torch)

.PHONY: run test benchmark

run: $(VENV)/ready
	$(BIN)/tileroller gemm -M 512 -N 512 -K 512 --type_A half --type_B half --trans_A T generate validate

test: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n auto --dist worksteal

benchmark: $(VENV)/ready
	$(BIN)/python -m benchmarks

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e '.[amd,benchmark,cluster,cuda,dev]' $(TORCH)
	touch $@
