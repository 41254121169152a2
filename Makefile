PYTHON ?= python3
BIN := .venv/bin
SOURCES := pyproject.toml setup.py $(wildcard _ext/*)

.PHONY: demo test

demo: .venv/.has-sklearn
	$(BIN)/kernmend demo

test: .venv/.has-test
	$(BIN)/pytest -q

.venv/.has-%: $(SOURCES)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
