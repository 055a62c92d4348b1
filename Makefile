PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# uv leaves it to Python to compile the few modules that are ever imported.
unexport PYTHONDONTWRITEBYTECODE
export NODE_PATH := $(abspath $(VENV))/web/node_modules$(if $(NODE_PATH),:$(NODE_PATH))

.PHONY: kernels serve test dev runtimes lint format openapi rules docs screenshot bench bench-int8 bench-int4 bench-workloads pins

# make serve ARGS="--port 9000"
serve: $(VENV)/.runtime
	$(BIN)/graphlathe serve $(ARGS)

# make test ARGS="tests/service -k cli"
# Three processes keep two cores busy, since many tests wait for a server.
test: $(VENV)/.dev
	$(BIN)/pytest -n 3 --dist loadgroup $(ARGS)

dev: $(VENV)/.dev

# For the tests marked `runtime`. It needs npm.
runtimes: $(VENV)/.runtimes $(VENV)/.web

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

# After a change to the pinned onnxruntime.
kernels: $(VENV)/.runtime
	$(BIN)/python -W ignore -m graphlathe.targets.portable.registry > registry.json
	mv registry.json core/graphlathe/targets/portable/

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

# After `make bench`: text models on padded batches, and image models with many Convs.
bench-workloads:
	$(BENCH)/builder/bin/python benchmarks/make_workloads.py $(BENCH)/workloads $(ARGS)
	PATH=$(BENCH)/tools/bin:$$PATH python benchmarks/workloads.py $(BENCH)/workloads $(ARGS)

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
	$(COMPILE) -o requirements-runtimes.txt --extra opencv --extra openvino -c requirements-dev.txt $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -r requirements.txt -e .
	$(BIN)/python -m compileall -q core service
	touch $@

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/pip install --quiet -c requirements-dev.txt uv

# uv is much faster, but does not read pip's configuration, which may name the only index within reach.
install = $(BIN)/uv pip install --quiet --python $(BIN)/python $(1) || $(BIN)/pip install --quiet $(1)

$(VENV)/.dev: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(call install,-r requirements-dev.txt -e .)
	$(BIN)/python -m compileall -q core service
	$(BIN)/python -c "import graphlathe.api, graphlathe_service.web.server, pytest"  # compiles them
	touch $@ $(VENV)/.runtime

$(VENV)/.runtimes: requirements-runtimes.txt | $(VENV)/.dev
	$(call install,-r requirements-runtimes.txt)
	touch $@

$(VENV)/.web: Makefile | $(BIN)/pip
	npm install --prefix $(VENV)/web --loglevel error --no-audit --no-fund --ignore-scripts onnxruntime-web@1.31.1
	touch $@
