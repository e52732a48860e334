# Every target sets up what it needs, in .venv and .tools, from Go, a C compiler and Python.

.SUFFIXES: # or make would build the directory go from go.mod, as Modula-2

PYTHON ?= python3
# As setup.py builds it, without zstd's C.
export GOFLAGS += -tags=pebblegozstd
GOLANGCI_LINT_VERSION := v2.15.0

BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
GOLANGCI_LINT := .tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
# Directories are listed too, so that deleting a file counts as a change.
SOURCES := setup.py pyproject.toml go.mod go.sum \
	$(shell find go include python/mooncake_go -name __pycache__ -prune -o -print)
# Mooncake's wheel and torch take gigabytes, so their environment is kept outside the clone.
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/mooncake_go
digest = $(shell { $(PYTHON) -V; cat $(1); } | sha256sum | cut -c1-12)
PEER := $(CACHE)/compat-$(call digest,tests/compat/requirements.txt tests/compat/install)
# The release that this one must keep working with, built from the repository's history.
RELEASE_COMMIT := edc8a0021efc2c66f686e72076716b3b0e2fd3c8
RELEASE := $(CACHE)/release-$(RELEASE_COMMIT)
# What bench-peers compares this store with, and where each is installed.
PEERS ?= mooncake openlake valkey
OPENLAKE_VERSION := 0.8.1
VALKEY_VERSION := 9.1.0
prefix.mooncake := $(CACHE)/mooncake-$(call digest,tests/benchmarks/peers/mooncake.txt)
prefix.openlake := $(CACHE)/openlake-$(OPENLAKE_VERSION)-$(shell $(PYTHON) -V | tr -d ' ')
prefix.valkey := $(CACHE)/valkey-$(VALKEY_VERSION)

.PHONY: demo etcd install test test-go test-python test-release test-compat test-rdma test-engines
.PHONY: environments bench-peers lint lint-go lint-python format wheel test-wheel test-deploy clean

demo: install
	$(BIN)/mooncake-go replay

install: .venv/.installed

test: test-go test-python

# The fault tests' clusters have short timeouts, so no other package runs beside them.
test-go: etcd
	go test -race $$(go list ./go/... | grep -v /faulttest)
	go test -race ./go/faulttest
	go test ./go/simulation

etcd: .tools/etcd

.tools/etcd: tests/etcd/go.mod
	go -C tests/etcd build -o $(abspath $@) go.etcd.io/etcd/server/v3

test-python: install .venv/.group-test etcd
	$(BIN)/python -m pytest

# The larger downloads of the suites below, each of which would also fetch its own.
environments: install $(RELEASE)/package $(PEER)/.created
	$(MAKE) -f tests/engines/Makefile environments
	$(MAKE) -f tests/deploy/Makefile downloads CACHE=$(CACHE)

test-release: install .venv/.group-test etcd $(RELEASE)/package
	PREVIOUS_RELEASE=$(RELEASE) $(BIN)/python -m pytest --timeout=600 tests/release

test-compat: install .venv/.group-test $(PEER)/.created
	PEER_ENVIRONMENT=$(PEER) $(BIN)/python -m pytest tests/compat

test-rdma: install .venv/.group-test $(RELEASE)/package
	PREVIOUS_RELEASE=$(RELEASE) $(MAKE) --jobs=2 --output-sync -f tests/rdma/Makefile

# Each engine's tests keep about one core busy.
test-engines: install
	$(MAKE) --jobs=2 --output-sync -f tests/engines/Makefile

bench-peers: install $(foreach peer,$(PEERS),$(prefix.$(peer):%=%/.created))
	@PYTHONPATH=tests/benchmarks $(BIN)/python -m peers $(BENCH_FLAGS) \
		$(foreach peer,$(PEERS),--$(peer)=$(prefix.$(peer)))

lint: lint-go lint-python

lint-go: $(GOLANGCI_LINT)
	$(GOLANGCI_LINT) run ./go/...

lint-python: .venv/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(GOLANGCI_LINT) .venv/.group-lint
	$(GOLANGCI_LINT) fmt ./go/...
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

ARCHITECTURES ?= x86_64 aarch64
BUILD_WHEELS := PATH="$(abspath $(BIN)):$$PATH" CACHE=$(CACHE) wheels/build

wheel: .venv/.group-wheel
	$(BUILD_WHEELS) $(ARCHITECTURES)

test-wheel: test-wheel-x86_64

# test-wheel-aarch64 needs qemu-user.
test-wheel-%: install .venv/.group-test .venv/.group-wheel
	$(BUILD_WHEELS) $*
	WHEEL_UNDER_TEST=$* $(BIN)/python -m pytest --timeout=900 tests/wheel

# The image is built from this host's wheel, which test-wheel may have built already.
HOST_ARCHITECTURE := $(shell uname -m)
HOST_WHEEL := $(or $(wildcard wheels/*_$(HOST_ARCHITECTURE).whl),no-wheel-yet)

$(HOST_WHEEL): $(SOURCES) | .venv/.group-wheel
	$(BUILD_WHEELS) $(HOST_ARCHITECTURE)

test-deploy: install .venv/.group-test etcd $(HOST_WHEEL)
	@[ "$$(id -u)" = 0 ] || { echo "test-deploy needs root"; exit 1; }
	@if reason=$$(unshare --mount --net --pid --fork --mount-proc true 2>&1); then \
		$(MAKE) --jobs=3 -f tests/deploy/Makefile CACHE=$(CACHE); \
	else echo "test-deploy is skipped, since this kernel makes no namespaces for containers: $$reason"; fi

clean:
	rm -rf .venv .tools build python/*.egg-info wheels/*.whl wheels/*.tar.gz

.venv/.created:
	$(PYTHON) -m venv .venv
	$(PIP) install 'pip>=25.1'
	touch $@

.venv/.group-%: pyproject.toml .venv/.created
	$(PIP) install --group $*
	touch $@

# setuptools would ship whatever an earlier build left in build/.
.venv/.installed: $(SOURCES) .venv/.created
	rm -rf build
	$(PIP) install .
	touch $@

$(PEER)/.created $(prefix.mooncake)/.created: export UV_SYSTEM_CERTS ?= 1
$(PEER)/.created: | .venv/.group-compat
	tests/compat/install $(BIN)/uv $(PYTHON) $(@D)
	touch $@

$(prefix.mooncake)/.created: | .venv/.group-compat
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --requirements tests/benchmarks/peers/mooncake.txt
	touch $@

$(prefix.openlake)/.created:
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip --disable-pip-version-check --quiet install openlake-vllm==$(OPENLAKE_VERSION)
	touch $@

$(prefix.valkey)/.created:
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(@D) --override-channels -c conda-forge \
		valkey-server=$(VALKEY_VERSION)
	touch $@

# The package is renamed into place, so a build that was interrupted starts again.
$(RELEASE)/package: | .venv/.created
	@git cat-file -e $(RELEASE_COMMIT) || { echo "this needs the history: git fetch --unshallow"; exit 1; }
	rm -rf $(RELEASE) && mkdir -p $(RELEASE)/source
	git archive $(RELEASE_COMMIT) | tar -x -C $(RELEASE)/source
	$(PIP) install --target $@.partial $(RELEASE)/source
	mv $@.partial $@

$(GOLANGCI_LINT):
	GOBIN=$(abspath $(@D)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
