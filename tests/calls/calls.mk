TESTS += test-library-target

.PHONY: test-library-target

test-library-target: command library-host
	@$(BUSTED) tests/calls
