# The programs of docs/training.md. `example` is in jobs.mk.
PACKAGES += mpich libmpich-dev
TESTS += test-resnet test-mpi
LINT_HEADERS += $(foreach name,resnet mpi,out/examples/$(name)/generated)
LINT_INCLUDES += out/examples/resnet out/examples/mpi $(shell pkg-config --silence-errors --variable=includedir mpich)
CHECKPOINT ?= out/examples/resnet/resnet.safetensors
RANKS ?= 2

.PHONY: resnet resnet-in-torch mpi test-resnet test-mpi

$(eval $(call example,resnet,train.c,train,-Xlinker --no-as-needed -lz))
$(eval $(call example,mpi,train.c,train,-Xlinker --no-as-needed -lz))
out/examples/resnet/train out/examples/mpi/train: examples/fashion_mnist/dataset.h
out/examples/mpi/train: private override CC := mpicc -cc=$(CC)

resnet: out/examples/resnet/train
	@$< "$(CHECKPOINT)"

resnet-in-torch: out/examples/resnet/train
	@$(PYTHON) examples/resnet/in_torch.py "$(CHECKPOINT)" $(<D)/from_torch.safetensors
	@$< $(<D)/from_torch.safetensors

mpi: out/examples/mpi/train
	@mpiexec -n $(RANKS) $<

# Guessing gets 10%.
test-resnet: out/examples/resnet/train
	@rm -rf $(<D)/test && mkdir $(<D)/test
	@$< $(<D)/test/whole 40 | grep '^Test accuracy [6-9][0-9]\.'
	@for steps in 3 37; do $< $(<D)/test/pieces 40 $$steps >/dev/null || exit; done
	@cmp $(<D)/test/whole $(<D)/test/pieces
	@printf damage | dd of=$(<D)/test/pieces bs=1 seek=20000 conv=notrunc status=none
	@! $< $(<D)/test/pieces 50 2> $(<D)/test/refusal && grep "the tensor 'widen' is damaged" $(<D)/test/refusal

test-mpi: out/examples/mpi/train
	@mpiexec -n 2 $< 50
