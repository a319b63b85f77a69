PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-versions lint reference

install: .venv/english

demo: .venv/installed
	$(BIN)/meg-xr demo demo

test: .venv/english
	$(BIN)/pytest $(PYTEST_FLAGS)

test-versions:
	sh scripts/check_versions.sh oldest $(PYTEST_FLAGS)
	sh scripts/check_versions.sh newest $(PYTEST_FLAGS)

reference: .venv/installed
	$(BIN)/python -m scripts.write_reference

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: setup.cfg constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "meg_xr needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv/english: .venv/installed
	sh scripts/install_english.sh $(BIN)/python
	touch $@
