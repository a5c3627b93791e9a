# Each target sets up what it needs in .venv, given Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint requirements/limits.txt
C_SOURCES = $(shell find dimtensor/kernels/csrc -type f)
# These use no kernels, or choose their own.
SAME_ON_ANY_PATH = $(addprefix --ignore=tests/,analysis kernels lsp shapes tools test_analysis_benchmark.py)

.PHONY: demo test lint test-all test-versions bench docs clean

demo: $(VENV)/.package
	@$(BIN)/python examples/demo.py

test: lint
	$(BIN)/python -m pytest -q -n auto
	DIMTENSOR_KERNELS=portable $(BIN)/python -m pytest -q -n auto dimtensor tests $(SAME_ON_ANY_PATH)

lint: $(VENV)/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict dimtensor examples benchmarks
	$(BIN)/lint-imports

# The tests that need PyTorch, JAX, downloaded models or sanitizers.
test-all: $(VENV)/.heavy
	$(BIN)/python -m pytest -q -n auto --dist loadfile tests/heavy

# Beside llama.cpp, ONNX Runtime, OpenVINO and PyTorch. For one part: make bench BENCH=minilm
# What `dimtensor check` finds in published code: make bench BENCH="analysis mutants"
bench: $(VENV)/.bench $(if $(filter analysis,$(BENCH)),,$(VENV)/.llama-cpp)
	$(BIN)/python -m benchmarks $(BENCH)

# All of `make test`'s tests on each supported Python, and with the oldest dependencies.
test-versions: $(VENV)/.test
	$(BIN)/python -m tests.heavy.versions

docs: $(VENV)/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build
	@echo "Open build/site/index.html"

clean:
	rm -rf $(VENV) build *.egg-info dimtensor/kernels/*.so

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
		"dimtensor needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)

# "compat" puts the checkout on sys.path, where type checkers can find it too.
# pip compiles no bytecode for such an install, and without it each command starts slowly.
$(VENV)/.package: pyproject.toml setup.py $(C_SOURCES) | $(BIN)/python
	$(INSTALL) --config-settings editable_mode=compat -e ".[mypy,jaxtyping,pretrained]"
	$(BIN)/python -m compileall -q dimtensor
	@touch $@

$(VENV)/.test: $(VENV)/.package requirements/test.txt
	$(INSTALL) -r requirements/test.txt
	@touch $@

$(VENV)/.docs: $(VENV)/.package requirements/docs.txt
	$(INSTALL) -r requirements/docs.txt
	@touch $@

$(VENV)/.heavy: $(VENV)/.test $(VENV)/.docs requirements/heavy.txt
	$(INSTALL) -r requirements/heavy.txt
	@touch $@

$(VENV)/.bench: $(VENV)/.package requirements/bench.txt
	$(INSTALL) -r requirements/bench.txt
	@touch $@

# For this CPU, so no wheel will do: not a published one, nor one in pip's cache.
$(VENV)/.llama-cpp: benchmarks/llama_cpp.cmake | $(VENV)/.bench
	@echo "Building llama.cpp, which takes some minutes"
	CMAKE_ARGS="-DGGML_NATIVE=ON -DGGML_CCACHE=OFF -DLLAVA_BUILD=OFF \
		'-DCMAKE_PROJECT_llama.cpp_INCLUDE=$(CURDIR)/$<'" \
		$(INSTALL) --no-binary llama-cpp-python --no-cache-dir --force-reinstall --no-deps \
		llama-cpp-python==0.3.38
	@touch $@
