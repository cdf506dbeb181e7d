GRAPHS ?= 16
SHARDS := 0 1 2 3 4 5
SANITIZE := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
CHECK_LIBS = $(shell pkg-config --libs check) -lm
HOST_SOURCES := runtime/host/instance.c runtime/host/sample.c runtime/host/verify.c
TEST_FLAGS := $(WARNINGS) -D_DEFAULT_SOURCE -Iruntime/host -Iruntime/kernel -Itests -Itests/suite
BUSTED = $(LUA) $(shell command -v busted) --output=plainTerminal

.PHONY: test test-quick test-generator test-command test-interface test-winograd test-models suite-onnx suite-onnx-library

test:
	@$(IN_PARALLEL) --output-sync=target test-command test-library suite-open suite-native suite-portable \
	  suite-sanitized suite-library suite-onnx-library suite-onnx $(if $(MODELS),test-models) suite-opencl suite-neon suite-avx512 \
	  $(TESTS) test-winograd test-generator test-interface

test-quick:
	@$(IN_PARALLEL) --output-sync=target test-generator test-interface

test-generator: $(OPFORGE)
	@$(BUSTED) tests/generator

test-command: command
	@$(BUSTED) tests/command

CONTRACTS := $(foreach name,interface modes threads device,out/tests/$(name)/test)

test-interface: $(CONTRACTS)
	@for program in $^; do $$program || exit; done

test-winograd: out/tests/winograd/test
	@$<

out/tests/threads/test: SANITIZE := -O1 -g1 -fsanitize=thread -pthread

out/tests/device/test: SANITIZE := -O1 -g1
out/tests/device/test: CHECK_LIBS += -lOpenCL -pthread
out/tests/device/test: TARGET := opencl

