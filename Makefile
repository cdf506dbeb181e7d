# README.md lists the targets.
LUA ?= lua5.4
SEED ?= 1
TARGET ?= native
JOBS ?= $(shell nproc)

VERSION := $(shell sed -n 's/^return "\(.*\)"/\1/p' gen/support/version.lua)
WARNINGS := -Wall -Wextra -Werror
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# Goals run in the order given, as in `make setup demo`; each spreads its own work over the cores.
IN_PARALLEL = $(MAKE) --no-print-directory -j$(JOBS)

LUA_PACKAGES := lua5.4 lua-argparse lua-dkjson lua-filesystem lua-lpeg lua-penlight lua-yaml
COMMAND_PACKAGES := $(LUA_PACKAGES) gcc libc6-dev pkg-config liblua5.4-dev libprotobuf-c-dev protobuf-c-compiler libonnx-dev
PACKAGES := $(COMMAND_PACKAGES) g++ clang libclang-rt-dev lua-busted check libopenblas-dev zlib1g-dev \
  dataset-fashion-mnist ocl-icd-opencl-dev pocl-opencl-icd libonnx-testdata \
  libpthreadpool-dev oclgrind libsimde-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user gcc-arm-none-eabi \
  libnewlib-arm-none-eabi qemu-system-arm

.PHONY: all library setup setup-command demo fine-tune docs clean
.SECONDARY:

all:
	@$(IN_PARALLEL) command library

include runtime/host/command.mk

GENERATOR := ops.yaml $(shell find gen templates runtime/kernel -type f) $(SYSTEM_MODULE)

# $(1): Debian packages. Nothing runs if they are all there.
install_packages = test "$$(dpkg-query -W -f '$${db:Status-Status}\n' $(1) 2>&1 | sort -u)" = installed || \
  { $(SUDO) apt-get update && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $(1); }

setup:
	@$(call install_packages,$(PACKAGES))

setup-command:
	@$(call install_packages,$(COMMAND_PACKAGES))

demo: out/demo/$(TARGET)/train
	$<

out/demo/%/train: examples/fashion_mnist/train.c $(wildcard examples/fashion_mnist/*) $(GENERATOR) | $(OPFORGE)
	$(OPFORGE) gen examples/fashion_mnist/cnn.yaml --target $* -o $(@D)
	$(CC) $(C23) $(CFLAGS) -march=native -Wall -Wextra -I$(@D) -o $@ $< $(@D)/*.c -lz -lm $(if $(filter opencl,$*),-lOpenCL -pthread)

# MODEL is the file mnist-8.onnx of the ONNX Model Zoo.
fine-tune: command
	@mkdir -p out/fine_tune
	cp -f "$(MODEL)" out/fine_tune/mnist8.onnx && cp examples/fine_tune/tuned.yaml out/fine_tune
	$(OPFORGE) gen out/fine_tune/tuned.yaml -o out/fine_tune
	$(CC) $(C23) $(CFLAGS) -march=native -Wall -Wextra -Iout/fine_tune -o out/fine_tune/fine_tune examples/fine_tune/fine_tune.c \
	  out/fine_tune/*.c -lz -lm
	out/fine_tune/fine_tune

docs:
	$(LUA) gen/cli/manual.lua docs

clean:
	find out -mindepth 1 -maxdepth 1 ! -name README.md -exec rm -rf {} +

# Each of these may add to PACKAGES, and to TESTS, which `make test` runs.
include $(wildcard runtime/library/*.mk runtime/install/*.mk examples/*.mk tests/*/*.mk)
include tests/tests.mk bench/bench.mk .ci/lint.mk
