/* Trains classifier.yaml on Fashion-MNIST, with each batch shared among MPI's ranks. To check the result, rank 0 then
   trains again alone, on the whole batches.
   Usage: mpiexec -n RANKS train [STEPS] */
#include "../fashion_mnist/dataset.h"
#include "classifier.h"
#include <mpi.h>

enum { SAMPLES = 60000, BATCH_PER_RANK = 32, GRADIENTS = CLASSIFIER_GRADIENTS_SIZE / sizeof(float) };

typedef struct {
  classifier_args a;
  opf_tensor_info tensors[CLASSIFIER_TENSOR_COUNT];
  void *memory;
} model;

/* The seed is the same, so every rank starts from the same params. */
static void start(model *m, int batch) {
  m->a = (classifier_args){.batch = batch};
  m->a.prepared = must_have(aligned_alloc(64, classifier_prepared_size()));
  m->a.workspace = must_have(aligned_alloc(64, classifier_workspace_size(&m->a)));
  m->a.optimizer = must_have(calloc(1, classifier_optimizer_size()));
  m->a.gradients = must_have(aligned_alloc(64, classifier_gradients_size()));
  must_succeed(classifier_tensors(&m->a, m->tensors));
  const unsigned roles = OPF_ROLE_INPUT | OPF_MODEL | OPF_ROLE_OUTPUT;
  m->memory = must_have(aligned_alloc(64, opf_place(m->tensors, CLASSIFIER_TENSOR_COUNT, roles, NULL)));
  opf_place(m->tensors, CLASSIFIER_TENSOR_COUNT, roles, m->memory);
  must_succeed(classifier_init(&m->a));
  must_succeed(classifier_prepare(&m->a));
}

static void finish(model *m) {
  free(m->a.prepared), free(m->a.workspace), free(m->a.optimizer), free(m->a.gradients), free(m->memory);
}

static void fill_batch(const classifier_args *a, const dataset *data, int rank, int ranks) {
  for (int64_t slot = 0; slot < a->batch; slot++) {
    const int sample = (int)(((a->step * ranks + rank) * a->batch + slot) % SAMPLES);
    ((int32_t *)a->label)[slot] = read_sample(data, sample, (float *)a->image + slot * PIXELS);
  }
}

static void step_together(classifier_args *a, int ranks) {
  float *gradients = a->gradients;
  must_succeed(classifier_train_gradients(a));
  MPI_Allreduce(MPI_IN_PLACE, gradients, GRADIENTS, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); /* NOLINT(*-int-to-ptr) */
  /* Each rank's loss is the mean over its own share. */
  for (size_t position = 0; position < GRADIENTS; position++) {
    gradients[position] /= (float)ranks;
  }
  must_succeed(classifier_train_update(a));
}

static void check_alone(const model *shared, const dataset *data, int ranks) {
  model alone;
  start(&alone, ranks * BATCH_PER_RANK);
  while (alone.a.step < shared->a.step) {
    fill_batch(&alone.a, data, 0, 1);
    must_succeed(classifier_train_step(&alone.a));
  }
  double worst = 0;
  for (size_t position = 0; position < CLASSIFIER_TENSOR_COUNT; position++) {
    const opf_tensor_info *param = &alone.tensors[position];
    if (param->role == OPF_ROLE_PARAM) {
      const size_t count = opf_info_bytes(param) / sizeof(float);
      worst = fmax(worst, must_agree(param->name, shared->tensors[position].data, param->data, count, 1e-4));
    }
  }
  printf("%d ranks, %ld steps: loss %.3f. The params are within %.1e of one rank's with batches of %ld.\n", ranks,
         (long)alone.a.step, *alone.a.loss, worst, (long)alone.a.batch);
  finish(&alone);
}

int main(int argc, char **argv) {
  int rank = 0;
  int ranks = 1;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const long steps = argc > 1 ? strtol(argv[1], NULL, 10) : 1000;
  if (steps <= 0) {
    stop("usage", "mpiexec -n RANKS train [STEPS]");
  }
  dataset data = read_dataset(DATASET_FOLDER, "train", SAMPLES);
  model shared;
  start(&shared, BATCH_PER_RANK);
  while (shared.a.step < steps) {
    fill_batch(&shared.a, &data, rank, ranks);
    step_together(&shared.a, ranks);
  }
  MPI_Finalize();
  if (rank == 0) {
    check_alone(&shared, &data, ranks);
  }
  finish(&shared);
  free_dataset(&data);
  return 0;
}
