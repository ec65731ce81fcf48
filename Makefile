PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs package

demo: .venv/installed-plot
	$(BIN)/python -m jaxstat

test: .venv/installed-test
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-test
	$(BIN)/mkdocs build --strict --quiet

# Installs a built wheel, with no extras, and runs the demo outside the checkout.
package:
	dir=$$(mktemp -d) && trap 'rm -rf "$$dir"' EXIT && $(PYTHON) -m venv "$$dir" && \
	"$$dir/bin/pip" wheel --quiet --no-deps --wheel-dir "$$dir" . && cd "$$dir" && \
	bin/pip install --quiet --no-compile jaxstat-*.whl && bin/python -m jaxstat

.venv/installed-%: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
