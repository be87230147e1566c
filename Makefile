PYTHON ?= python3
BIN := .venv/bin
# The lock only fixes versions, so each target installs no more than it needs.
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint requirements.lock --editable
# pip would spend minutes compiling every module. Importing the stages compiles those that are used.
COMPILE := $(BIN)/python -c 'import numerologic.cli.main, pipeline.build, pipeline.job.rounds, \
	pretrain.session, evaluation.scoring.lm, evaluation.report.presenting.plots'
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install install-dev demo test lint lock

install: .venv/.installed
install-dev: .venv/.installed-dev

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: requirements.lock pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	$(COMPILE)
	touch $@

.venv/.installed-dev: requirements.lock pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[dev]'
	$(COMPILE)
	touch $@ .venv/.installed

demo: install
	$(BIN)/numerologic run demo --out out/demo

# The models are tiny, so processes of one thread beat one of many. Three keep two cores busy while
# some tests wait for Slurm or a server. tests/conftest.py groups the tests and orders them.
test: install-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One resolution for every Python and platform. It keeps the versions that still fit; for newer
# ones, give UPGRADE='--upgrade-package NAME'. Each build of torch pins its own CUDA libraries.
lock:
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --quiet \
		--no-header --no-annotate $(UPGRADE) --output-file requirements.lock
	sed -i -E '/^(nvidia|cuda)-/d' requirements.lock
