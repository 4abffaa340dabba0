# `make demo` needs only Python 3.11 or later and a network. Everything goes into $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile
BOARDS := $(filter-out __init__,$(basename $(notdir $(wildcard fpga/boards/*.py))))

.PHONY: demo test test-all lint bitstreams

demo: $(VENV)/.installed
	$(BIN)/tercet run --config tiny --prompt "ROMEO:" --max-new 48

test: $(VENV)/.installed-dev
	$(PYTEST) -m 'not long'

test-all: $(VENV)/.installed-dev
	$(PYTEST) -m long

lint: $(VENV)/.installed-dev
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m pyright --pythonpath $(BIN)/python

bitstreams: $(VENV)/.installed
	for board in $(BOARDS); do $(BIN)/tercet build $$board -o build || exit; done

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Tercet needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ $(VENV)/.installed
