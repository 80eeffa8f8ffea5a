# Each target makes the Python environment that it needs, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --disable-pip-version-check

# With two workers the cores are shared, so `test` tells idle OpenMP threads not to spin.
PYTEST_FLAGS ?= -n 2 --dist loadfile

SAMPLE = --name sample --dims 1 --grad input --no-transposed --algorithm direct --isa avx2

.PHONY: help demo test test-slow test-gpu lint sample

help:
	@echo "make demo       build a module and train a small network with it"
	@echo "make test       run the tests"
	@echo "make test-slow  run the slow tests: sanitizers, emulated processors, huge arrays"
	@echo "make test-gpu   run the tests that need an NVIDIA GPU"
	@echo "make lint       check style and types"
	@echo "make sample     generate the sample in generated/ again"

demo: $(VENV)/.demo
	$(BIN)/python examples/train_digits.py

test: $(VENV)/.dev
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest $(PYTEST_FLAGS)

test-slow: $(VENV)/.dev
	$(BIN)/python -m pytest -m "slow and not gpu"

# Without PyTorch's allocator, each array is an allocation whose ends the sanitizer knows.
test-gpu: export CONVGEN_TEST_CACHE_DIR ?= $(abspath $(VENV))/gpu-kernels
test-gpu: $(VENV)/.dev
	$(BIN)/python -m pytest -m gpu
	@command -v compute-sanitizer >/dev/null || { echo "compute-sanitizer is not installed: skipped"; exit 0; }; \
	export PYTORCH_NO_CUDA_MEMORY_CACHING=1; \
	for tool in memcheck racecheck synccheck; do \
	    compute-sanitizer --tool $$tool --error-exitcode 1 --target-processes application-only \
	        $(BIN)/python -m pytest -m gpu tests/cuda/test_cuda_kernels.py || exit 1; \
	done

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

sample: $(VENV)/.dev
	$(BIN)/python -m convgen build $(SAMPLE) --source-only

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/pip
	$(INSTALL) --quiet --editable ".[demo]"
	$(BIN)/python -m compileall -q convgen
	@touch $@

# PyTorch is the tests' reference, so its version is fixed.
$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(INSTALL) --quiet torch==2.13.0
	$(INSTALL) --quiet --editable ".[dev]"
	$(BIN)/python -m compileall -q convgen
	@touch $@
