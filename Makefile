# Needs only Python 3.10 or later, pip and make: everything else is installed under .toolchain/.
PYTHON := $(shell command -v python3)
TOOLCHAIN := .toolchain
VENV := $(TOOLCHAIN)/venv
PY := $(VENV)/bin/python
CMAKE := $(VENV)/bin/cmake

export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
export ORT_DISABLE_TELEMETRY := 1
export NNCF_CI := 1

PREFIX := $(HOME)/.local
PYTEST_SELECTION = $(if $(ALL),,-m 'not slow') $(if $(FILTER),-k '$(FILTER)')
WITHOUT_VNNI := LD_PRELOAD=$(CURDIR)/build/tests/libhide_vnni.so
# The corpus tests also judge on other runtimes.
CORPUS_PACKAGES := $(if $(wildcard ../shared),$(TOOLCHAIN)/runtimes.done)

.PHONY: build python install wheel demo test test-all test-without-vnni test-cpp test-python test-install sanitize fuzz lint format bench bench-kernels clean

build: build/build.ninja
	$(CMAKE) --build --preset release --target bitwright_cli

# Puts the native parts beside the package's sources, so that python/ can be imported as it is edited.
python: build/build.ninja
	$(CMAKE) --build --preset release --target bitwright_cli _core
	$(CMAKE) --install build --component python --prefix python/bitwright > /dev/null

install: build
	$(CMAKE) --install build --component cpp --prefix "$(PREFIX)"

ifeq ($(ARCH),aarch64)
# An isolated build would install its own tools for Arm too.
wheel: $(TOOLCHAIN)/prefix.done
	$(PY) tools/arm.py
	suffix=$$($(PY) -c 'import sysconfig; print(sysconfig.get_config_var("EXT_SUFFIX").replace("x86_64", "aarch64"))') && \
	  SETUPTOOLS_EXT_SUFFIX=$$suffix _PYTHON_HOST_PLATFORM=linux-aarch64 \
	  $(PY) -m pip wheel --no-deps --no-build-isolation --wheel-dir dist -Cbuild-dir=build-aarch64 \
	  -Ccmake.define.BITWRIGHT_ARM=ON $(ARGS) .
else
wheel: $(TOOLCHAIN)/prefix.done
	$(if $(filter-out x86_64,$(ARCH)),$(error ARCH is x86_64 or aarch64))
	$(PY) -m pip wheel --no-deps --wheel-dir dist .
endif

demo: build
	build/bin/bitwright demo

test: test-cpp test-python test-install

# This adds the slow tests, which download PyTorch, two models, TensorRT-RTX and an emulated Arm.
test-all: $(if $(wildcard ../shared),$(TOOLCHAIN)/tensorrt)
	$(MAKE) test ALL=1
	if grep -q vnni /proc/cpuinfo; then $(MAKE) test-without-vnni; fi

test-without-vnni: python $(TOOLCHAIN)/test.done $(CORPUS_PACKAGES)
	$(CMAKE) --build --preset release
	$(WITHOUT_VNNI) build/bin/bitwright_tests --gtest_brief=1
	$(WITHOUT_VNNI) $(PY) -m pytest $(PYTEST_SELECTION)

# FILTER narrows a run, as in: make test-cpp FILTER='Mapping.*'
test-cpp: build/build.ninja
	$(CMAKE) --build --preset release
	build/bin/bitwright_tests --gtest_brief=1 $(if $(FILTER),--gtest_filter='$(FILTER)')

test-python: python $(TOOLCHAIN)/test.done $(CORPUS_PACKAGES)
	$(CMAKE) --build --preset release --target custom_operator file_faults
	$(PY) -m pytest $(PYTEST_SELECTION)

# The installs and the examples, in clean environments.
test-install: python $(TOOLCHAIN)/test.done
	$(PY) -m pytest -n 2 --dist loadgroup tests/install $(PYTEST_SELECTION)

sanitize: $(TOOLCHAIN)/prefix.done
	$(CMAKE) --preset sanitize
	$(CMAKE) --build --preset sanitize
	$(VENV)/bin/ctest --preset sanitize

# Ten minutes for each reader, or as in: make fuzz ARGS='--seconds 60 plan'
fuzz: python $(TOOLCHAIN)/test.done $(TOOLCHAIN)/runtimes.done
	$(PY) tools/toolchain.py clang "$(TOOLCHAIN)/clang"
	$(CMAKE) --preset fuzz
	$(CMAKE) --build --preset fuzz
	$(PY) tests/fuzz/run.py $(ARGS)

# The type checker needs the stubs, which the build writes.
lint: python $(TOOLCHAIN)/lint.done $(TOOLCHAIN)/test.done
	$(PY) tools/lint.py

format: $(TOOLCHAIN)/lint.done
	$(PY) tools/lint.py --format

# All of docs/benchmarks.md, or the peers on other workloads, as in: make bench ARGS='my/folder hub:timm/resnet50.a1_in1k'
bench: export PATH := $(CURDIR)/$(TOOLCHAIN)/peers/bin:$(CURDIR)/$(TOOLCHAIN)/llama/bin:$(PATH)
bench: python $(TOOLCHAIN)/peers.done
ifeq ($(ARGS)$(wildcard ../shared),../shared)
	$(MAKE) $(TOOLCHAIN)/optimum
	$(PY) tools/toolchain.py llama "$(TOOLCHAIN)/llama"
	$(TOOLCHAIN)/peers/bin/python bench/page.py
else
	$(TOOLCHAIN)/peers/bin/python bench/peers.py $(ARGS)
endif

bench-kernels: build/build.ninja
	$(CMAKE) --build --preset release --target bitwright_kernels
	build/bin/bitwright_kernels $(ARGS)

clean:
	rm -rf build build-* dist python/bitwright/*.so python/bitwright/*.pyi python/bitwright/bin python/bitwright/lib python/bitwright/share

build/build.ninja: $(TOOLCHAIN)/prefix.done
	$(CMAKE) --preset release

$(TOOLCHAIN)/prefix.done: tools/toolchain.py $(TOOLCHAIN)/build.done
	$(PY) tools/toolchain.py prefix "$(TOOLCHAIN)/prefix"
	touch $@

# In an environment of their own, as they bring PyTorch.
$(TOOLCHAIN)/peers.done: bench/requirements.txt | $(VENV)/bin/python
	$(PYTHON) -m venv --without-pip "$(TOOLCHAIN)/peers"
	$(PY) -m pip --python "$(TOOLCHAIN)/peers/bin/python" install --quiet -r $<
	touch $@

# optimum's exporter needs older versions of these than the peers have, and shares the rest with them.
$(TOOLCHAIN)/optimum: | $(VENV)/bin/python
	$(PY) -m pip install --quiet --no-deps --target $@ optimum-onnx~=0.1.0 optimum~=2.1.0 transformers~=4.57.0 tokenizers~=0.22.0 huggingface_hub~=0.36.0

$(TOOLCHAIN)/tensorrt: | $(VENV)/bin/python
	$(PY) -m pip install --quiet --target $@ tensorrt-rtx-cu13-libs tensorrt-rtx-cu13-bindings

$(TOOLCHAIN)/%.done: tools/requirements-%.txt | $(VENV)/bin/python
	$(PY) -m pip install --quiet -r $<
	touch $@

# Debian's Python has no ensurepip, so the environment gets its pip from the one outside.
$(VENV)/bin/python:
	$(PYTHON) -m venv --without-pip "$(VENV)"
	$(PYTHON) -m pip install --quiet --target "$$(echo "$(VENV)"/lib/python*/site-packages)" pip || { rm -rf "$(VENV)"; false; }
