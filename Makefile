PYTHON ?= python3
# Passed to pytest, as in: make test TESTS="tests/similarity -k bounds"
TESTS ?=
# Test processes; 0 runs the tests in pytest's own.
JOBS ?= auto

# Packages are installed uncompiled, and every subprocess of the tests would compile them again.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
SOURCES := pyproject.toml setup.py $(wildcard _ext/*/* src/kernmend/*.pxd src/kernmend/_ext/*.pxd)

.PHONY: demo test coverage docs dev lint bench sanitize paths fuzz dist reproduce clean

demo: .venv/.has-sklearn
	$(BIN)/kernmend demo

# Each process has one core. The tests of threading ask for their threads themselves.
PYTEST = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4 \
    $(BIN)/pytest -q -n $(JOBS) --maxprocesses 8 --dist loadfile
test: .venv/.has-test
	$(PYTEST) $(TESTS)

# From Python 3.12 on, the "sysmon" core measures lines at almost no cost.
coverage: dev
	COVERAGE_CORE=sysmon $(MAKE) test TESTS="--long --cov=kernmend --cov-report=term:skip-covered $(TESTS)"

dev: .venv/.has-dev

# Open build/docs/index.html afterwards.
docs: dev
	rm -rf docs/reference/generated
	$(BIN)/sphinx-build -q -E -W --keep-going docs build/docs

lint: dev .venv/types/.ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PATH="$(CURDIR)/$(BIN):$$PATH" cython-lint $$(find _ext src -name '*.pyx' -o -name '*.pxd')
	$(BIN)/mypy
	$(BIN)/lint-imports

# Runs every short benchmark once, to show that none is broken. asv keeps its machine file in HOME.
bench: dev
	mkdir -p asv_benchmarks/.asv
	cd asv_benchmarks && export HOME="$$PWD/.asv" && ../$(BIN)/asv machine --yes >/dev/null && \
	    ../$(BIN)/asv run --python=same --quick --dry-run --show-stderr

# Python itself is not instrumented, so the sanitizer's runtime is loaded before it, and its leaks
# are not reported. A failed bounds check in a kernel without the GIL surfaces as "unraisable".
SANITIZED := $(CURDIR)/build/sanitize
SANITIZER_FLAGS := -O1 -g -w -fno-wrapv -fsanitize=address,undefined -fno-sanitize-recover=all
UNDER_SANITIZERS = PYTHONPATH="$(SANITIZED)/lib" UBSAN_OPTIONS=print_stacktrace=1 \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
    LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)"
sanitize: .venv/.has-test
	KERNMEND_BOUNDSCHECK=1 KERNMEND_CFLAGS="$(SANITIZER_FLAGS)" \
	    $(BIN)/python setup.py -q build --build-base "$(SANITIZED)" --build-lib "$(SANITIZED)/lib"
	$(UNDER_SANITIZERS) $(BIN)/python -c "import kernmend; print(kernmend.__file__)" | \
	    grep -F "$(SANITIZED)/lib"
	$(UNDER_SANITIZERS) $(PYTEST) --capture=sys \
	    -W error::pytest.PytestUnraisableExceptionWarning --long $(TESTS)

# Compares the instruction sets of ARM, under emulation, and of Clang's builds. On x86-64 Debian it
# needs: apt install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user clang
paths:
	tests/native/compare-paths

# Ten minutes by default. Options go in FUZZ, as in: make fuzz FUZZ="--seconds 60 --seed 0"
fuzz: .venv/.has-test
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/python fuzz/fuzz_files.py $(FUZZ)

# Options go in REPRODUCE, as in: make reproduce REPRODUCE="--size 2000 --only affinities"
reproduce: .venv/.has-all
	$(BIN)/python -m reproduce $(REPRODUCE)

dist:
	PYTHON="$(PYTHON)" .ci/build-dist dist

clean:
	rm -rf .venv build dist src/*.egg-info src/kernmend/_ext/*.so

.venv/.built: $(SOURCES)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q --no-compile -e .
	touch $@

# mypy reads the types of one NumPy series. With those of 2.6, a nested call takes it minutes.
.venv/types/.ready: | .venv/.built
	$(BIN)/python -m venv --without-pip $(@D)
	$(BIN)/pip --python $(@D)/bin/python install -q --no-compile "numpy~=2.4.0"
	touch $@

# Asked for by name, the installed kernmend satisfies pip, which adds the extra without compiling.
.venv/.has-%: .venv/.built
	$(BIN)/pip install -q --no-compile "kernmend[$*]"
	touch $@
