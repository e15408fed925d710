# Every target sets up its own environment, from python3 alone, starting from uv.lock.
PYTHON ?= python3
VENV ?= .venv
UV := .tools/bin/uv
BIN := $(VENV)/bin
LOWEST := .venv-lowest
PYTEST := pytest -n 2 --dist worksteal

.PHONY: install demo test test-long test-lowest test-calibration test-slow lint docs test-docs benchmark

# uv comes from PyPI. Debian's python3 has no pip until python3-venv is installed.
$(UV):
	@$(PYTHON) -m venv .tools || { echo "On Debian or Ubuntu: apt install python3-venv"; exit 1; }
	@.tools/bin/python -m pip install --quiet uv

install: $(UV)
	@UV_PROJECT_ENVIRONMENT=$(VENV) $(UV) sync --frozen --inexact --compile-bytecode $(GROUPS) \
		--python "$$($(PYTHON) -c 'import sys; print(sys.executable)')"

demo: GROUPS = --no-dev
demo: install
	@$(BIN)/bayesaq demo --out out/demo

test: install
	$(BIN)/$(PYTEST)

test-long: install
	$(BIN)/$(PYTEST) -m "long and not slow"

# Each dependency is lowered to its floor in pyproject.toml, and other packages stay as locked
# where they can. The floors are for Python 3.11: some have no wheels for the newest Pythons.
test-lowest:
	@$(MAKE) --no-print-directory install VENV=$(LOWEST)
	$(LOWEST)/bin/python .ci/floors.py > $(LOWEST)/floors.txt
	$(UV) pip install --python $(LOWEST) --compile-bytecode --constraints $(LOWEST)/floors.txt \
		--editable . --group dev
	$(LOWEST)/bin/python .ci/floors.py --check
	$(LOWEST)/bin/$(PYTEST)

test-calibration: install
	$(BIN)/$(PYTEST) -m calibration

test-slow: install
	$(BIN)/$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# This runs the notebooks too, for the gallery.
docs: GROUPS = --group docs
docs: install
	$(BIN)/mkdocs build --strict

test-docs: docs
	$(BIN)/pytest -m site tests/test_site.py

benchmark: GROUPS = --group benchmarks
benchmark: install
	$(BIN)/python benchmarks/main_job.py
	$(BIN)/python benchmarks/validation.py
	$(BIN)/python benchmarks/preferential.py
	$(BIN)/python benchmarks/reading.py
	$(BIN)/python benchmarks/programs.py
	$(BIN)/python benchmarks/many_sites.py
	$(BIN)/python benchmarks/buffers.py
	$(BIN)/python benchmarks/land_use.py
	$(BIN)/python benchmarks/national.py
	$(BIN)/python benchmarks/approximate.py
	$(BIN)/python benchmarks/any_size.py
	$(BIN)/python benchmarks/plans.py
	$(BIN)/python benchmarks/ensembles.py
	$(BIN)/python benchmarks/health_timing.py
	$(BIN)/python benchmarks/threads.py
	$(BIN)/python benchmarks/sweep.py
