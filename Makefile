PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: setup run test test-heavy lint format protos pins

setup: $(READY)

$(READY): pyproject.toml pins.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet --constraint pins.txt uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		--requirements pins.txt --editable .
	touch $@

run: $(READY)
	$(BIN)/par-supervisor serve --packages examples/hello

test: $(READY)
	$(BIN)/pytest --quiet --numprocesses 3 --dist loadscope

test-heavy: $(READY)
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadscope -m heavy

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	scripts/typecheck
	$(BIN)/lint-imports
	scripts/protos --check

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

protos: $(READY)
	scripts/protos

# Pins PAR, the development tools, and what the shipped agents need (for their tests and types).
pins:
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --python $(BIN)/python \
		--group dev pyproject.toml $(wildcard agents/*/requirements.txt) --output-file pins.txt
