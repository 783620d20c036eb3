PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint

demo: .venv/.installed
	$(BIN)/python examples/make_loans.py demo
	$(BIN)/evenhand fit examples/loans.toml demo/loans.csv -o demo/loans.evenhand
	$(BIN)/evenhand predict demo/loans.evenhand demo/new_loans.csv -o demo/decisions.csv
	$(BIN)/evenhand audit examples/loans.toml demo/new_loans.csv --model demo/loans.evenhand \
		--report demo/report.html

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/.dev: .venv/.installed
	$(BIN)/pip install --quiet -e ".[dev]"
	touch $@
