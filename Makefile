PYTHON ?= $(shell python3.11 -V >/dev/null 2>&1 && echo python3.11 || echo python3)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# The oldest Python that pyproject.toml claims. Some packages ask for a later patch release.
COMPILE := uv pip compile --quiet --system-certs --no-header --no-annotate --python-version 3.11.0
RESOLVE := $(COMPILE) --extra dev --extra benchmark pyproject.toml
EXTRAS = $(shell $(PYTHON) -c "import tomllib; \
	print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies'])")

.PHONY: demo test test-slow lint docs install constraints check-constraints

demo: .venv/installed
	@$(BIN)/deepstate demo

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadscope

# Other programs, other backends and killed processes.
test-slow: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadgroup -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The references, and the checkout's own params.yaml and dvc.yaml.
docs: .venv/installed
	$(BIN)/python -m docs.generate

install: .venv/installed

# Needs uv. It keeps each pin that still fits; with UPGRADE=--upgrade it takes the newest.
constraints:
	@$(RESOLVE) $(UPGRADE) --output-file constraints.txt

# Fails if a pin does not fit, if a package has none, or if an extra cannot be installed.
check-constraints:
	$(RESOLVE) -c constraints.txt | diff constraints.txt -
	set -e; for extra in $(EXTRAS); do \
		$(COMPILE) --extra $$extra -c constraints.txt pyproject.toml >/dev/null; \
	done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv. This takes a few minutes, once." >&2
	@$(INSTALL) -e .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv, with the test tools. This takes a few minutes, once." >&2
	@$(INSTALL) -e '.[dev]'
	@touch $@ .venv/installed
