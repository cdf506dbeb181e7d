# make -C examples/microcontroller MODEL=/path/to/model.onnx INPUTS=784 OUTPUTS=10
# `make setup` installs the compiler and QEMU.
MODEL ?= model.yaml
INPUTS ?= 64
OUTPUTS ?= 4
OPFORGE ?= ../../out/bin/opforge
OUT ?= ../../out/microcontroller
CORE := -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16

.PHONY: run
run:
	@$(OPFORGE) gen "$(MODEL)" $(if $(filter %.onnx,$(MODEL)),--name model) --target c --no-pack $(OPTIONS) -o "$(OUT)"
	@arm-none-eabi-gcc $(CORE) -O2 -std=c11 -Wall -Wextra -DINPUT_COUNT=$(INPUTS) -DOUTPUT_COUNT=$(OUTPUTS) -I"$(OUT)" \
	  --specs=rdimon.specs -T board.ld -o "$(OUT)/firmware.elf" start.c main.c "$(OUT)"/*.c -lm
	@arm-none-eabi-size "$(OUT)/firmware.elf" >&2
	@qemu-system-arm -M mps2-an386 -display none -semihosting -kernel "$(OUT)/firmware.elf"
