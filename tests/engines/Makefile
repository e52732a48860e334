# Tests against real inference engines. From the repository's root:
#
#	make -f tests/engines/Makefile [test-ENGINE]
#
# Each engine has a directory here, with its pinned requirements.txt and a rules.mk that defines
# test-ENGINE. Environments take gigabytes, so they are cached outside the clone.

PYTHON ?= python3
UV_VERSION := 0.13.15

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/mooncake_go
UV := $(CACHE)/uv-$(UV_VERSION)/bin/uv
WHEEL_DIR := .tools/engine-wheel
RULES := $(wildcard tests/engines/*/rules.mk)

# Trust the certificates that the rest of the host trusts.
export UV_SYSTEM_CERTS ?= 1
# Without cached bytecode, every process that imports an engine spends half a minute compiling it.
unexport PYTHONDONTWRITEBYTECODE

# $(call environment,ENGINE) is a directory whose name changes with whatever goes into it.
environment = $(CACHE)/$(1)-$(shell { $(PYTHON) -V; cat tests/engines/$(1)/requirements*.txt; } \
	| sha256sum | cut -c1-12)

# $(call create-environment,ENGINE[,UV_FLAGS]) is the recipe of $(call environment,ENGINE)/.created.
define create-environment
$(UV) venv --quiet --clear --python $(PYTHON) $(@D)
$(UV) pip install --quiet --python $(@D) $(2) --requirements tests/engines/$(1)/requirements.txt
touch $@
endef

# $(call run-tests,ENGINE) is the recipe of test-ENGINE, which needs engine-wheel and .created.
define run-tests
$(UV) pip install --quiet --python $(call environment,$(1)) --reinstall --no-deps $(WHEEL_DIR)/*.whl
ENGINE_UNDER_TEST=$(1) $(call environment,$(1))/bin/python -m pytest tests/engines/$(1) $(PYTEST_FLAGS)
endef

.PHONY: test-engines engine-wheel
.NOTPARALLEL:

test-engines: $(RULES:tests/engines/%/rules.mk=test-%)

# setuptools would ship whatever an earlier build left in build/.
engine-wheel: | $(UV)
	rm -rf build $(WHEEL_DIR)
	$(UV) build --quiet --wheel --python $(PYTHON) --out-dir $(WHEEL_DIR)

$(UV):
	$(PYTHON) -m venv $(CACHE)/uv-$(UV_VERSION)
	$(@D)/python -m pip --disable-pip-version-check --quiet install uv==$(UV_VERSION)

include $(RULES)
