# Each target makes the environment it needs, under .venv/.
PYTHON ?= python3
VENV ?= .venv
PYTEST = -m pytest -q -n auto --dist worksteal
BENCH = -m pytest benchmarks -q -p no:cacheprovider --benchmark-autosave --benchmark-quiet
SETS ?= networks,unlike,family,images
# Installs compile no bytecode. Unless imports keep theirs, each new process loses seconds.
unexport PYTHONDONTWRITEBYTECODE

extras_demo = demo
extras_test = test
extras_bench = bench
extras_conformance = test,conformance
extras_rivals = bench,conformance,rivals

.PHONY: demo test test-sweeps test-hosts test-targets test-arm test-oldest test-newest conformance lint bench bench-targets bench-training bench-compiled bench-jax bench-unrepeated bench-statistics bench-medians bench-cliffs bench-families bench-against bench-peers clean
.PRECIOUS: $(VENV)/%/ready

# OpenVINO brings a package that reports its use over the network, and works without it.
$(VENV)/%/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)/$*
	$(VENV)/$*/bin/python -m pip install -q --no-compile --disable-pip-version-check -e ".[$(extras_$*)]"
	$(if $(findstring conformance,$(extras_$*)),$(VENV)/$*/bin/python -m pip uninstall -qy openvino-telemetry)
	touch $@

demo: $(VENV)/demo/ready
	$(VENV)/demo/bin/python examples/demo.py build/demo.png

test: $(VENV)/test/ready
	$(VENV)/test/bin/python $(PYTEST) -m "not (hosts or sweeps)"

# Random calls of the statistics, and runs of new shapes.
test-sweeps: $(VENV)/test/ready
	$(VENV)/test/bin/python $(PYTEST) -m sweeps

# Threads, forks, signals, float modes and the compile cache, each in a process of its own.
test-hosts: $(VENV)/test/ready
	$(VENV)/test/bin/python $(PYTEST) -m hosts

# The kernels again, as compiled for other CPUs: at the one of AVX2's and AVX-512's widths that this
# machine lacks, and for a CPU with neither. SOME narrows that run, and the oldest releases' too.
SOME ?= test_
AVX2 = NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+sse4.2
FAMILIES = $(filter-out %views.py,$(wildcard tests/kernel/test_*.py))
KERNELS ?= $(FAMILIES) tests/planning/test_whole_axes.py tests/facades/test_compat_torch.py
test-targets: $(VENV)/test/ready
	if grep -qs avx512bw /proc/cpuinfo; then $(AVX2) $(VENV)/test/bin/python $(PYTEST) $(KERNELS); \
	else _FRACPOOL_VECTOR_BYTES=64 $(VENV)/test/bin/python $(PYTEST) $(KERNELS); fi
	NUMBA_CPU_NAME=generic NUMBA_BOUNDSCHECK=1 $(VENV)/test/bin/python $(PYTEST) $(KERNELS) -k "$(SOME)"

# The kernels on an emulated aarch64, where each takes seconds to compile. It needs Debian's apt.
ARM ?= -n auto $(FAMILIES) tests/hosts/test_float_modes.py
test-arm: $(VENV)/arm/python
	$(VENV)/arm/python -m pytest -q $(ARM)

$(VENV)/arm/python: .ci/arm-root
	PYTHON=$(PYTHON) .ci/arm-root $(VENV)/arm

# The oldest releases that pyproject.toml declares. They need Python 3.10 to 3.12. Left out are the
# slowest tests, and those of what these releases lack: zarr, expressions, two indexes on one axis.
OLDEST ?= $(FAMILIES) \
	tests/api/test_sequences.py tests/hosts/test_compile_cache.py tests/containers/test_dask.py tests/containers/test_xarray*.py \
	-k "($(SOME)) and not (warmup or any_chunking or pyramid or expressions or lacks_the_dimensions)"
