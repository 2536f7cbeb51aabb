PYTHON ?= python3
PROBLEM ?= pearson_correlation
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: run quick test lint publish setup

run: $(INSTALLED)
	$(BIN)/python run.py --problem $(PROBLEM)

quick: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 -m 'not slow'

# The GPU tests run one at a time, since some of them fill the GPU. They skip without one.
test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 -m 'not gpu'
	$(BIN)/python -m pytest -m gpu

lint: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable '.[lint]'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	git ls-files -z '*.c' '*.cu' '*.cuh' '*.cpp' '*.h' | xargs -0 $(BIN)/clang-format --dry-run --Werror

publish: $(INSTALLED)
	$(BIN)/python benchmarks/publish.py

setup: $(INSTALLED)

# verl and FlashInfer-Bench come without their dependencies, which are gigabytes that no test needs.
# A machine with no toolkit gets NVIDIA's nvcc from pip, in the version that torch pins.
$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[test]'
	$(BIN)/python -m pip install --quiet --no-deps verl==0.9.1 flashinfer-bench==0.1.2
	command -v nvcc >/dev/null || $(BIN)/python -m pip install --quiet --editable '.[nvcc]'
	touch $@
