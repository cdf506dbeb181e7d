TESTS += test-binding test-saved-graph

.PHONY: test-binding test-saved-graph

test-binding: library
	@$(LUAJIT) $(shell command -v busted) --output=plainTerminal tests/library/binding_spec.lua

test-saved-graph: library command
	@$(BUSTED) tests/library/saved_graph_spec.lua
