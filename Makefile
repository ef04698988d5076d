PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check
WERROR ?= OFF
PYTEST_OPTIONS := --numprocesses=auto --maxprocesses=4 --dist=worksteal --timeout=600

# Each is a version for uv to find or fetch, or an interpreter's path. CuPy has no wheels beyond 3.14.
NEWEST_PYTHON ?= 3.14
GPU_MACHINE_PYTHON ?= 3.12

# Packages are installed without bytecode. Unless it is kept, each of the tests' processes compiles PyTorch anew.
unexport PYTHONDONTWRITEBYTECODE

NATIVE := CMakeLists.txt $(shell find tfrecord/csrc cuda_kernels -type f)
CXX_SOURCES = $(shell find tfrecord cuda_kernels tests tools -type f -regex '.*\.\(h\|cpp\|cu\|cuh\)')

# The demo takes the GPU extra that matches the driver, if there is one.
CUDA_MAJOR = $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\([0-9]*\).*/\1/p')
DEMO_EXTRA = $(if $(CUDA_MAJOR),$(if $(filter 12,$(CUDA_MAJOR)),cuda12,cuda13),dali)

.PHONY: demo test dev lint format benchmark dist oldest newest gpu-rehearsal clean

demo: $(VENV)/demo.stamp
	$(BIN)/python tools/demo $(if $(DATA),'$(DATA)')

test: dev
	$(BIN)/python -m pytest $(PYTEST_OPTIONS) $(ARGS)

dev: $(VENV)/dev.stamp

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python tools/api-docs --check
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

format: dev
	$(BIN)/ruff format
	$(BIN)/ruff check --fix
	$(BIN)/python tools/api-docs
	$(BIN)/clang-format -i $(CXX_SOURCES)

benchmark: dev
	$(BIN)/python tools/benchmark $(ARGS)

# The sdist, and a wheel built from it, which must need no library beyond manylinux's and run by itself.
dist: dev
	rm -rf dist
	$(BIN)/python -m build --quiet
	$(BIN)/python -m auditwheel show dist/*.whl | tr '\n' ' ' | grep -o 'consistent with[a-z ]*: "manylinux[^"]*"'
	PYTHON=$(BIN)/python tools/try-install dist/*.whl

# That wheel again, with the oldest dependencies that it allows.
oldest: dist
	PYTHON=$(BIN)/python tools/try-install --oldest dist/*.whl

# Every test that needs no PyTorch, with the newest Python and dependencies.
newest: build/newest.stamp
	build/newest/bin/python -m pytest $(PYTEST_OPTIONS) $(ARGS)

# tools/gpu-check over the stand-in, with no more than a GPU machine has. It builds the package itself.
gpu-rehearsal: dev
	$(BIN)/uv venv --quiet --clear --python $(GPU_MACHINE_PYTHON) build/gpu-machine
	$(BIN)/uv pip install --quiet --python build/gpu-machine --requirements tools/gpu_check/requirements.txt
	build/gpu-machine/bin/python tools/gpu-check --stand-in build/gpu-check

clean:
	rm -rf $(VENV) build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/demo.stamp: EXTRAS = demo,$(DEMO_EXTRA)
$(VENV)/dev.stamp: EXTRAS = dev
$(VENV)/%.stamp: pyproject.toml $(NATIVE) | $(BIN)/python
	SKBUILD_CMAKE_DEFINE=TFRECORD_WERROR=$(WERROR) $(INSTALL) --editable '.[$(EXTRAS)]'
	touch $@

build/newest.stamp: pyproject.toml $(NATIVE) | dev
	$(BIN)/uv venv --quiet --clear --seed --python $(NEWEST_PYTHON) build/newest
	$(BIN)/uv pip install --quiet --python build/newest --editable '.[test]'
	touch $@
