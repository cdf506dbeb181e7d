LINT_PACKAGES := lua-check clang-tidy-22 clang-format-22 libclang-rt-22-dev
# These come from conda-forge, so `make setup-lint` needs micromamba.
LINT_TOOLS ?= out/lint
LINT_PATH := PATH=$(abspath $(LINT_TOOLS))/bin:$$PATH
LUA_FILES := $(shell find gen templates tests bench examples .ci -name '*.lua')
C_FILES := $(shell find runtime tests bench examples -name '*.[ch]' -not -path 'tests/golden/*/*')
TIDY_FLAGS = -D_DEFAULT_SOURCE -Iruntime/kernel -Iruntime/host $(filter-out -I$(LIBRARY_RULES),$(LIBRARY_INCLUDES)) -Itests -Ibench $(ONNX_FLAGS) \
  $(addprefix -isystem ,out/lint-headers out/fine_tune $(LIBRARY_RULES) $(LINT_INCLUDES))

.PHONY: setup-lint lint format lint-lua lint-types lint-c lint-python lint-docs

setup-lint: setup $(PEERS)/conda/include/dnnl.h
	@$(call install_packages,$(LINT_PACKAGES))
	test -x $(LINT_TOOLS)/bin/stylua || \
	  micromamba create -y -q -p $(abspath $(LINT_TOOLS)) -c conda-forge lua-language-server stylua=2 ruff

lint:
	@$(IN_PARALLEL) --output-sync=target lint-c lint-types lint-lua lint-python lint-docs

lint-lua:
	@luacheck --quiet $(LUA_FILES)
	@$(LINT_PATH) $(LUA) .ci/format.lua --check $(LUA_FILES)

lint-docs:
	@mkdir -p out/docs && $(LUA) gen/cli/manual.lua out/docs
	@for page in out/docs/*; do cmp $$page docs/$${page##*/} || { echo "Run make docs."; exit 1; }; done

lint-types:
	$(LINT_PATH) lua-language-server --check=. --checklevel=Warning --check_format=pretty --logpath=out/lint-types

lint-python:
	$(LINT_PATH) ruff check --no-cache bench examples
	$(LINT_PATH) ruff format --no-cache --check bench examples

# The example of fine-tuning needs a model for its header, so it is checked once `make fine-tune` has run.
lint-c: command $(LIBRARY_RULES)/stamp $(LINT_HEADERS)
	@clang-format-22 --dry-run --Werror $(C_FILES)
	for spec in examples/fashion_mnist/*.yaml tests/*.yaml bench/accuracy.yaml examples/microcontroller/model.yaml; do \
	  $(OPFORGE) gen $$spec --target $$(case $$spec in */device.yaml) echo opencl;; *) echo c;; esac) -o out/lint-headers; done
	@printf '%s\n' $(filter-out $(if $(wildcard out/fine_tune/tuned.h),,examples/fine_tune/%),$(filter %.c,$(C_FILES))) \
	  runtime/kernel/opf_device_call.h | \
	  xargs -P$(JOBS) -I FILE clang-tidy-22 --quiet FILE -- -xc $(C23) $(TIDY_FLAGS) -DINPUT_COUNT=1 -DOUTPUT_COUNT=1 $(PEER_FLAGS)

format:
	@$(LINT_PATH) $(LUA) .ci/format.lua --write $(LUA_FILES)
	$(LINT_PATH) ruff format --no-cache bench examples
	@clang-format-22 -i $(C_FILES)
