PYTHON ?= python3
BIN := .venv/bin
FOLDERS := formats topology traffic training routing planning simulation diagnosis proto agent \
	controller integrations emulation experiments cli
PROTOC := build/protoc/bin/python -m grpc_tools.protoc -I build/links
PROTOS := $(addprefix hocket/,$(wildcard proto/v1/*.proto))

.PHONY: demo live test test-slow test-gpu setup system shim-tools slurm guests kubernetes lint bench schemas \
	reference check-reference stubs check-stubs

live: DEMO_FLAGS := --live
demo live: setup
	$(if $(filter 0,$(shell id -u)),,@echo "The lab needs root: running it with sudo.")
	$(if $(filter 0,$(shell id -u)),,sudo) $(BIN)/hocket demo $(DEMO_FLAGS)

test: SELECTED := not slow
test-slow: SELECTED := slow
test test-slow: setup shim-tools
	$(BIN)/pytest -m "$(SELECTED) and not alone" --numprocesses 2 --dist loadgroup $(PYTEST_FLAGS)
	$(BIN)/pytest -m "$(SELECTED) and alone" $(PYTEST_FLAGS)

# It needs no root and no lab. PYTHON's own PyTorch is used if it has one, as in a training image.
test-gpu:
	@if nvidia-smi --list-gpus > /dev/null 2>&1; then \
		$(MAKE) build/gpu/installed && build/gpu/bin/python -m pytest tests/agent/test_gpu.py -m gpu $(PYTEST_FLAGS); \
	else echo "Skipped: this machine has no NVIDIA GPU."; fi

build/gpu/installed: setup.cfg
	$(PYTHON) -m venv --system-site-packages build/gpu
	build/gpu/bin/pip install --quiet --editable '.[dev]' torch
	touch $@

setup: .venv/installed build/links

system:
	@PYTHON=$(PYTHON) scripts/install-system-packages

shim-tools:
	@PYTHON=$(PYTHON) scripts/install-system-packages cppcheck gcc libc6-dev libibverbs-dev

slurm:
	@PYTHON=$(PYTHON) scripts/install-system-packages munge slurm-client slurmctld slurmd

guests: shim-tools
	@PYTHON=$(PYTHON) scripts/install-system-packages \
		busybox-static ibverbs-providers kmod perftest qemu-system-x86 socat
	test -f build/guest-image/initrd || scripts/build-guest-image build/guest-image

kubernetes: build/kubernetes/hocket.tar

# The kubelets after 1.34 refuse cgroup v1.
build/kubernetes/programs/installed:
	@PYTHON=$(PYTHON) scripts/install-system-packages \
		buildah containerd containernetworking-plugins etcd-server mmdebstrap runc socat
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge \
		kubernetes-server=1.34 kubernetes-client=1.34 kubernetes-node=1.34 kubernetes-helm coredns
	touch $@

IMAGE_SOURCES = $(shell find $(FOLDERS) deploy/image -type f -not -path '*/__pycache__/*')
build/kubernetes/hocket.tar: Containerfile setup.cfg scripts/build-test-images $(IMAGE_SOURCES) \
		| build/kubernetes/programs/installed
	scripts/build-test-images $(@D)

.venv/installed: setup.cfg | system
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q $(FOLDERS)
	@echo "Compiling the router's kernels, once."
	$(BIN)/hocket simulate examples/demo.yaml > /dev/null
	touch $@

# mypy, import-linter, protoc and editors need the folders under one `hocket` directory.
build/links: Makefile
	rm -rf $@
	mkdir -p $@/hocket
	for folder in $(FOLDERS); do ln -s ../../../$$folder $@/hocket/; done

node_modules/installed: package-lock.json | system
	@command -v npm > /dev/null || PYTHON=$(PYTHON) scripts/install-system-packages npm
	npm ci --silent --ignore-scripts
	touch $@

lint: setup shim-tools node_modules/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=build/links $(BIN)/lint-imports
	node_modules/.bin/eslint controller/web/static
	cppcheck --quiet --error-exitcode=1 --enable=warning,style,performance,portability \
		--library=gnu,posix agent/shim deploy/image tests/support

bench: setup
	for benchmark in benchmarks/bench_*.py; do $(BIN)/python $$benchmark || exit; done

schemas: setup
	for file in schemas/*.json; do $(BIN)/hocket schema $$(basename $$file .json) > $$file || exit; done

reference: schemas build/protoc/installed
	$(BIN)/python -m scripts.reference

check-reference: setup build/protoc/installed
	$(BIN)/python -m scripts.reference --check

# Later generators write stubs that refuse to load on the protobuf of older training images.
build/protoc/installed: | system
	$(PYTHON) -m venv build/protoc
	build/protoc/bin/pip install --quiet grpcio-tools==1.62.3
	touch $@

stubs: build/protoc/installed build/links
	$(PROTOC) --python_out=build/links --pyi_out=build/links --grpc_python_out=build/links $(PROTOS)

check-stubs: build/protoc/installed build/links
	rm -rf build/stubs && mkdir build/stubs
	$(PROTOC) --python_out=build/stubs --pyi_out=build/stubs --grpc_python_out=build/stubs $(PROTOS)
	diff -r -x '*.proto' -x '__*' build/stubs/hocket/proto/v1 proto/v1
