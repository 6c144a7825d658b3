PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test lint install constraints

demo: $(VENV)/installed-for-demo
	$(BIN)/looktwice demo --out out/demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONPATH=$(VENV)/sources $(BIN)/pyright --pythonpath $(BIN)/python

install: $(VENV)/installed

# Pin the versions that are installed now. To take a new one: install it, pass `make test`, and then run this.
constraints:
	echo '# The versions that the tests have passed with. `make constraints` writes this file.' > constraints.txt
	$(BIN)/pip list --format freeze --exclude looktwice --exclude pip >> constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-for-demo: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable ".[train]"
	touch $@

$(VENV)/installed: pyproject.toml constraints.txt requirements-dev.txt | $(BIN)/pip
	$(INSTALL) --editable ".[all]" --requirement requirements-dev.txt
	@# pyright cannot follow an editable install's import hook, so it gets the folders under their installed names.
	mkdir -p $(VENV)/sources/looktwice
	ln -sf $(abspath cli client core dataset evaluation export model_repository serve train) $(VENV)/sources/looktwice
	touch $@
