PYTHON ?= python3
BIN = .venv/bin
# Every package, and the tools that build this one, at the versions of the lock file.
LOCK = requirements.lock
INSTALL = $(BIN)/pip install --quiet --no-build-isolation --constraint $(LOCK)

.PHONY: demo docs pytest test test-all test-browser test-lowest test-newest lint lock chromium

demo: .venv/.installed
	$(BIN)/python examples/make_loans.py demo
	$(BIN)/evenhand fit examples/loans.toml demo/loans.csv -o demo/loans.evenhand
	$(BIN)/evenhand predict demo/loans.evenhand demo/new_loans.csv -o demo/decisions.csv
	$(BIN)/evenhand audit examples/loans.toml demo/new_loans.csv --model demo/loans.evenhand \
		--report demo/report.html

docs: .venv/.docs
	$(BIN)/sphinx-build -q -W -c docs . build/site
	@echo "Open build/site/README.html"

test: .venv/.dev
	$(MAKE) -j2 lint pytest

# With the slow tests too, which build the site, install every dependency anew, and repeat quick tests
# under other learners and backends. Run it before a release.
test-all:
	$(MAKE) test OPTIONS=--slow

# The tests start many processes, each of which would compile the libraries again without bytecode.
pytest: .venv/.dev
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto $(OPTIONS)

# The report's tests need Chromium, and outside CI they skip where there is none.
test-browser: .venv/.dev chromium
	$(BIN)/pytest -q tests/artifacts/report

chromium:
	command -v chromium || command -v chromium-browser || \
		{ apt-get update -qq && apt-get install -y -qq chromium >/dev/null; }

# The tests again, with each "name>=version" of pyproject.toml installed at exactly that version.
# Old libraries give warnings of their own, which their later versions have dropped.
test-lowest: .venv-lowest/.installed
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest -q -n auto --slow -W ignore::DeprecationWarning -W ignore::FutureWarning \
		-W "ignore:Sending large graph" -W "ignore:X does not have valid feature names"

# The tests again, in a new environment with the newest version of every dependency.
test-newest:
	$(PYTHON) -m venv --clear .venv-newest
	.venv-newest/bin/pip install --quiet -e ".[dev]"
	OMP_NUM_THREADS=1 .venv-newest/bin/pytest -q -n auto --slow

# Move the lock file to the newest versions, for every platform and every supported Python.
lock: .venv/.build
	$(BIN)/pip install --quiet uv
	printf '%s\n' hatchling editables | $(BIN)/uv pip compile --quiet --upgrade --universal --no-annotate \
		--python-version 3.11 --custom-compile-command "make lock" --extra dev pyproject.toml - -o $(LOCK)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.build: pyproject.toml $(LOCK)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) hatchling editables
	touch $@

.venv/.installed: .venv/.build
	$(INSTALL) -e .
	touch $@

.venv/.docs: .venv/.installed
	$(INSTALL) -e ".[docs]"
	touch $@

.venv/.dev: .venv/.build
	$(INSTALL) --no-compile -e ".[dev]"
	touch $@ .venv/.installed

.venv-lowest/.installed: pyproject.toml
	test -x .venv-lowest/bin/pip || $(PYTHON) -m venv .venv-lowest
	sed -E 's/\[[a-z,]+\]>=/>=/' $< | grep -oE '[a-z0-9-]+>=[0-9.]+' | sed 's/>=/==/' \
		> .venv-lowest/constraints.txt
	.venv-lowest/bin/pip install --quiet -c .venv-lowest/constraints.txt -e ".[test]"
	touch $@
