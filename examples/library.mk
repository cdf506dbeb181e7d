# The programs of docs/graph.md.
PACKAGES += luajit python3-numpy
TESTS += test-graph-cnn test-luajit-cnn test-from-numpy
# Debian's NumPy is for Debian's Python.
NUMPY_PYTHON ?= /usr/bin/python3
LUAJIT = LUA_PATH='out/lib/?.lua;examples/library/?.lua;;' luajit
WITH_LIBRARY = -Iout/lib/include -Lout/lib -Wl,-rpath,'$$ORIGIN/$(1)' -lopforge

.PHONY: graph-cnn luajit-cnn from-numpy test-graph-cnn test-luajit-cnn test-from-numpy

out/examples/library/cnn: examples/library/cnn.c examples/library/cnn.h examples/fashion_mnist/dataset.h library
	@mkdir -p $(@D)
	@$(CC) $(C23) $(CFLAGS) $(WARNINGS) -o $@ $< $(call WITH_LIBRARY,../../lib) -lz -lm

graph-cnn: out/examples/library/cnn
	@$<

luajit-cnn: library
	@$(LUAJIT) examples/library/train.lua

from-numpy: library
	@$(NUMPY_PYTHON) examples/library/from_numpy.py out/lib/libopforge.so

# Guessing gets 10%.
test-graph-cnn: out/examples/library/cnn | command
	@$< 100 $(<D)/cnn.yaml | grep '^Test accuracy [7-9][0-9]\.'
	@$(OPFORGE) explain $(<D)/cnn.yaml | grep '^backward: '

test-luajit-cnn: library
	@$(LUAJIT) examples/library/train.lua 100 | grep '^Test accuracy [7-9][0-9]\.'

test-from-numpy: from-numpy
