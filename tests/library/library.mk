LIBRARY_TESTS := $(patsubst tests/library/%_test.c,%,$(wildcard tests/library/*_test.c))
ADDRESS_FLAGS := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
THREAD_FLAGS := -O1 -g1 -fsanitize=thread

$(eval $(call library_build,out/tests/library/address,$(ADDRESS_FLAGS)))
$(eval $(call library_build,out/tests/library/thread,$(THREAD_FLAGS)))

.PHONY: test-library
test-library: $(LIBRARY_TESTS:%=test-library-%)

test-library-%: out/tests/library/%_test
	@$<

# $(1): the sanitizer's flags.
link_test = $(CC) $(C23) $(1) $(TEST_FLAGS) -Iout/lib/include -o $@ $(filter %.c %.o,$^) $(LIBRARY_LIBS) $(CHECK_LIBS)

out/tests/library/threads_test: tests/library/threads_test.c out/tests/library/thread/opforge.o $(LIBRARY_HEADERS)
	@$(call link_test,$(THREAD_FLAGS))

out/tests/library/%_test: tests/library/%_test.c out/tests/library/address/opforge.o $(LIBRARY_HEADERS) $(wildcard tests/library/*.h)
	@$(call link_test,$(ADDRESS_FLAGS))
