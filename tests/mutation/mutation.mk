# How many mutants of each kind the seed draws, and the kinds.
MUTANTS ?= 30
KINDS ?= formula derivative tail

.PHONY: mutation

mutation: $(KINDS:%=mutation-%)

mutation-%: command test-table out/tests/native-$(SEED)/host.o
	@CC='$(CC)' FLAGS='$(TEST_FLAGS)' LIBRARIES='$(CHECK_LIBS)' DIGESTS="$(TABLE_DIGESTS)" ONNX_CASES='$(ONNX_CASES)' \
	  $(LUA) tests/mutation/study.lua out/tests/mutation/$* $(abspath $(lastword $^)) $* $(SEED) $(MUTANTS)
