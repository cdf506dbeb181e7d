# The command and its modules in C. This file stands alone, so that CMake can build them without the rest.
CFLAGS ?= -O2
ONNX_SCHEMA ?= /usr/include/onnx/onnx.proto

OPFORGE := out/bin/opforge
SYSTEM_MODULE := out/lib/system/system_module.so
ONNX_BUILD := out/lib/onnx
ONNX_MODULE := $(ONNX_BUILD)/onnx_module.so
MODULES := $(SYSTEM_MODULE) $(ONNX_MODULE)
system_includes = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(1)))
ONNX_FLAGS = -isystem $(ONNX_BUILD) $(call system_includes,lua5.4 libprotobuf-c)
# The project's own C. Generated code, runtime/kernel and the host programs are C11.
C23 := -std=gnu23
BUILD_MODULE = $(CC) $(C23) $(CFLAGS) $(WARNINGS) -D_DEFAULT_SOURCE -shared -fPIC -o $@ $(filter %.c,$^)

.PHONY: command check-compiler
.DELETE_ON_ERROR:

command: $(OPFORGE) $(MODULES)

check-compiler:
	@test "$$(echo '__clang__ __GNUC__' | $(CC) -E -P - | sed 's/__clang__ //')" -ge 16 2>/dev/null || { \
	  echo "Building opforge needs GCC 16 or later, but CC is $$($(CC) --version | head -n 1)." \
	    "Install GCC 16, and put it first on PATH or run make with CC=gcc-16." >&2; exit 1; }

$(MODULES): | check-compiler

$(OPFORGE): | $(MODULES)
	@mkdir -p $(@D)
	ln -sf ../../gen/opforge.lua $@

$(SYSTEM_MODULE): runtime/host/system_module.c
	@mkdir -p $(@D)
	$(BUILD_MODULE) $(call system_includes,lua5.4)

# The lite runtime that the schema asks for would leave out the names of fields.
$(ONNX_BUILD)/onnx.pb-c.c: $(ONNX_SCHEMA)
	@mkdir -p $(@D)
	grep -v LITE_RUNTIME $< > $(@D)/onnx.proto
	protoc-c -I$(@D) --c_out=$(@D) onnx.proto

$(ONNX_MODULE): runtime/host/onnx_module.c $(ONNX_BUILD)/onnx.pb-c.c
	$(BUILD_MODULE) -Iruntime/kernel $(ONNX_FLAGS) $(shell pkg-config --libs libprotobuf-c) -lm