test-oldest:
	$(PYTHON) -m venv $(VENV)/oldest
	$(VENV)/oldest/bin/python -m pip install -q --no-compile --disable-pip-version-check \
		-e . "numba==0.60.0" "numpy==1.26.*" "ml_dtypes==0.4.0" "dask[array]==2024.6.0" \
		"xarray==2024.6.0" cftime hypothesis pytest pytest-xdist
	$(VENV)/oldest/bin/python $(PYTEST) $(OLDEST)

# JAX and a slice of the core, on today's newest Python, NumPy, Numba and JAX. It needs micromamba.
# Until Numba and JAX support a new Python, name the one before: NEWEST_PYTHON=python=3.15.
NEWEST_PYTHON ?= python
NEWEST ?= tests/conformance/test_jax.py tests/conformance/test_jax_programs.py tests/project/test_selftest.py \
	tests/api/test_sequences.py tests/api/test_out.py tests/api/test_errors.py tests/planning/test_repeated_calls.py
test-newest:
	rm -rf $(VENV)/newest
	micromamba create -qy -p $(abspath $(VENV)/newest) --override-channels -c conda-forge "$(NEWEST_PYTHON)" pip
	$(VENV)/newest/bin/python -m pip install -q --no-compile --disable-pip-version-check --only-binary :all: \
		-e ".[jax]" flax pytest pytest-xdist scipy
	$(VENV)/newest/bin/python $(PYTEST) $(NEWEST)

conformance: $(VENV)/conformance/ready
	TF_ENABLE_ONEDNN_OPTS=0 $(VENV)/conformance/bin/python -m pytest -q -n auto --dist loadfile tests/conformance

lint: $(VENV)/conformance/ready
	$(VENV)/conformance/bin/ruff check
	$(VENV)/conformance/bin/ruff format --check
	$(VENV)/conformance/bin/mypy

bench: $(VENV)/bench/ready
	mkdir -p build
	$(VENV)/bench/bin/python $(BENCH) --benchmark-json build/bench.json
	$(VENV)/bench/bin/python benchmarks/report.py build/bench.json

bench-targets: $(VENV)/bench/ready
	$(VENV)/bench/bin/python benchmarks/targets.py

bench-training: $(VENV)/conformance/ready
	$(VENV)/conformance/bin/python benchmarks/training.py

bench-compiled: $(VENV)/conformance/ready
	$(VENV)/conformance/bin/python benchmarks/compiled.py

bench-jax: $(VENV)/conformance/ready
	$(VENV)/conformance/bin/python benchmarks/jax_inference.py

bench-unrepeated: $(VENV)/rivals/ready
	$(VENV)/rivals/bin/python benchmarks/unrepeated.py

bench-statistics: $(VENV)/rivals/ready
	$(VENV)/rivals/bin/python benchmarks/window_statistics.py

bench-medians: $(VENV)/rivals/ready
	mkdir -p build
	$(VENV)/rivals/bin/python benchmarks/medians.py build/medians.png

bench-cliffs: $(VENV)/bench/ready
	$(VENV)/bench/bin/python benchmarks/cliffs.py

bench-families: $(VENV)/bench/ready
	$(VENV)/bench/bin/python benchmarks/families.py

# The working tree beside the revision REV, on the rows of SETS.
REV ?= HEAD
bench-against: $(VENV)/bench/ready
	rm -rf build/against && mkdir -p build/against
	git archive $(REV) fracpool kernels | tar -x -C build/against
	$(VENV)/bench/bin/python benchmarks/against.py build/against --sets $(SETS)

bench-peers: $(VENV)/rivals/ready
	mkdir -p build
	$(VENV)/rivals/bin/python $(BENCH) --rivals --sets $(SETS) --benchmark-json build/peers.json
	$(VENV)/rivals/bin/python benchmarks/report.py build/peers.json --chart build/speed.png

clean:
	rm -rf $(VENV) build kernels/__pycache__
