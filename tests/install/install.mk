PACKAGES += meson ninja-build locales
TESTS += test-install
LINT_HEADERS += out/lint-consumer/layer.h
LINT_INCLUDES += out/lint-consumer

.PHONY: test-install

test-install: command
	@$(BUSTED) tests/install

out/lint-consumer/layer.h: examples/consumer/layer.yaml $(GENERATOR) | $(OPFORGE)
	$(OPFORGE) gen $< --target c -o $(@D)
