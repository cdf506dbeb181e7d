TRAINING_TESTS := $(foreach build,native list opencl checkpoint,out/tests/training/$(build)/test)
TESTS += test-training
LINT_HEADERS += out/tests/training/native/test
LINT_INCLUDES += out/tests/training/native
HALVES_TARGET = $*

.PHONY: test-training test-training-large
test-training: $(TRAINING_TESTS) out/tests/training/resume/firmware.elf
	@for program in $(TRAINING_TESTS); do $$program || exit; done
	@qemu-system-arm -M mps2-an386 -display none -semihosting -kernel $(lastword $^)

test-training-large: out/tests/training/large-$(TARGET)/test
	@$<

out/tests/training/large-$(TARGET)/test: HALVES = -O1 -DLARGE $(if $(filter opencl,$(TARGET)),-lOpenCL -pthread)
out/tests/training/large-$(TARGET)/test: HALVES_TARGET = $(TARGET)
out/tests/training/native/test: HALVES = -O0 -fsanitize=address
out/tests/training/list/test: HALVES = -O0
out/tests/training/list/test: HALVES_TARGET = neon,c
out/tests/training/opencl/test: HALVES = -O0 -lOpenCL -pthread

out/tests/training/%/test: tests/training/halves_test.c $(wildcard tests/training/*.yaml) $(GENERATOR) | $(OPFORGE)
	@for spec in halves $(if $(filter large-%,$*),large); do \
	  $(OPFORGE) gen tests/training/$$spec.yaml --target $(HALVES_TARGET) -o $(@D) >/dev/null || exit; done
	@cat $(@D)/*.c | $(CC) $(C23) $(TEST_FLAGS) -I$(@D) -o $@ $< -xc - $(HALVES) $(CHECK_LIBS)

out/tests/training/checkpoint/test: tests/training/checkpoint_test.c $(wildcard runtime/kernel/*)
	@mkdir -p $(@D)
	@$(CC) $(C23) $(SANITIZE) $(TEST_FLAGS) -o $@ $< $(CHECK_LIBS) -lz

out/tests/training/resume/firmware.elf: tests/training/resume.c tests/training/halves.yaml $(GENERATOR) | $(OPFORGE)
	@$(OPFORGE) gen tests/training/halves.yaml --kernel mixed --target c -o $(@D)
	@for compiler in 'gcc -xc -std=c11' 'gcc -xc -std=c23' 'clang -xc -std=c11' 'g++ -xc++' 'clang++ -xc++'; do \
	  $$compiler $(WARNINGS) -pedantic -fsyntax-only -include $(@D)/mixed.h -include $(@D)/opf_checkpoint.h /dev/null || exit; done
	@arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16 -O1 -std=c11 $(WARNINGS) -I$(@D) --specs=rdimon.specs \
	  -T examples/microcontroller/board.ld -o $@ examples/microcontroller/start.c $< $(@D)/*.c -lm
