# LMCache shares SGLang's environment, most of which is torch.
LMCACHE_ENVIRONMENT := $(call environment,sglang)

.PHONY: test-lmcache

test-lmcache: engine-wheel $(LMCACHE_ENVIRONMENT)/.created
	$(UV) pip install --quiet --python $(LMCACHE_ENVIRONMENT) --reinstall --no-deps $(WHEEL_DIR)/*.whl
	ENGINE_UNDER_TEST=lmcache $(LMCACHE_ENVIRONMENT)/bin/mooncake-go run -- \
		$(LMCACHE_ENVIRONMENT)/bin/python -m pytest tests/engines/lmcache $(PYTEST_FLAGS)
