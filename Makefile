PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint lock

install: $(INSTALLED)

# pip compiles on one core and compileall on all; some packages ship files that do not compile.
$(INSTALLED): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	$(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib || true
	touch $@

demo: install
	$(BIN)/numerologic run demo --out out/demo

# The models are tiny, so two processes of one thread each beat one of many.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The newest versions that pyproject.toml allows, but for torch, which stays at the locked one.
lock:
	$(PYTHON) -m venv --clear .venv-lock
	.venv-lock/bin/pip install --quiet '.[dev]' "$$(grep '^torch==' requirements.lock)"
	.venv-lock/bin/pip freeze --all --exclude numerologic --exclude pip | sed 's/+cpu$$//' > requirements.lock
	rm -r .venv-lock
