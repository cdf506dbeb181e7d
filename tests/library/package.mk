# What a program that is built against the library sees of it.
TESTS += test-library-package
FUZZ_TRIES ?= 20000
PACKAGE_TEST := out/tests/library/package
package_flags = $$(PKG_CONFIG_PATH=out/lib/pkgconfig pkg-config $(1) opforge)

.PHONY: test-library-package fuzz-library fuzz-library-opencl

test-library-package: library
	@mkdir -p $(PACKAGE_TEST)
	@nm -DP --defined-only $(LIBRARY) | cut -d' ' -f1 | sort > $(PACKAGE_TEST)/shared.txt
	@nm -gP --defined-only out/lib/libopforge.a | sed '/:$$/d' | cut -d' ' -f1 | sort > $(PACKAGE_TEST)/static.txt
	@sed -nE 's/^OPF_API [^(]*\<(opf_\w+)\(.*/\1/p' $(LIBRARY_HEADERS) | sort > $(PACKAGE_TEST)/declared.txt
	@cd $(PACKAGE_TEST) && diff declared.txt shared.txt && diff declared.txt static.txt
	@$(CC) -std=c11 -pedantic $(WARNINGS) -o $(PACKAGE_TEST)/shared tests/library/consumer.c $(call package_flags,--cflags --libs)
	@$(CXX) -xc++ -std=c++11 -pedantic $(WARNINGS) -o $(PACKAGE_TEST)/cxx tests/library/consumer.c $(call package_flags,--cflags --libs)
	@$(CC) -o $(PACKAGE_TEST)/static tests/library/consumer.c \
	  $$(echo $(call package_flags,--static --cflags --libs) | sed 's/-lopforge/-l:libopforge.a/')
	@$(PACKAGE_TEST)/static && export LD_LIBRARY_PATH=out/lib && $(PACKAGE_TEST)/shared && $(PACKAGE_TEST)/cxx

fuzz-library: out/tests/library/fuzz_test
	CK_TIMEOUT_MULTIPLIER=100 $< $(SEED) $(FUZZ_TRIES)

fuzz-library-opencl: out/tests/library/fuzz_test
	CK_TIMEOUT_MULTIPLIER=100 $< $(SEED) 200 opencl
