PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TASK := block-lite-single-task1

.PHONY: install demo test lint docs

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/ocb-gen --task $(TASK) --episodes 4000
	$(BIN)/ocb-train --task $(TASK) --preset small --policy l1 --steps 15000 --out runs/demo
	$(BIN)/ocb-eval runs/demo

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/zensical build --clean --strict
