# SGLang compiles its page hash on first use, which needs g++ and OpenSSL's headers (libssl-dev).

.PHONY: test-sglang

test-sglang: engine-wheel $(call environment,sglang)/.created
	$(call run-tests,sglang)

$(call environment,sglang)/.created: | $(UV)
	$(call create-environment,sglang,--no-deps)