$(CONTRACTS) out/tests/winograd/test: out/tests/%/test: tests/%_test.c tests/%.yaml $(GENERATOR) | $(OPFORGE)
	@$(OPFORGE) gen tests/$*.yaml --target $(TARGET) -o $(@D) >/dev/null
	@$(CC) $(C23) $(SANITIZE) $(TEST_FLAGS) -I$(@D) -o $@ $< $(@D)/*.c $(CHECK_LIBS)

# The sizes that streaming and language models usually leave open.
MODEL_SIZES ?= sequence=576 sr=16000 sequence_length=64

test-models: command
	@$(PYTHON) bench/models.py $(MODELS) $(MODEL_SIZES:%=--size %) --seed $(SEED) --target $(TARGET)
	@$(foreach model,$(wildcard $(MODELS:%=%/mnist8.onnx)),$(MAKE) -s fine-tune MODEL=$(model))

ONNX_CASES ?= $(addprefix /usr/share/libonnx-testdata/data/,node simple pytorch-converted pytorch-operator)

suite-onnx: $(SHARDS:%=run-onnx-%)
	@echo "Of ONNX's cases, $$(cat out/tests/onnx/*/rejections | wc -l) are rejected and" \
	  "$$(cat out/tests/onnx/*/uncompared | wc -l) run without being compared."

run-onnx-%: command
	@rm -rf out/tests/onnx/$* && mkdir -p out/tests/onnx/$*
	@$(LUA) tests/onnx/generate.lua out/tests/onnx/$* $* $(words $(SHARDS)) native $(ONNX_CASES)
	@$(CC) -O0 $(TEST_FLAGS) -Iout/tests/onnx/$* -o out/tests/onnx/$*/suite out/tests/onnx/$*/suite.c tests/onnx/main.c \
	  runtime/host/instance.c $(CHECK_LIBS)
	@out/tests/onnx/$*/suite out/tests/onnx/$*

SUITE_SOURCES := tests/suite/cases.c $(HOST_SOURCES)
# One case in $(1) runs. The seed picks them, and WHOLE=1 takes all.
one_in = $(words $(SHARDS))/$(if $(WHOLE),1,$(1))

# $(1): a name; $(2): compiler and flags; $(3): what follows the shard on the command line of
# tests/suite/generate.lua; $(4): the main program and libraries; $(5): a command that runs it.
define kernel_suite
out/tests/$(1)-$(SEED)/host.o: $$(wildcard runtime/host/*.[ch] runtime/host/calls/* tests/suite/*.[ch])
	@mkdir -p $$(@D)
	@$(2) $$(TEST_FLAGS) -O2 -r -o $$@ $$(SUITE_SOURCES) $$(filter %.c,$(4))

run-$(1)-%: out/tests/$(1)-$(SEED)/host.o
	@rm -rf $$(<D)/$$* && mkdir $$(<D)/$$*
	@$$(LUA) tests/suite/generate.lua $$(<D)/$$* $$* $(3)
	@$(2) $$(TEST_FLAGS) -o $$(<D)/$$*/suite $$(<D)/$$*/suite.c $$< $$(filter-out %.c,$(4))
	@$(5) $$(<D)/$$*/suite

.PHONY: suite-$(1)
suite-$(1): $$(SHARDS:%=run-$(1)-%)
endef

WITH_CHECK = tests/suite/main.c $(CHECK_LIBS)
AVX512_EMULATION := $(if $(shell grep -s -m1 avx512vl /proc/cpuinfo),,-O0 -Wno-psabi -include runtime/host/avx512_emulation.h)

$(eval $(call kernel_suite,native,$(CC) -O2 -march=native,6 native $(SEED) fixed $(GRAPHS),$(WITH_CHECK)))
$(eval $(call kernel_suite,open,$(CC) -O0,$(call one_in,5) native $(SEED)4 any 4,$(WITH_CHECK)))
$(eval $(call kernel_suite,sanitized,$(CC) $(SANITIZE),$(call one_in,20) native $(SEED)1 mixed 4,$(WITH_CHECK)))
$(eval $(call kernel_suite,portable,clang -O1 -std=c11 -pedantic,$(call one_in,6) c $(SEED)2 mixed 4,$(WITH_CHECK)))
$(eval $(call kernel_suite,avx512,$(CC) -O1 -march=native $(AVX512_EMULATION),$(call one_in,20) avx512 $(SEED)5 mixed 4,$(WITH_CHECK)))
$(eval $(call kernel_suite,neon,aarch64-linux-gnu-gcc -O1,$(call one_in,20) neon $(SEED)6 mixed 4,tests/suite/foreign_main.c -lm,\
  qemu-aarch64 -L /usr/aarch64-linux-gnu))
$(eval $(call kernel_suite,opencl,$(CC) -O0,$(call one_in,20) opencl $(SEED)3 mixed 4,$(WITH_CHECK) -lOpenCL -pthread))
$(eval $(call kernel_suite,ops,$(CC) -O1 -march=native,1 native $(SEED) mixed 0 $(OPS),$(WITH_CHECK)))

# Runs the cases whose names match a Lua pattern in OPS.
.PHONY: test-ops
test-ops: run-ops-0

# The library's first backend gets every op, and each gets a share of the cases with run-time sizes. OpenCL compiles
# as it goes, so its share is one shard.
BACKENDS ?= cpu c reference opencl
LINK_LIBRARY := -Lout/lib -lopforge -Xlinker -rpath=out/lib
on_backends = printf '%s\n' $(1) | xargs -I NAME env OPFORGE_BACKEND=NAME
library_suite = $(call kernel_suite,$(1),$(CC) -O0 $(CALLS_FLAGS),$(2),$(WITH_CHECK) $(CALLS_SOURCES) $(LINK_LIBRARY),\
  $(call on_backends,$(3)) OPFORGE_CALLS=$$(<D)/$$*/calls)
$(eval $(call library_suite,library,6 library $(SEED)7 fixed $(GRAPHS),$(firstword $(BACKENDS))))
$(eval $(call library_suite,library_open,$(call one_in,24) library $(SEED)8 mixed $(GRAPHS),\
  $$(filter-out $$(if $$(filter-out 0,$$*),opencl),$(BACKENDS))))

suite-library: suite-library_open

$(SHARDS:%=run-library-%) $(SHARDS:%=run-library_open-%): command $(LIBRARY)

suite-onnx-library: $(SHARDS:%=run-onnx_library-%)

out/tests/onnx_library/suite: tests/onnx/main.c $(CALLS_OBJECTS) $(HOST_OBJECTS)/instance.o | $(LIBRARY)
	@mkdir -p $(@D)
	@$(CC) $(TEST_FLAGS) -o $@ $^ $(LINK_LIBRARY) $(CHECK_LIBS)

run-onnx_library-%: out/tests/onnx_library/suite command $(LIBRARY)
	@rm -rf $(<D)/$* && mkdir $(<D)/$*
	@$(LUA) tests/onnx/generate.lua $(<D)/$* $* $(words $(SHARDS)) library $(ONNX_CASES)
	@$(call on_backends,$(firstword $(BACKENDS))) OPFORGE_CALLS=$(<D)/$*/calls $< $(<D)/$*
