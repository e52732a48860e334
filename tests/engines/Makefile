# Tests against real inference engines. From the repository's root:
#
#	make -f tests/engines/Makefile TARGET
#
#	test-engines                                    all the tests; the default
#	test-vllm, test-sglang, test-lmcache            one engine; PYTEST_FLAGS go to pytest
#	test-vllm-releases, test-vllm-0.36.0            vLLM's scheduler, of each release or of one
#	test-vllm-rdma                                  our connector on Soft-RoCE
#	environments                                    installs the engines and models, and runs nothing
#	measure-vllm-transfers                          the connector's speed beside the store's own
#	measure-vllm, measure-sglang, measure-lmcache   its time to first token
#
# vLLM needs libnuma (Debian's libnuma1). SGLang compiles its page hash on first use, with g++ and
# OpenSSL's headers (libssl-dev).

PYTHON ?= python3
UV_VERSION := 0.13.15

# Environments take gigabytes, so they are kept outside the clone, named after what goes into them.
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/mooncake_go
UV := $(CACHE)/uv-$(UV_VERSION)/bin/uv
environment = $(CACHE)/$(1)-$(shell { $(PYTHON) -V; cat tests/engines/$(1)/requirements.txt; } \
	| sha256sum | cut -c1-12)
# The two pin different releases of torch. LMCache takes any, and shares SGLang's environment.
VLLM := $(call environment,vllm)
SGLANG := $(call environment,sglang)
# Only the first has a CPU build. The others are unpacked over its environment, and run no kernel.
VLLM_RELEASES := 0.32.0 0.33.0 0.34.0 0.35.0 0.36.0
NEWEST_VLLM := $(CACHE)/vllm-$(lastword $(VLLM_RELEASES))

MODELS := HuggingFaceTB/SmolLM2-135M-Instruct distilbert/distilgpt2

# Clones share the environments, so the package is lent to them from this clone's .venv.
PACKAGE := $(abspath .venv/engine-path)
# A test's time may include downloading a model and starting servers.
pytest = PYTHONPATH=$(PACKAGE)$(3) ENGINE_UNDER_TEST=$(1) $(2) -m pytest --timeout=900 \
	tests/engines/$(1) $(PYTEST_FLAGS)

# Trust the certificates that the rest of the host trusts.
export UV_SYSTEM_CERTS ?= 1
# Without cached bytecode, every process that imports an engine spends half a minute compiling it.
unexport PYTHONDONTWRITEBYTECODE

MEASUREMENTS := measure-vllm measure-sglang measure-lmcache

RELEASE_TESTS := $(VLLM_RELEASES:%=test-vllm-%)

.PHONY: test-engines test-vllm test-sglang test-lmcache test-tensors $(MEASUREMENTS) package
.PHONY: test-vllm-releases $(RELEASE_TESTS) test-vllm-rdma measure-vllm-transfers environments

test-engines: test-vllm test-vllm-releases test-sglang test-lmcache test-tensors

# `make test` has no torch, and skips these.
test-tensors: package $(SGLANG)/.created
	PYTHONPATH=$(PACKAGE) $(SGLANG)/bin/python -m pytest tests/test_bench.py::test_tensors
	PYTHONPATH=$(PACKAGE) GPU_TESTS_DEVICE=cpu $(SGLANG)/bin/python -m pytest tests/gpu \
		-k "dma and not batches"

test-vllm: package $(VLLM)/.created
	$(call pytest,vllm,$(VLLM)/bin/python)

test-vllm-releases: $(RELEASE_TESTS)

$(RELEASE_TESTS): test-vllm-%: package $(CACHE)/vllm-%/.created
	$(call pytest,vllm_releases,$(VLLM)/bin/python,:$(CACHE)/vllm-$*)

# The emulated guest takes minutes to import vLLM, so test-engines leaves this out.
test-vllm-rdma: package $(NEWEST_VLLM)/.created
	PYTHONPATH=$(PACKAGE):$(NEWEST_VLLM):tests/engines/vllm_releases VLLM_TARGET_DEVICE=cpu \
		HF_HUB_OFFLINE=1 RDMA_VM_MEMORY=4G RDMA_VM_TIMEOUT=3600 tests/rdma-vm \
		$(VLLM)/bin/python -m pytest -p no:cacheprovider --timeout=1800 tests/rdma/test_vllm.py

test-sglang: package $(SGLANG)/.created
	$(call pytest,sglang,$(SGLANG)/bin/python)

test-lmcache: package $(SGLANG)/.created
	$(call pytest,lmcache,.venv/bin/mooncake-go run -- $(SGLANG)/bin/python)

$(MEASUREMENTS): override PYTEST_FLAGS += -q -s -o python_files='measure_*.py'
$(MEASUREMENTS): measure-%: test-%

measure-vllm-transfers: override PYTEST_FLAGS += -q -s -o python_files='measure_*.py'
measure-vllm-transfers: package $(NEWEST_VLLM)/.created
	$(call pytest,vllm_releases,.venv/bin/mooncake-go run -- $(VLLM)/bin/python,:$(NEWEST_VLLM))

environments: $(VLLM)/.created $(SGLANG)/.created $(VLLM_RELEASES:%=$(CACHE)/vllm-%/.created)
	for model in $(MODELS); do \
		$(VLLM)/bin/hf download --quiet $$model --include '*.json' --include '*.safetensors' || exit; \
	done

package:
	$(MAKE) install
	rm -rf $(PACKAGE)
	mkdir -p $(PACKAGE)
	ln -s $(abspath .venv)/lib/python*/site-packages/mooncake_go* $(PACKAGE)

$(VLLM)/.created: REQUIREMENTS := tests/engines/vllm/requirements.txt
$(SGLANG)/.created: REQUIREMENTS := tests/engines/sglang/requirements.txt
$(VLLM)/.created $(SGLANG)/.created: | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) $(@D)
	$(UV) pip install --quiet --python $(@D) --no-deps --requirements $(REQUIREMENTS)
	touch $@

$(CACHE)/vllm-$(firstword $(VLLM_RELEASES))/.created: | $(VLLM)/.created
	mkdir -p $(@D)
	touch $@

$(CACHE)/vllm-%.0/.created: | $(VLLM)/.created
	$(UV) pip install --quiet --python $(VLLM) --no-deps --target $(@D) vllm==$*.0
	touch $@

$(UV):
	$(PYTHON) -m venv $(CACHE)/uv-$(UV_VERSION)
	$(@D)/python -m pip --disable-pip-version-check --quiet install uv==$(UV_VERSION)
