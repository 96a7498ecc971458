# Every target does its own set-up. It needs Python 3.11 or newer and a C compiler.
# `make test PYTHON=python3.13 VENV=.venv313` picks another Python and environment.

VENV ?= .venv

NEW_ENOUGH = -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$python $(NEW_ENOUGH) 2>/dev/null && echo $$python && exit; done; echo python3)

BUILD_INPUTS = pyproject.toml setup.py $(wildcard refgraph/_kernels/*.p[xy][dx] refgraph/_kernels/micro/*)
# The kernels are built in the source tree, so they can go missing while the environment stays.
KERNELS_MISSING = $(if $(wildcard refgraph/_kernels/*.so),,always)
INSTALL = REFGRAPH_REQUIRE_KERNELS=1 $(VENV)/bin/python -m pip install \
	--quiet --disable-pip-version-check --editable
WITH_TORCH = PYTHONPATH=$(abspath $(VENV))/torch $(VENV)/bin/python

export ORT_DISABLE_TELEMETRY = 1

.PHONY: test test-long test-torch test-compilers test-cuda-long gpu test-models test-sanitized test-emulated lint demo spec site test-site test-browsers vectors conform always

# One BLAS thread for each worker, or they fight over the cores.
test: $(VENV)/installed-dev
	OPENBLAS_NUM_THREADS=1 $(VENV)/bin/python -m pytest -n 2 --dist worksteal

test-long: $(VENV)/installed-dev
	OPENBLAS_NUM_THREADS=1 $(VENV)/bin/python -m pytest -n 2 --dist worksteal -m 'long and not torch'

# Inductor needs a C++ compiler.
test-torch: $(VENV)/installed-torch
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(WITH_TORCH) -m pytest -n 2 --dist worksteal \
		-m 'torch and not long and not models' tests/pytorch

test-compilers: $(VENV)/installed-compilers
	OPENBLAS_NUM_THREADS=1 $(VENV)/bin/python -m pytest -n 2 -m compilers tests/backends

test-models: $(VENV)/installed-torch
	$(VENV)/bin/python -m pytest -m 'models and not torch'
	$(WITH_TORCH) -m pytest -m 'models or long' tests/pytorch

# In a copy, so that the kernels in use stay as they are. onnx throws, and so needs its C++ library
# loaded before the sanitizer looks for it.
test-sanitized: $(VENV)/installed-dev
	rm -rf build/sanitized && mkdir -p build/sanitized
	cp -R pyproject.toml setup.py README.md LICENSE refgraph tests build/sanitized
	cd build/sanitized && REFGRAPH_SANITIZE=1 REFGRAPH_REQUIRE_KERNELS=1 \
		$(abspath $(VENV))/bin/python setup.py --quiet build_ext --inplace --force
	cd build/sanitized && ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so.6)" \
		$(abspath $(VENV))/bin/python -m pytest --capture=sys tests/engine

# The avx2 and avx512 paths on any x86-64 processor, with VNNI and without. It needs SIMDe's headers.
test-emulated: $(VENV)/installed-dev
	rm -rf build/emulated && mkdir -p build/emulated
	cp -R pyproject.toml setup.py README.md LICENSE refgraph tests build/emulated
	cd build/emulated && CPPFLAGS="-Itests/engine/emulation -Wno-psabi" REFGRAPH_REQUIRE_KERNELS=1 \
		$(abspath $(VENV))/bin/python setup.py --quiet build_ext --inplace --force
	cd build/emulated && $(abspath $(VENV))/bin/python -m pytest tests/engine -k avx512
	cd build/emulated && EMULATE_VNNI=1 $(abspath $(VENV))/bin/python -m pytest \
		tests/engine/test_quantised_kernels.py -k avx

test-cuda-long: $(VENV)/installed-dev
	$(VENV)/bin/python -m pytest tests/cuda -m cuda_long

# It installs nothing, so that it needs no network. docs/cuda.md says what $(PYTHON) has to have.
gpu:
	@$(PYTHON) -m tests.cuda.on_a_gpu $(PARTS)

lint: $(VENV)/installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

spec: $(VENV)/installed-dev
	$(VENV)/bin/python -m spec.generate_operators
	$(VENV)/bin/python -m spec.draw_pictures

site: $(VENV)/installed-site
	rm -rf build/site
	$(VENV)/bin/python docs/site/build.py build/site

test-site: site
	$(VENV)/bin/python -m pytest -m site tests/documents/test_site.py

# It needs Firefox and Chromium on PATH.
test-browsers: $(VENV)/installed-browsers
	REFGRAPH_REQUIRE_BROWSER=1 $(VENV)/bin/python -m pytest -m browsers tests/view/browser

vectors: $(VENV)/installed-dev
	$(VENV)/bin/python -m conformance.making

# `make conform BACKEND=openvino` tries another backend.
conform: $(VENV)/installed-dev
	$(VENV)/bin/python -m pytest conformance --backend=$(or $(BACKEND),refgraph-cpu)

demo: $(VENV)/installed-demo
	$(VENV)/bin/python examples/demo.py

# The development tools include all that the demo needs.
$(VENV)/installed-dev: $(BUILD_INPUTS) $(KERNELS_MISSING) | $(VENV)/bin/pip
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/installed-demo

# The tests name faults of this release. PyTorch's operator samples need expecttest. They go
# in a folder of their own: the other tests run without them, and with a newer tokenizers.
$(VENV)/installed-torch: $(VENV)/installed-dev
	rm -rf $(VENV)/torch
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check --target $(VENV)/torch \
		'torch==2.13.0' expecttest transformers
	@touch $@

# The known-failures files name faults of these releases.
$(VENV)/installed-compilers: $(VENV)/installed-dev
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check \
		'apache-tvm==0.27.*' 'iree-base-compiler==3.14.*' 'iree-base-runtime==3.14.*'
	@touch $@

$(VENV)/installed-site: $(VENV)/installed-dev
	$(INSTALL) '.[site]'
	@touch $@

$(VENV)/installed-browsers: $(VENV)/installed-dev
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check jupyterlab websocket-client
	@touch $@

$(VENV)/installed-demo: $(BUILD_INPUTS) $(KERNELS_MISSING) | $(VENV)/bin/pip
	$(INSTALL) '.[onnxruntime]'
	@touch $@

$(VENV)/bin/pip:
	@$(PYTHON) $(NEW_ENOUGH) 2>/dev/null || { \
		echo "refgraph needs Python 3.11 or newer, and '$(PYTHON)' is older or missing." \
			"Install one, or name it: make PYTHON=/path/to/python" >&2; exit 1; }
	@$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null || { \
		echo "'$(PYTHON)' cannot make a virtual environment: it lacks venv or ensurepip." \
			"On Debian and Ubuntu, install the package python3-venv." >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
	@printf '*\n' > $(VENV)/.gitignore
