TESTS += test-manual

.PHONY: test-manual
test-manual: command library
	@$(BUSTED) tests/manual
