PACKAGES += libdlpack-dev

LIBRARY := out/lib/libopforge.so
LIBRARY_GENERATED := out/lib/generated
LIBRARY_RULES := $(LIBRARY_GENERATED)/rules
MACHINE := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine)))
VECTOR_TARGETS ?= $(if $(filter x86_64,$(MACHINE)),avx512 avx2)$(if $(filter aarch64,$(MACHINE)),neon)
LIBRARY_TARGETS := $(VECTOR_TARGETS) c opencl
PIECES := 0 1 2 3

LIBRARY_INCLUDES := $(addprefix -Iruntime/library/,include core planner backends) -Iruntime/kernel -Iruntime/host -I$(LIBRARY_RULES)
LIBRARY_FLAGS = $(C23) $(WARNINGS) -Wno-missing-field-initializers -D_DEFAULT_SOURCE -fPIC -fvisibility=hidden -MMD -MP $(LIBRARY_INCLUDES)
LIBRARY_LIBS := -lopenblas -lpthreadpool -lOpenCL -lm -pthread
LIBRARY_SOURCES := $(wildcard runtime/library/*/*.c)
LIBRARY_HEADERS := $(addprefix out/lib/include/,opforge.h opf_library.h opf_status.h)

library: $(LIBRARY) out/lib/libopforge.a $(LIBRARY_HEADERS) out/lib/pkgconfig/opforge.pc out/lib/opforge.lua

# $(1): a folder; $(2): the arguments of a part of gen/library/main.lua; $(3): its files, without .c; $(4): more flags.
define generated_part
GENERATED_OBJECTS += $(3:%=$(1)/%.o)

$(1)/stamp: $$(GENERATOR) runtime/library/include/opf_library.h | check-compiler
	@mkdir -p $(1)
	$$(LUA) gen/library/main.lua $(1) "$$(LIBRARY_TARGETS)" $$(words $$(PIECES)) $(2)
	@touch $$@

$(sort $(3:%=$(1)/%.c) $(filter-out %/opforge.h,$(wildcard $(1)/*.[ch]))): $(1)/stamp ;

$(3:%=$(1)/%.o): %.o: %.c
	$$(CC) $$(CFLAGS) $(4) $$(LIBRARY_FLAGS) -c -o $$@ $$<
endef

$(foreach target,$(VECTOR_TARGETS),$(foreach piece,$(PIECES),\
  $(eval $(call generated_part,$(LIBRARY_GENERATED)/$(target)-$(piece),whole $(target) $(piece),whole))))
$(foreach target,$(LIBRARY_TARGETS),\
  $(eval $(call generated_part,$(LIBRARY_GENERATED)/$(target),kernels $(target),set $(PIECES:%=kernels_%))))
# The rules run once for each set of shapes, so their size matters more than their speed.
$(eval $(call generated_part,$(LIBRARY_RULES),rules,tables $(PIECES:%=rules_%) api,-O1))

$(addprefix $(LIBRARY_RULES)/,opforge.h opforge.lua): $(LIBRARY_RULES)/stamp ;

# $(1): a folder; $(2): flags for the part that is written by hand.
define library_build
$(1)/objects/%.o: runtime/library/%.c | $$(LIBRARY_RULES)/stamp
	@mkdir -p $$(@D)
	$$(CC) $(2) $$(LIBRARY_FLAGS) -c -o $$@ $$<

$(1)/opforge.o: $$(GENERATED_OBJECTS) $$(LIBRARY_SOURCES:runtime/library/%.c=$(1)/objects/%.o)
	$$(CC) -r -nostdlib -o $$@ $$^
	objcopy --localize-hidden $$@

-include $$(wildcard $(1)/objects/*/*.d)
endef

$(eval $(call library_build,out/lib,$(CFLAGS)))
-include $(wildcard $(LIBRARY_GENERATED)/*/*.d)

$(LIBRARY): out/lib/opforge.o
	$(CC) $(LDFLAGS) -shared -Wl,-soname,libopforge.so.0,-Bsymbolic,--no-undefined -o $@.0 $< $(LIBRARY_LIBS)
	ln -sf libopforge.so.0 $@

out/lib/libopforge.a: out/lib/opforge.o
	$(AR) rcsD $@ $<

out/lib/include/opforge.h: $(LIBRARY_RULES)/opforge.h
out/lib/include/opf_library.h: runtime/library/include/opf_library.h
out/lib/include/opf_status.h: runtime/kernel/opf_status.h
out/lib/opforge.lua: $(LIBRARY_RULES)/opforge.lua
$(LIBRARY_HEADERS) out/lib/opforge.lua:
	install -D -m 644 $< $@

out/lib/pkgconfig/opforge.pc: runtime/library/opforge.pc.in gen/support/version.lua
	@mkdir -p $(@D)
	sed 's/@VERSION@/$(VERSION)/; s/@LIBS@/$(LIBRARY_LIBS)/' $< > $@
