PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint install

demo: install
	$(BIN)/looktwice demo --out out/demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONPATH=$(VENV)/sources $(BIN)/pyright --pythonpath $(BIN)/python

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	@# pyright cannot follow an editable install's import hook, so it gets the folders under their installed names.
	mkdir -p $(VENV)/sources/looktwice
	ln -sf $(abspath cli client core dataset evaluation export model_repository serve train) $(VENV)/sources/looktwice
	touch $@
