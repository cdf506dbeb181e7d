FUZZ_SECONDS ?= 60
FUZZED := spec model npy
NODES ?= 100
TESTS += test-fuzz

.PHONY: fuzz test-fuzz scaling

# $(1): the seconds, and perhaps the most cases, for each kind of input.
fuzz_each = rm -rf out/tests/$@ && mkdir -p out/tests/$@ && \
  for kind in $(FUZZED); do $(LUA) tests/input/fuzz.lua out/tests/$@ $$kind $(SEED) $(1) || exit; done

fuzz: command
	@$(call fuzz_each,$(FUZZ_SECONDS))

test-fuzz: command
	@$(call fuzz_each,$(FUZZ_SECONDS) 150)

scaling: command
	@mkdir -p out/tests/scaling && $(LUA) tests/input/scaling.lua out/tests/scaling $(NODES) $(FORMS)
