PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
READY := $(VENV)/.ready
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode
# Without bytecode, every start takes two to three times as long.
unexport PYTHONDONTWRITEBYTECODE

# Setting up and running

.PHONY: setup run

setup: $(READY)

run: $(INSTALLED)
	$(BIN)/par-supervisor serve --packages examples/hello

# PAR alone, which is all that `make run` waits for.
$(INSTALLED): pyproject.toml pins.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet --constraint pins.txt uv
	$(INSTALL) --python $(BIN)/python --constraints pins.txt --editable .
	touch $@

# With the development tools, and the shipped agents' libraries.
$(READY): $(INSTALLED)
	$(INSTALL) --python $(BIN)/python --requirements pins.txt
	touch $@

# Keeping the source in order

.PHONY: lint format protos pins

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	scripts/typecheck
	PYTHONPATH=$$(printf '%s:' agents/*) $(BIN)/lint-imports
	scripts/protos --check

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

protos: $(READY)
	scripts/protos

# Pins PAR, the development tools, and what the shipped agents need (for their tests and types).
pins:
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --python $(BIN)/python \
		--group dev pyproject.toml $(wildcard agents/*/requirements.txt) --output-file pins.txt

# Tests

.PHONY: test test-heavy test-model test-deploy test-image test-cluster tools

# With COVERAGE=1, every PAR process is measured, confined workers included.
MEASURED = /dev/shm/par-coverage-$(shell stat -c %i .)
test: $(READY)
ifdef COVERAGE
	rm -rf $(MEASURED) && mkdir -m 1777 $(MEASURED)
	PYTHONPATH=$(CURDIR)/tests/support/measured $(BIN)/pytest --quiet --numprocesses 3 --dist loadscope
	$(BIN)/coverage combine --quiet $(MEASURED)/data.*
	rm -rf $(MEASURED)
	$(BIN)/coverage report
else
	$(BIN)/pytest --quiet --numprocesses 3 --dist loadscope
endif

test-heavy: $(READY) tools
	$(BIN)/pytest --quiet --numprocesses 3 --dist loadscope -m heavy

# Programs that the heavy tests run.
tools: .venv-python39/bin/python3.9 .venv-python313/bin/python3.13 \
	.venv-python314/bin/python3.14 .venv-tools/bin/grpcurl

# ctx.model and the coder in front of a real, small model server.
test-model: $(READY) .venv-model/.ready
	$(BIN)/pytest --quiet -m model tests/real_model

# The Fargate stack, the compose file, the systemd unit, and packages from S3.
test-deploy: $(READY) .venv-deploy/.ready .venv-compose/.ready
	$(BIN)/pytest --quiet --timeout 600 -m deploy tests/deploy --ignore tests/deploy/cluster

# Builds both images with buildah and runs them with no network. Needs root and debootstrap.
IMAGE_DIR ?= /tmp/par-image
test-image: $(READY)
	tests/deploy/build_images.sh $(IMAGE_DIR)
	IMAGE_DIR=$(IMAGE_DIR) $(BIN)/pytest --quiet -m image tests/deploy/test_image.py

# The chart and the operator on a real control plane. The namespaces keep its ports and addresses
# off this machine's network, and end every process that the tests started. It has its own temporary
# folder: in the usual one, pytest would fail to delete the files of other suites' other users.
test-cluster: $(READY) .venv-tools/bin/kube-apiserver
	temp=$$(mktemp -d) && unshare --map-root-user --net --pid --fork --kill-child --mount-proc \
		$(BIN)/pytest --quiet --timeout 600 --basetemp $$temp -m cluster tests/deploy/cluster $(ARGS) \
		&& rm -rf $$temp

# Benchmarks. Each takes ARGS, such as ARGS=--help.

.PHONY: bench bench-peers bench-by-hand bench-command bench-frameworks bench-scale bench-durable bench-soak bench-python-exec bench-gateway bench-builder bench-react bench-routing bench-memory eval-coder charts
OFFLINE := scripts/loopback-only $(BIN)/python

# Each part runs even if an earlier one misses a target. With ARGS, only bench-peers runs.
bench:
	$(MAKE) --keep-going $(if $(ARGS),,bench-frameworks bench-python-exec) bench-peers

# Beside supervisord + nginx + uvicorn/FastAPI, BentoML and Ray Serve. Needs nginx and wrk.
bench-peers: $(READY) .venv-supervisord/.ready .venv-bentoml/.ready .venv-ray/.ready
	$(OFFLINE) -m benchmarks.side_by_side $(ARGS)

bench-by-hand: $(READY) .venv-supervisord/.ready
	$(OFFLINE) -m benchmarks.side_by_side --peers by-hand $(ARGS)

# A `command` agent beside the same Node program behind nginx. Needs node, nginx and wrk.
bench-command: $(READY) .venv-express/.ready
	$(OFFLINE) -m benchmarks.command $(ARGS)

.venv-express/.ready: benchmarks/command/package.json
	mkdir -p $(@D) && cp $< $(@D)
	npm install --prefix $(@D) --silent --no-package-lock --no-audit --ignore-scripts
	touch $@

