# Each target makes the Python environment that it needs, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --disable-pip-version-check

# With two workers the cores are shared, so `test` tells idle OpenMP threads not to spin.
PYTEST_FLAGS ?= -n 2 --dist loadfile

SAMPLE = --layers examples/sample.json --order last --grad input --algorithm direct --isa avx2

# Wheels for a GPU machine that is offline, and that machine's Python and processor.
KIT ?= .gpu-kit
KIT_PYTHON ?= 3.12
KIT_MACHINE ?= x86_64
CHECK_GPU = -m convgen check-gpu --tests tests/cuda $(GPU_FLAGS)

.PHONY: help demo test test-slow test-gpu gpu-kit lint sample

help:
	@echo "make demo       compile a small network, and train it"
	@echo "make test       run the tests"
	@echo "make test-slow  run the slow tests: sanitizers, emulated processors, huge arrays"
	@echo "make test-gpu   build, check and time the CUDA kernels on this machine's GPU"
	@echo "make gpu-kit    gather the wheels that test-gpu needs on a machine that is offline"
	@echo "make lint       check style and types"
	@echo "make sample     generate the sample in generated/ again"

demo: $(VENV)/.demo
	$(BIN)/python examples/train_digits.py

test: $(VENV)/.dev
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest $(PYTEST_FLAGS)

test-slow: $(VENV)/.dev
	$(BIN)/python -m pytest -m "slow and not gpu"

# With a kit, this uses the machine's own Python and PyTorch, and needs no network.
ifeq ($(wildcard $(KIT)/*.whl),)
test-gpu: $(VENV)/.dev
	$(BIN)/python $(CHECK_GPU)
else
test-gpu:
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-index --no-deps --upgrade \
	    --target $(KIT)/installed $(KIT)/*.whl
	PYTHONPATH="$(CURDIR):$(abspath $(KIT))/installed" $(PYTHON) $(CHECK_GPU)
endif

# What convgen and its tests need, less what any machine with PyTorch has.
gpu-kit: | $(BIN)/pip
	rm -rf $(KIT)/*.whl $(KIT)/installed
	$(BIN)/python -m pip download --quiet --disable-pip-version-check --dest $(KIT) \
	    --only-binary=:all: --python-version $(KIT_PYTHON) \
	    $(foreach glibc,2_17 2_24 2_27 2_28,--platform manylinux_$(glibc)_$(KIT_MACHINE)) \
	    --platform manylinux2014_$(KIT_MACHINE) . hypothesis pytest pytest-xdist
	cd $(KIT) && rm numpy-*.whl sympy-*.whl mpmath-*.whl
	du -sh $(KIT)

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
