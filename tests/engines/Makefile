# Tests against real inference engines. From the repository's root:
#
#	make -f tests/engines/Makefile TARGET
#
#	test-engines                                    all three and test-tensors; the default
#	test-vllm, test-sglang, test-lmcache            one engine; PYTEST_FLAGS go to pytest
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

# Clones share the environments, so the package is lent to them from this clone's .venv.
PACKAGE := $(abspath .tools/engine-path)
# A test's time may include downloading a model and starting servers.
pytest = PYTHONPATH=$(PACKAGE) ENGINE_UNDER_TEST=$(1) $(2) -m pytest --timeout=900 \
	tests/engines/$(1) $(PYTEST_FLAGS)

# Trust the certificates that the rest of the host trusts.
export UV_SYSTEM_CERTS ?= 1
# Without cached bytecode, every process that imports an engine spends half a minute compiling it.
unexport PYTHONDONTWRITEBYTECODE

MEASUREMENTS := measure-vllm measure-sglang measure-lmcache

.PHONY: test-engines test-vllm test-sglang test-lmcache test-tensors $(MEASUREMENTS) package

test-engines: test-vllm test-sglang test-lmcache test-tensors

# `make test` has no torch, and skips this.
test-tensors: package $(SGLANG)/.created
	PYTHONPATH=$(PACKAGE) $(SGLANG)/bin/python -m pytest tests/test_bench.py::test_tensors

test-vllm: package $(VLLM)/.created
	$(call pytest,vllm,$(VLLM)/bin/python)

test-sglang: package $(SGLANG)/.created
	$(call pytest,sglang,$(SGLANG)/bin/python)

test-lmcache: package $(SGLANG)/.created
	$(call pytest,lmcache,.venv/bin/mooncake-go run -- $(SGLANG)/bin/python)

$(MEASUREMENTS): override PYTEST_FLAGS += -q -s -o python_files='measure_*.py'
$(MEASUREMENTS): measure-%: test-%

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

$(UV):
	$(PYTHON) -m venv $(CACHE)/uv-$(UV_VERSION)
	$(@D)/python -m pip --disable-pip-version-check --quiet install uv==$(UV_VERSION)
