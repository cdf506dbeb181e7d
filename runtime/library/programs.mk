# The programs behind `--target library`. They find the library in a checkout and once they are installed.
CALLS_SOURCES := $(wildcard runtime/host/calls/*.c)
CALLS_FLAGS = $(WARNINGS) -D_DEFAULT_SOURCE -Iruntime/host -Iruntime/kernel -Iruntime/library/include
HOST_OBJECTS := out/lib/host-objects
CALLS_OBJECTS := $(CALLS_SOURCES:runtime/host/%.c=$(HOST_OBJECTS)/%.o)
HOST_PARTS := $(CALLS_OBJECTS) $(addprefix $(HOST_OBJECTS)/,instance.o sample.o verify.o) $(LIBRARY)
LINK_HOST = mkdir -p $(@D) && $(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) -Lout/lib -lopforge -lm \
  -Wl,-rpath,'$$ORIGIN/..:$$ORIGIN/../../../..'

.PHONY: library-host
library: library-host
library-host: $(addprefix out/lib/host/,run check record $(addprefix bench-,$(VECTOR_TARGETS) c))

$(HOST_OBJECTS)/%.o: runtime/host/%.c $(wildcard runtime/host/*.h runtime/host/calls/*.h runtime/library/include/*.h runtime/kernel/*.h)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(CALLS_FLAGS) -c -o $@ $<

$(HOST_OBJECTS)/peak-%/peak.o: $(GENERATOR)
	@mkdir -p $(@D)
	$(LUA) gen/library/replay/peak.lua $(@D) $*
	$(CC) $(CFLAGS) -O2 $(WARNINGS) -c -o $@ $(@D)/peak.c

$(addprefix out/lib/host/,run check record): out/lib/host/%: $(HOST_OBJECTS)/%_main.o $(HOST_PARTS)
	$(LINK_HOST)

out/lib/host/bench-%: $(HOST_OBJECTS)/bench_main.o $(HOST_OBJECTS)/peak-%/peak.o $(HOST_PARTS)
	$(LINK_HOST)
