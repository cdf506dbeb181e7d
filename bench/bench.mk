# `make setup-bench` puts the peers in PEERS. OPS is a pattern for names of ops, and WORK one for modules of bench/work.
PEERS ?= out/peers
PYTHON ?= $(if $(wildcard $(PEERS)/bin/python),$(PEERS)/bin/python,python3)
PEER_LIBRARIES = $(abspath $(PEERS))/conda
PEER_FLAGS = -isystem $(PEER_LIBRARIES)/include $(shell pkg-config --cflags openblas)
# The first two pin OpenBLAS to older kernels, which would flatter us.
AT_ITS_BEST := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE OMP_NUM_THREADS=1 MALLOC_MMAP_MAX_=0 \
  MALLOC_TRIM_THRESHOLD_=4000000000

.PHONY: setup-bench bench bench-gpu bench-ops crosscheck accuracy

# Enough for bench/models.py.
$(PEERS)/bin/python:
	@$(call install_packages,python3-venv)
	python3 -m venv $(PEERS) && $@ -m pip install -q numpy onnxruntime

$(PEERS)/conda/include/dnnl.h:
	@$(call install_packages,libxsmm-dev libclblast-dev)
	micromamba create -y -q -p $(PEER_LIBRARIES) -c conda-forge onednn

# OpenVINO goes without its telemetry.
setup-bench: setup $(PEERS)/bin/python $(PEERS)/conda/include/dnnl.h
	$(PEERS)/bin/python -m pip install -q torch torchvision onnx onnxscript ncnn pnnx matplotlib
	$(PEERS)/bin/python -m pip install -q --no-deps openvino

# oneDNN needs a newer libstdc++ than the one that PyTorch would load first.
bench: command library out/bench/peers.so out/bench/clblast.so
	@$(AT_ITS_BEST) LD_PRELOAD=$(PEER_LIBRARIES)/lib/libstdc++.so.6 $(PYTHON) bench/goals.py \
	  $(MODELS) $(MODEL_SIZES:%=--size %) --seed $(SEED) --work '$(WORK)'

# PYTHON needs a PyTorch that was built for CUDA, and none of the other peers.
bench-gpu: $(OPFORGE)
	@$(PYTHON) bench/goals.py --seed $(SEED) --work gpu

bench-ops: $(OPFORGE) library
	@$(AT_ITS_BEST) $(PYTHON) bench/ops.py --seed $(SEED) --ops '$(OPS)'

out/bench/peers.so: bench/peers.c
	@test -f $(PEER_LIBRARIES)/include/dnnl.h || { echo "The peers are missing: run make setup-bench."; exit 1; }
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(WARNINGS) -shared -fPIC -Iruntime/kernel $(PEER_FLAGS) -o $@ $< -lxsmm $(shell pkg-config --libs openblas) \
	  -lpthreadpool -L$(PEER_LIBRARIES)/lib -Wl,-rpath,$(PEER_LIBRARIES)/lib -ldnnl -lm

out/bench/clblast.so: bench/clblast.c runtime/kernel/opf_device.h
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(WARNINGS) -shared -fPIC -Iruntime/kernel -o $@ $< -lclblast -lOpenCL

STRIDE ?= 1

crosscheck: $(OPFORGE)
	$(PYTHON) bench/crosscheck.py --seed $(SEED) --target $(TARGET) --ops '$(OPS)'

ONE_ARGUMENT := sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp expm1 log log1p erf sqrt rsqrt round \
  sigmoid softplus elu
FUNCTIONS ?= $(ONE_ARGUMENT) pow fmod
call_of = $(1)($(if $(filter $(1),$(ONE_ARGUMENT)),x,x$(COMMA) other))
COMMA := ,

accuracy:
	@$(IN_PARALLEL) --keep-going $(FUNCTIONS:%=sweep-%)

sweep-%: out/bench/accuracy-$(TARGET)/%/sweep
	@$< $(STRIDE)

out/bench/accuracy-$(TARGET)/%/sweep: bench/accuracy.c bench/accuracy.yaml $(GENERATOR) | $(OPFORGE)
	@mkdir -p $(@D) && sed 's/= exp(x)/= $(call call_of,$*)/' bench/accuracy.yaml > $(@D)/spec.yaml
	@$(OPFORGE) gen $(@D)/spec.yaml --target $(TARGET) -o $(@D) >/dev/null
	@$(CC) $(CFLAGS) $(WARNINGS) -I$(@D) '-DCALL=$(call call_of,$*)' '-DNAME="$(call call_of,$*)"' -o $@ $< $(@D)/*.c -lm
