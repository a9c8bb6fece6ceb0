PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
READY := $(VENV)/.ready
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
# Without bytecode, every start takes two to three times as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup run test test-heavy lint format protos pins

setup: $(READY)

# PAR alone, which is all that `make run` waits for.
$(INSTALLED): pyproject.toml pins.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet --constraint pins.txt uv
	$(INSTALL) --constraints pins.txt --editable .
	touch $@

# With the development tools, and the shipped agents' libraries.
$(READY): $(INSTALLED)
	$(INSTALL) --requirements pins.txt
	touch $@

run: $(INSTALLED)
	$(BIN)/par-supervisor serve --packages examples/hello

test: $(READY)
	$(BIN)/pytest --quiet --numprocesses 3 --dist loadscope

test-heavy: $(READY)
	$(BIN)/pytest --quiet --numprocesses 3 --dist loadscope -m heavy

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

# HumanEval through the coder, with the model in MODEL_ENDPOINTS and MODEL_NAME.
.PHONY: eval-coder
eval-coder: $(READY)
	$(BIN)/uv pip install --quiet --no-deps --python $(BIN)/python --target .venv-human-eval \
		--requirements benchmarks/coder_eval_pins.txt
	$(BIN)/python benchmarks/coder_eval.py $(ARGS)

# ctx.model and the coder in front of a real, small model server. pip installs it, because pip
# takes a CPU build of torch where one is configured.
.PHONY: test-model
test-model: $(READY) .venv-model/.ready
	$(BIN)/pytest --quiet -m model tests/real_model

.venv-model/.ready: tests/real_model/pins.txt
	$(PYTHON) -m venv .venv-model
	.venv-model/bin/python -m pip install --quiet --no-compile --requirement $<
	touch $@

# python-exec beside ipykernel, which gets a virtual environment of its own.
.PHONY: bench-python-exec
bench-python-exec: $(READY)
	test -d .venv-ipykernel || $(BIN)/uv venv --quiet --python $(BIN)/python .venv-ipykernel
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-ipykernel/bin/python \
		--requirements benchmarks/python_exec_pins.txt
	.venv-ipykernel/bin/python -P benchmarks/python_exec.py $(BIN)/par-supervisor

# The public port beside supervisord + nginx + uvicorn/FastAPI. Needs nginx and wrk.
.PHONY: bench-by-hand
bench-by-hand: $(READY)
	test -d .venv-supervisord || $(BIN)/uv venv --quiet --python $(BIN)/python .venv-supervisord
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-supervisord/bin/python \
		--requirements benchmarks/by_hand/pins.txt
	$(BIN)/python benchmarks/by_hand/compare.py .venv-supervisord/bin/supervisord

# Programs that the heavy tests run, from conda-forge.
.PHONY: tools
tools: .venv-tools/bin/grpcurl
test-heavy: tools

.venv-tools/bin/grpcurl:
	micromamba $(if $(wildcard .venv-tools/conda-meta),install,create) --quiet --yes \
		--prefix $(CURDIR)/.venv-tools --override-channels --channel conda-forge grpcurl=1.9.3

# Faults injected into HumanEval, for the builder to repair. A model in MODEL_ENDPOINTS is optional.
.PHONY: bench-builder
bench-builder: $(READY)
	$(BIN)/uv pip install --quiet --no-deps --python $(BIN)/python --target .venv-human-eval \
		--requirements benchmarks/coder_eval_pins.txt
	$(BIN)/python benchmarks/builder_repair.py $(ARGS)

# The Fargate stack, the compose file, the systemd unit, and packages from S3.
.PHONY: test-deploy
test-deploy: $(READY) .venv-deploy/.ready .venv-compose/.ready
	$(BIN)/pytest --quiet -m deploy tests/deploy --ignore tests/deploy/cluster

.venv-deploy/.ready: tests/deploy/pins.txt | $(READY)
	test -d .venv-deploy || $(BIN)/uv venv --quiet --python $(BIN)/python .venv-deploy
	$(BIN)/uv pip install --quiet --python .venv-deploy/bin/python --requirements $<
	touch $@

.venv-compose/.ready:
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv-compose \
		--override-channels --channel conda-forge docker-compose=5.5.1
	touch $@

# Builds both images with buildah and runs them with no network. Needs root and debootstrap.
IMAGE_DIR ?= /tmp/par-image
.PHONY: test-image
test-image: $(READY)
	tests/deploy/build_images.sh $(IMAGE_DIR)
	IMAGE_DIR=$(IMAGE_DIR) $(BIN)/pytest --quiet -m image tests/deploy/test_image.py

# The chart and the operator on a real control plane. The namespaces keep its ports and addresses
# off this machine's network, and end every process that the tests started.
.PHONY: test-cluster
test-cluster: $(READY) .venv-tools/bin/kube-apiserver
	unshare --map-root-user --net --pid --fork --kill-child --mount-proc \
		$(BIN)/pytest --quiet -m cluster tests/deploy/cluster $(ARGS)

.venv-tools/bin/kube-apiserver:
	micromamba $(if $(wildcard .venv-tools/conda-meta),install,create) --quiet --yes \
		--prefix $(CURDIR)/.venv-tools --override-channels --channel conda-forge \
		kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 kubernetes-helm=4.2.0 \
		bubblewrap=0.11.1
