PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)
MINUTES ?= 3

# The tests start hundreds of processes, and without cached bytecode each would compile the source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick test-long docs lint

demo: $(VENV)/ready
	$(BIN)/jostle train traffic:intersection --minutes $(MINUTES) --out $(RUN)
	$(BIN)/jostle eval $(RUN) --world metadrive:intersection --episodes 4 --gif $(RUN)/drive.gif
	@echo "Watch $(RUN)/drive.gif"

test: $(VENV)/ready
	$(PYTEST)

quick: $(VENV)/ready
	$(PYTEST) -m 'not slow and not long'

test-long: $(VENV)/ready
	$(PYTEST) --long -m long $(TESTS)

docs: $(VENV)/ready
	$(BIN)/python docs/site/generate_settings.py
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/site . build/site
	@echo "Open build/site/index.html"

# mypy cannot see through an editable install, so it gets the package as users do.
lint: $(VENV)/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	rm -rf build/lib build/typed
	$(BIN)/pip install --quiet --no-deps --no-compile --target build/typed .
	cd build/typed && $(abspath $(BIN))/mypy --config-file $(CURDIR)/pyproject.toml

$(VENV)/ready: pyproject.toml constraints.txt .python-version
	@$(PYTHON) --version || { echo "jostle needs $(PYTHON): install it, or set PYTHON to its path" >&2; exit 1; }
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/pip install --quiet --no-deps --ignore-requires-python metadrive-simulator==0.4.3
	touch $@
