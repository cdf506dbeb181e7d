# The programs of docs/examples.md. Each checks its own results.
TESTS += test-audio test-policy test-gpt test-torch-op
LINT_HEADERS += $(foreach name,audio gpt policy torch_op,out/examples/$(name)/generated)
LINT_INCLUDES += $(addprefix out/examples/,audio gpt policy torch_op)
STEPS ?= 2000

.PHONY: audio gpt policy torch-op test-audio test-policy test-gpt test-torch-op

# $(1): a folder of examples/; $(2): its C file; $(3): what is built from it; $(4): more flags.
define example
out/examples/$(1)/generated: $(wildcard examples/$(1)/*.yaml) $$(GENERATOR) | command
	@$$(OPFORGE) gen $$< -o $$(@D) >/dev/null && touch $$@

out/examples/$(1)/$(3): examples/$(1)/$(2) examples/common.h out/examples/$(1)/generated
	@$$(CC) $$(C23) $$(CFLAGS) -march=native $$(WARNINGS) -I$$(@D) -o $$@ $$< $$(@D)/*.c -lm $(4)
endef

$(eval $(call example,audio,stream.c,stream))
$(eval $(call example,gpt,write.c,write))
$(eval $(call example,policy,linearise.c,linearise))
$(eval $(call example,torch_op,binding.c,libsnake.so,-shared -fPIC))

audio: out/examples/audio/stream
	@$<

policy: out/examples/policy/linearise
	@$<

gpt: out/examples/gpt/write
	@$< "$(TEXT)" $(STEPS)

torch-op: out/examples/torch_op/libsnake.so
	@$(PYTHON) examples/torch_op/snake.py

test-audio: audio
	@$(OPFORGE) check examples/audio/effects.yaml

test-policy: policy

# Guessing among all the bytes has a loss of 5.5.
test-gpt: out/examples/gpt/write
	@$< README.md 20 > $(<D)/log && grep -a '^Step 20: loss [23]\.' $(<D)/log

test-torch-op: out/examples/torch_op/libsnake.so
	@$(OPFORGE) check examples/torch_op/snake.yaml
