# Every target makes the virtual environment that it needs. Only Python and make are required.
PYTHON ?= python3
LIGHT := .venv
FULL := .venv-all
OLDEST := .venv-oldest

# Frameworks probe cloud hosts unless told not to.
export NO_GCE_CHECK := true
export AWS_EC2_METADATA_DISABLED := true
export RAY_USAGE_STATS_ENABLED := 0

.PHONY: demo test test-all test-oldest lint docs clean

demo: $(LIGHT)/.installed
	$(LIGHT)/bin/batchline demo $(if $(FOLDER),"$(FOLDER)")

test: $(LIGHT)/.installed-test
	$(LIGHT)/bin/pytest -n 2 -m "not frameworks" $(ARGS)

test-all: $(FULL)/.installed
	$(FULL)/bin/pytest -n 2 --dist loadfile $(ARGS)

test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/pytest -n 2 -m "not frameworks" $(ARGS)

lint: $(FULL)/.installed
	$(FULL)/bin/ruff check .
	$(FULL)/bin/ruff format --check .
	$(FULL)/bin/mypy
	$(FULL)/bin/lint-imports

docs: $(FULL)/.installed
	$(FULL)/bin/python docs/api.py
	$(FULL)/bin/python docs/chart.py

clean:
	rm -rf $(LIGHT) $(FULL) $(OLDEST)

$(LIGHT)/pyvenv.cfg $(FULL)/pyvenv.cfg $(OLDEST)/pyvenv.cfg:
	$(PYTHON) -m venv $(@D)

$(LIGHT)/.installed: pyproject.toml | $(LIGHT)/pyvenv.cfg
	$(LIGHT)/bin/pip install --quiet --editable .
	touch $@

$(LIGHT)/.installed-test: pyproject.toml | $(LIGHT)/pyvenv.cfg
	$(LIGHT)/bin/pip install --quiet --only-binary :all: --editable ".[test]"
	touch $@ $(LIGHT)/.installed

$(FULL)/.installed: pyproject.toml | $(FULL)/pyvenv.cfg
	$(FULL)/bin/pip install --quiet --editable ".[test-all]"
	touch $@

$(OLDEST)/.installed: pyproject.toml | $(OLDEST)/pyvenv.cfg
	$(OLDEST)/bin/pip install --quiet uv
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --only-binary :all: --upgrade \
		--resolution lowest-direct --requirements pyproject.toml --extra arrow --extra remote
	$(OLDEST)/bin/pip install --quiet --editable ".[test]"
	touch $@