# Agents on LangGraph, Pydantic AI and pandas, beside uvicorn with the same code.
bench-frameworks: $(READY) .venv-frameworks/.ready
	$(OFFLINE) -m benchmarks.frameworks $(ARGS)

# Many agents and streams, and ten times the usual sizes.
bench-scale: $(READY) .venv-frameworks/.ready
	$(OFFLINE) -m benchmarks.scale $(ARGS)

# Durable steps beside DBOS, waiting runs, and replays.
bench-durable: $(READY) .venv-dbos/.ready
	$(OFFLINE) -m benchmarks.durable $(ARGS)

# Upgrades, reloads and kills under load, for 15 minutes.
bench-soak: $(READY)
	$(OFFLINE) -m benchmarks.scale.soak $(ARGS)

# python-exec beside ipykernel.
bench-python-exec: $(READY) .venv-ipykernel/.ready
	$(BIN)/python -m benchmarks.python_exec $(ARGS)

# The model gateway beside LiteLLM's proxy.
bench-gateway: $(READY) .venv-litellm/.ready
	$(OFFLINE) -m benchmarks.model_gateway $(ARGS)

# Faults injected into HumanEval, for the builder to repair. A model in MODEL_ENDPOINTS is optional.
bench-builder: $(READY) .venv-human-eval/.ready
	$(BIN)/python -m benchmarks.builder $(ARGS)

# The input tokens of three scripted fixes, in ReAct and in mini-swe-agent. Needs the package index.
bench-react: $(READY) .venv-mini-swe-agent/.ready
	$(BIN)/python -m benchmarks.react.tokens $(ARGS)

# The router on MT-Bench, HumanEval and its own held-out messages. Downloads the embedding model.
bench-routing: $(READY) .venv-routing/.ready
	$(BIN)/python -m benchmarks.routing $(ARGS)

# Recall on HumanEval, and with 10,000 and 100,000 memories. Downloads the embedding model.
bench-memory: $(READY) .venv-human-eval/.ready
	$(BIN)/python -m benchmarks.memory $(ARGS)

# HumanEval through the coder, with the model in MODEL_ENDPOINTS and MODEL_NAME.
eval-coder: $(READY) .venv-human-eval/.ready
	$(BIN)/python -m benchmarks.coder $(ARGS)

# Draws the reports that the benchmarks saved into the folder OUT.
OUT ?= dist/charts
REPORTS ?= $(wildcard dist/benchmarks/*.json)
charts: .venv-charts/.ready
	.venv-charts/bin/python -m benchmarks.charts --out $(OUT) $(ARGS) $(REPORTS)

# Environments apart from PAR's, each from its own pins

.venv-bentoml/.ready: benchmarks/side_by_side/bento/pins.txt
.venv-charts/.ready: benchmarks/charts/pins.txt
.venv-dbos/.ready: benchmarks/durable/pins.txt
.venv-deploy/.ready: tests/deploy/pins.txt
.venv-frameworks/.ready: benchmarks/frameworks/pins.txt
.venv-ipykernel/.ready: benchmarks/python_exec/pins.txt
.venv-litellm/.ready: benchmarks/model_gateway/pins.txt
.venv-mini-swe-agent/.ready: benchmarks/react/tokens/pins.txt
.venv-ray/.ready: benchmarks/side_by_side/ray_serve/pins.txt
.venv-supervisord/.ready: benchmarks/side_by_side/by_hand/pins.txt

$(patsubst %,.venv-%/.ready,bentoml charts dbos deploy frameworks ipykernel litellm mini-swe-agent ray supervisord): | $(INSTALLED)
	test -d $(@D) || $(BIN)/uv venv --quiet --python $(BIN)/python $(@D)
	$(INSTALL) --python $(@D)/bin/python --requirements $<
	touch $@

# Only their data is read.
.venv-human-eval/.ready: benchmarks/coder/pins.txt
.venv-routing/.ready: benchmarks/routing/pins.txt

.venv-human-eval/.ready .venv-routing/.ready: | $(INSTALLED)
	$(BIN)/uv pip install --quiet --no-deps --python $(BIN)/python --target $(@D) --requirements $<
	touch $@

# pip installs it, because pip takes a CPU build of torch where one is configured.
.venv-model/.ready: tests/real_model/pins.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --requirement $<
	touch $@

# $(call conda,FOLDER) installs the packages that follow it from conda-forge.
conda = micromamba $(if $(wildcard $(1)/conda-meta),install,create) --quiet --yes \
	--prefix $(CURDIR)/$(1) --override-channels --channel conda-forge

.venv-compose/.ready:
	$(call conda,.venv-compose) docker-compose=5.5.1
	touch $@

.venv-python39/bin/python3.9:
	$(call conda,.venv-python39) python=3.9

.venv-python313/bin/python3.13:
	$(call conda,.venv-python313) python=3.13

.venv-python314/bin/python3.14:
	$(call conda,.venv-python314) python=3.14

.venv-tools/bin/grpcurl:
	$(call conda,.venv-tools) grpcurl=1.9.3

.venv-tools/bin/kube-apiserver:
	$(call conda,.venv-tools) kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 \
		kubernetes-helm=4.2.0 bubblewrap=0.11.1
