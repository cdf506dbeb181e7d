# Kernels in a project's own Makefile, for GNU Make 4.2 or later. docs/build.md has an example.
#
#   $(call opforge_add_kernels,NAME,SPEC,OPTIONS)
#
# defines NAME_OBJECTS, NAME_SOURCES, NAME_HEADERS, NAME_CPPFLAGS and NAME_LDLIBS. A spec decides the names of its files,
# so each depfile is included as a makefile: Make brings it up to date first, and then starts again with those names.
ifndef opforge_here
opforge_here := $(dir $(lastword $(MAKEFILE_LIST)))
opforge_goal := $(.DEFAULT_GOAL)
opforge_checkout := $(if $(wildcard $(opforge_here)../place.sh),$(opforge_here)../../..)

OPFORGE ?= $(if $(opforge_checkout),$(opforge_checkout)/out,$(opforge_here)..)/bin/opforge
OPFORGE_BUILD ?= build/opforge

ifdef opforge_checkout
opforge_generator := $(opforge_checkout)/ops.yaml $(shell find $(addprefix $(opforge_checkout)/,gen templates runtime) -type f)

# The command runs on this machine, whatever the project is compiled for.
$(opforge_checkout)/out/bin/opforge: $(opforge_generator)
	@env -i PATH="$$PATH" make -s -C $(opforge_checkout) -f runtime/host/command.mk $(OPFORGE_MAKE_ARGUMENTS)
endif

.PHONY: opforge-force
.DEFAULT_GOAL := $(opforge_goal)

opforge_machine = $(firstword $(subst -, ,$(shell $(CC) $(CFLAGS) -dumpmachine)))
opforge_target = $(if $(filter $(shell uname -m),$(1)),native,$(if $(filter aarch64,$(1)),neon,c))
opforge_differ = $(subst $(1),,$(2))$(subst $(2),,$(1))

# $(1): the name; $(2): its folder. The spec and options are in $(1)_SPEC and $(1)_OPTIONS.
define opforge_rules
opforge_goal := $$(.DEFAULT_GOAL)
$(1)_COMMAND := $$(strip $$(OPFORGE) gen $$($(1)_SPEC) -o $(2) --replace --depfile $(2)/gen.d \
  $$(if $$(filter --target%,$$($(1)_OPTIONS)),,--target $$(call opforge_target,$$(opforge_machine))) $$($(1)_OPTIONS))
$(1)_FILES := $$(addprefix $(2)/,$$(filter %.c %.h %.weights,$$(file <$(2)/.opforge-files)))
$(1)_SOURCES := $$(filter %.c,$$($(1)_FILES))
$(1)_HEADERS := $$(filter %.h,$$($(1)_FILES))
$(1)_OBJECTS := $$($(1)_SOURCES:.c=.o)
$(1)_CPPFLAGS := -I$(2)
$(1)_LDLIBS := $$(strip $$(if $$(filter opencl --target=opencl,$$($(1)_OPTIONS)),-lOpenCL -pthread) \
  $$(if $$(filter --blas,$$($(1)_OPTIONS)),-lopenblas) $$(if $$(filter --pthreadpool,$$($(1)_OPTIONS)),-lpthreadpool -pthread) -lm)

$$($(1)_OBJECTS): %.o: %.c $$($(1)_HEADERS)
	$$(CC) -O2 -I$(2) $$(CPPFLAGS) $$(CFLAGS) -fno-fast-math $$(if $$(filter opf_weights_%,$$(<F)),-fno-lto) -c -o $$@ $$<

$(1)_IS_STALE := $$(strip $$(filter-out $$(wildcard $$($(1)_FILES)),$$($(1)_FILES)) \
  $$(call opforge_differ,$$($(1)_COMMAND),$$(strip $$(file <$(2)/command))))

# Once is enough: a spec with a date in the future would start Make again for ever.
ifeq ($$(and $$(MAKE_RESTARTS),$$(wildcard $(2)/gen.d)),)
$(2)/gen.d: $$($(1)_SPEC) $$(if $$(findstring /,$$(OPFORGE)),$$(OPFORGE)) $$(opforge_generator) $$(if $$($(1)_IS_STALE),opforge-force)
	$$($(1)_COMMAND)
	@printf '%s\n' '$$(subst ','\'',$$($(1)_COMMAND))' >$(2)/command
endif

ifneq ($$(filter-out %clean,$$(or $$(MAKECMDGOALS),all)),)
include $(2)/gen.d
endif
.DEFAULT_GOAL := $$(opforge_goal)
endef

opforge_add_kernels = $(foreach opforge_name,$(strip $(1)),$(eval $(opforge_name)_SPEC := $$(strip $$(2))) \
  $(eval $(opforge_name)_OPTIONS := $$(3)) $(eval $(call opforge_rules,$(opforge_name),$(OPFORGE_BUILD)/$(opforge_name))))
endif
