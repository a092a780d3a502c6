PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

# Tests and benchmarks start the command many times, and each start would compile it all again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install test lint peers chaos bench reference

demo: install
	@$(BIN)/acl-lineage demo

install: $(VENV)/installed

# More workers than cores, since many tests wait for a process or a broker.
test: $(VENV)/installed-dev
	$(BIN)/pytest -q -n 5 --dist worksteal

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	rm -rf build/lint && mkdir -p build/lint && cp -R acl_lineage_pipeline build/lint/
	cp -R receivers processors exporters build/lint/acl_lineage_pipeline/
	cd build/lint && $(BIN)/lint-imports --no-cache ../../pyproject.toml

peers: $(VENV)/installed-models
	$(BIN)/pytest -q -m peers

chaos: $(VENV)/installed-dev
	ACL_LINEAGE_CHAOS=full $(BIN)/pytest -q -s -m peers --timeout 3600 tests/chaos

bench: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks $(CASES)

reference: $(VENV)/installed-dev
	$(BIN)/python -m tests.project.reference

$(VENV)/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	@touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(PIP) --editable '.[dev]'
	@touch $@

# OpenMetadata's own request models. Their licence is not Apache, so `make test` does without.
$(VENV)/installed-models: $(VENV)/installed-dev
	$(PIP) --no-deps openmetadata-ingestion
	@touch $@
