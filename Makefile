PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP = $(BIN)/python -m pip install --quiet --constraint constraints.txt
export ORT_DISABLE_TELEMETRY = 1

.PHONY: serve install test lowest check demos

# The service alone, without torch. Example: make serve ARGS="--port 8080"
serve: $(VENV)/.serve
	$(BIN)/aminet serve $(ARGS)

install: $(VENV)/.install

test: install node_modules/.package-lock.json
	$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# The tests, on the lowest version of each direct dependency that pyproject.toml allows.
# torch has one allowed release, which pip installs. Old libraries may warn of newer ones.
LOWEST ?= .venv-lowest
lowest: node_modules/.package-lock.json
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet --constraint constraints.txt uv torch
	echo torch | $(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --excludes /dev/stdin \
		--resolution lowest-direct --upgrade --editable ".[train,dev]"
	$(LOWEST)/bin/python -m pytest -W ignore::DeprecationWarning $(ARGS)

check: install node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy alembic/env.py alembic/versions
	$(BIN)/lint-imports
	node_modules/.bin/eslint --max-warnings 0 service/web

# Adds a version of each demo. DATA is the folder of public data: see models/README.md.
REBUILT = --models-dir models/.rebuilt
FIT = $(BIN)/python -m training.fit $(REBUILT)
demos: install
	test -d "$(DATA)"
	rm -rf models/.rebuilt
	$(FIT) "$(DATA)/clinical/early_diabetes.csv" --config models/diabetes.toml
	$(FIT) "$(DATA)/clinical/schizophrenia_relapse.xlsx" --config models/schizophrenia-relapse.toml
	$(FIT) "$(DATA)/follow_up/breast_rotterdam.csv" --config models/breast-relapse.toml
	$(BIN)/python -m training.evaluate breast-relapse "$(DATA)/follow_up/breast_gbsg.csv" \
		$(REBUILT) --positive "relapse or death" --out models/.rebuilt/.gbsg \
		--source "The German Breast Cancer Study Group, from R's survival package (LGPL)."
	mv models/.rebuilt/.gbsg/report.html models/breast-relapse-gbsg.html
	$(FIT) "$(DATA)/history/fhir_bulk_synthea.zip" --config models/synthea-mortality.toml
	$(BIN)/python -m training.synthetic models/.rebuilt/.visits.csv --diagnoses --patients 4000
	$(FIT) models/.rebuilt/.visits.csv --config models/everyday-diagnoses.toml
	$(BIN)/python -m training.synthetic models/.rebuilt/.ward --ward --patients 500
	$(FIT) models/.rebuilt/.ward --config models/ward-deterioration.toml
	rm -f models/.rebuilt/*/.lock
	cp -r models/.rebuilt/* models && rm -r models/.rebuilt

node_modules/.package-lock.json: package-lock.json
	npm ci --silent --ignore-scripts

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.serve: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

$(VENV)/.install: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[train,dev]"
	touch $@ $(VENV)/.serve
