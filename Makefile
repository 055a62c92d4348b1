PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: serve test lint format openapi rules docs screenshot bench bench-int8 bench-int4 pins

# make serve ARGS="--port 9000"
serve: $(VENV)/.runtime
	$(BIN)/graphlathe serve $(ARGS)

# make test ARGS="tests/service -k cli"
test: $(VENV)/.dev
	$(BIN)/pytest -n 2 $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

openapi: $(VENV)/.runtime
	$(BIN)/python -m graphlathe_service.web.openapi > openapi/openapi.json
	$(BIN)/python -m graphlathe.formats.flat_schema > openapi/flat.schema.json

docs rules: $(VENV)/.runtime
	$(BIN)/python docs/list_rules.py > docs/rules.md
	$(BIN)/python docs/list_options.py > docs/options.md

screenshot: $(VENV)/.dev
	$(BIN)/python docs/screenshot.py

# Builds 14 real models, about 2 GB, and measures Graphlathe beside other optimizers. ARGS may name models.
# Graphlathe is installed as they are, so that all start from compiled bytecode.
BENCH ?= build/bench
bench:
	test -d $(BENCH)/builder || $(PYTHON) -m venv $(BENCH)/builder
	$(BENCH)/builder/bin/pip install --quiet -c requirements.txt -r benchmarks/requirements-corpus.txt
	$(BENCH)/builder/bin/python benchmarks/make_corpus.py $(BENCH)/corpus $(ARGS)
	$(BENCH)/builder/bin/python benchmarks/make_shipped.py $(BENCH)/shipped
	test -d $(BENCH)/tools || $(PYTHON) -m venv $(BENCH)/tools
	$(BENCH)/tools/bin/pip install --quiet -r requirements.txt -r benchmarks/requirements.txt .
	$(BENCH)/tools/bin/python benchmarks/compare.py $(BENCH)/corpus $(BENCH)/results.json $(ARGS)
	$(BENCH)/tools/bin/python benchmarks/summary.py $(BENCH)/results.json $(BENCH)/chart.svg
	$(BENCH)/tools/bin/python benchmarks/compare.py $(BENCH)/shipped $(BENCH)/shipped.json --no-inference

# After `make bench`: int8 beside onnxruntime's quantizer, on real text and photographs.
bench-int8:
	$(BENCH)/builder/bin/python benchmarks/make_samples.py $(BENCH)/corpus
	PATH=$(BENCH)/tools/bin:$$PATH python benchmarks/int8.py $(BENCH)/corpus $(ARGS)

# After `make bench`: a language model in 4 bits, beside onnxruntime's quantizer.
bench-int4:
	$(BENCH)/builder/bin/python benchmarks/make_decoder.py $(BENCH)/decoder
	PATH=$(BENCH)/tools/bin:$$PATH python benchmarks/decoder.py $(BENCH)/decoder $(ARGS)

# After a change to the dependencies in pyproject.toml. ARGS=--upgrade moves every pin.
COMPILE := $(BIN)/uv pip compile pyproject.toml --universal --python-version 3.11 --quiet --no-annotate \
	--custom-compile-command "make pins"
pins: $(VENV)/.dev
	$(COMPILE) -o requirements.txt $(ARGS)
	$(COMPILE) -o requirements-cluster.txt --extra cluster -c requirements.txt $(ARGS)
	$(COMPILE) -o requirements-dev.txt --extra cluster --extra dev -c requirements-cluster.txt $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -r requirements.txt -e .
	$(BIN)/python -m compileall -q core service
	touch $@

$(VENV)/.dev: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	$(BIN)/python -m compileall -q core service
	touch $@ $(VENV)/.runtime
