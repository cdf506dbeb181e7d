/* Trains the ResNet of resnet.yaml on Fashion-MNIST. It goes on from CHECKPOINT if that exists, and saves to it every
   few seconds. However often it is stopped, it ends with the same bits.
   Usage: train CHECKPOINT [STEPS_IN_ALL [STEPS_NOW]] */
#include "../fashion_mnist/dataset.h"
#include "opf_checkpoint.h"
#include "resnet.h"

enum { BATCH = 50, SAMPLES = 60000, STEPS_PER_EPOCH = SAMPLES / BATCH, SAVE_EVERY = 200, SIDE = 28 };

static float image[BATCH][PIXELS];
static int32_t label[BATCH];
static opf_tensor_info tensors[RESNET_TENSOR_COUNT];
static char message[OPF_MESSAGE_SIZE];

static void mirror(float *pixels) {
  for (float *row = pixels; row < pixels + PIXELS; row += SIDE) {
    for (int x = 0; x < SIDE / 2; x++) {
      const float left = row[x];
      row[x] = row[SIDE - 1 - x], row[SIDE - 1 - x] = left;
    }
  }
}

/* The batch and the rate follow from the step, which the checkpoint holds. */
static void fill_batch(const dataset *train, int64_t step) {
  static int order[SAMPLES];
  static int shuffled_for = -1;
  if (shuffled_for != step / STEPS_PER_EPOCH) {
    shuffled_for = (int)(step / STEPS_PER_EPOCH);
    shuffle(order, SAMPLES, shuffled_for);
  }
  for (int slot = 0; slot < BATCH; slot++) {
    label[slot] = read_sample(train, order[step % STEPS_PER_EPOCH * BATCH + slot], image[slot]);
    if (slot % 2) {
      mirror(image[slot]);
    }
  }
}

/* It warms up for a tenth of the steps, and then falls to zero. */
static float rate_at(int64_t step, int64_t steps) {
  const double progress = ((double)step + 0.5) / (double)steps;
  return (float)(3e-3 * fmin(progress / 0.1, (1 - progress) / 0.9));
}

static double accuracy(const resnet_args *a) {
  dataset test = read_dataset(DATASET_FOLDER, "t10k", 10000);
  int right = 0;
  for (int first = 0; first < test.count; first += BATCH) {
    for (int slot = 0; slot < BATCH; slot++) {
      label[slot] = read_sample(&test, first + slot, image[slot]);
    }
    must_succeed(resnet_forward(a));
    for (int slot = 0; slot < BATCH; slot++) {
      right += best_class(a->logits, slot) == label[slot];
    }
  }
  free_dataset(&test);
  return 100.0 * right / test.count;
}

static void train_until(resnet_args *a, int64_t last, int64_t steps, const char *checkpoint) {
  dataset train = read_dataset(DATASET_FOLDER, "train", SAMPLES);
  double total_loss = 0;
  for (int count = 1; a->step < last; count++) {
    const float rate = rate_at(a->step, steps);
    fill_batch(&train, a->step);
    a->lr = &rate;
    must_succeed(resnet_train_step(a));
    a->lr = NULL;
    total_loss += *a->loss;
    if (a->step % SAVE_EVERY == 0 || a->step == last) {
      if (opf_save(checkpoint, tensors, RESNET_TENSOR_COUNT, OPF_CHECKPOINT, message)) {
        stop("save", message);
      }
      printf("Step %ld of %ld: loss %.3f\n", (long)a->step, (long)steps, total_loss / count);
      fflush(stdout);
      total_loss = 0, count = 0;
    }
  }
  free_dataset(&train);
}

int main(int argc, char **argv) {
  const int64_t steps = argc > 2 ? strtol(argv[2], NULL, 10) : 8L * STEPS_PER_EPOCH;
  const int64_t steps_now = argc > 3 ? strtol(argv[3], NULL, 10) : steps;
  if (argc < 2 || steps <= 0 || steps_now <= 0) {
    stop("usage", "train CHECKPOINT [STEPS_IN_ALL [STEPS_NOW]]");
  }
  resnet_args a = {.image = image[0], .label = label};
  a.prepared = must_have(aligned_alloc(64, resnet_prepared_size()));
  a.workspace = must_have(aligned_alloc(64, resnet_workspace_size(&a)));
  a.optimizer = must_have(calloc(1, resnet_optimizer_size()));
  must_succeed(resnet_tensors(&a, tensors));
  const unsigned roles = OPF_MODEL | OPF_ROLE_OUTPUT;
  void *memory = must_have(aligned_alloc(64, opf_place(tensors, RESNET_TENSOR_COUNT, roles, NULL)));
  opf_place(tensors, RESNET_TENSOR_COUNT, roles, memory);

  must_succeed(resnet_init(&a));
  if (access(argv[1], F_OK) == 0 && opf_load(argv[1], tensors, RESNET_TENSOR_COUNT, OPF_CHECKPOINT, message)) {
    stop("load", message);
  }
  must_succeed(resnet_prepare(&a));
  train_until(&a, steps_now < steps - a.step ? a.step + steps_now : steps, steps, argv[1]);
  if (a.step >= steps) {
    printf("Test accuracy %.2f%%\n", accuracy(&a));
  }
  free(a.prepared), free(a.workspace), free(a.optimizer), free(memory);
  return 0;
}
