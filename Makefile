PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint docs

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/ocb-train --task block-lite-quadruple-task1 --policy subgoal --out runs/demo
	$(BIN)/ocb-eval runs/demo --episodes 50 --videos 1 --out videos/demo --overwrite

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/zensical build --clean --strict
