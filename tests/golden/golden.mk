# Each spec is named after the target that it is recorded for.
GOLDEN_TARGETS := $(basename $(notdir $(wildcard tests/golden/*.yaml)))
TESTS += test-golden test-golden-command test-table
TABLE_DIGESTS := CFLAGS='-O0 -ffp-contract=off' $(LUA) tests/golden/table.lua

.PHONY: test-golden test-golden-command test-table record-golden record-table

test-golden: command
	@for recorded in $(GOLDEN_TARGETS); do for target in c native; do \
	  $(OPFORGE) golden check tests/golden/$$recorded.yaml tests/golden/$$recorded --target $$target --same-source || \
	  { echo "If the change is meant, run make record-golden."; exit 1; }; done; done

test-golden-command: command
	@$(BUSTED) tests/golden

test-table: command
	@$(TABLE_DIGESTS) check || { echo "If bench/crosscheck.py agrees with the change, run make record-table."; exit 1; }

record-table: command
	@$(TABLE_DIGESTS) record

record-golden: command
	@for recorded in $(GOLDEN_TARGETS); do \
	  $(OPFORGE) golden record tests/golden/$$recorded.yaml -o tests/golden/$$recorded --target $$recorded || exit; done
