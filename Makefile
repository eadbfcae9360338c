# Every target makes the virtual environment that it needs. Only Python and make are required.
PYTHON ?= python3
LIGHT := .venv
FULL := .venv-all

# Frameworks probe cloud hosts unless told not to.
export NO_GCE_CHECK := true
export AWS_EC2_METADATA_DISABLED := true
export RAY_USAGE_STATS_ENABLED := 0

.PHONY: demo test test-all lint docs clean

demo: $(LIGHT)/.installed
	$(LIGHT)/bin/batchline demo $(if $(FOLDER),"$(FOLDER)")

test: $(LIGHT)/.installed-test
	$(LIGHT)/bin/pytest -n 2 -m "not frameworks" $(ARGS)

test-all: $(FULL)/.installed
	$(FULL)/bin/pytest -n 2 --dist loadfile $(ARGS)

lint: $(FULL)/.installed
	$(FULL)/bin/ruff check .
	$(FULL)/bin/ruff format --check .
	$(FULL)/bin/mypy
	$(FULL)/bin/lint-imports

docs: $(FULL)/.installed
	$(FULL)/bin/python docs/api.py

clean:
	rm -rf $(LIGHT) $(FULL)

$(LIGHT)/pyvenv.cfg $(FULL)/pyvenv.cfg:
	$(PYTHON) -m venv $(@D)

$(LIGHT)/.installed: pyproject.toml | $(LIGHT)/pyvenv.cfg
	$(LIGHT)/bin/pip install --quiet --editable .
	touch $@

$(LIGHT)/.installed-test: pyproject.toml | $(LIGHT)/pyvenv.cfg
	$(LIGHT)/bin/pip install --quiet --editable ".[test]"
	touch $@ $(LIGHT)/.installed

$(FULL)/.installed: pyproject.toml | $(FULL)/pyvenv.cfg
	$(FULL)/bin/pip install --quiet --editable ".[test-all]"
	touch $@
