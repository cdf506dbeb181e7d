/* Fine-tunes the last two layers of an ONNX model, as tuned.yaml says, for one pass over Fashion-MNIST. */
#include "../fashion_mnist/dataset.h"
#include "tuned.h"

enum { BATCH = 25, LEAST_ACCURACY = 75 };

static float filters[16 * 8 * 5 * 5], filter_bias[16], w[256 * CLASSES], b[CLASSES];
static float image[BATCH * PIXELS], logits[BATCH * CLASSES], loss;
static int32_t label[BATCH];

/* Gives the share of the images that were classed right, in percent. */
static double run(tuned_args *a, const dataset *data, int is_training) {
  int right = 0;
  for (int first = 0; first < data->count; first += BATCH) {
    for (int pixel = 0; pixel < BATCH * PIXELS; pixel++) {
      image[pixel] = (float)data->images[first * PIXELS + pixel] / 255;
    }
    for (int slot = 0; slot < BATCH; slot++) {
      label[slot] = data->labels[first + slot];
    }
    must_succeed(is_training ? tuned_train_step(a) : tuned_forward(a));
    for (int slot = 0; slot < BATCH; slot++) {
      right += best_class(logits, slot) == label[slot];
    }
  }
  return 100.0 * right / data->count;
}

int main(void) {
  const dataset train = read_dataset(DATASET_FOLDER, "train", 60000);
  const dataset test = read_dataset(DATASET_FOLDER, "t10k", 10000);
  tuned_args a = {.batch = BATCH,
                  .image = image,
                  .label = label,
                  .filters = filters,
                  .filter_bias = filter_bias,
                  .w = w,
                  .b = b,
                  .logits = logits,
                  .loss = &loss};
  a.prepared = must_have(aligned_alloc(64, tuned_prepared_size()));
  a.workspace = must_have(aligned_alloc(64, tuned_workspace_size(&a)));
  a.optimizer = must_have(calloc(1, tuned_optimizer_size()));
  must_succeed(tuned_init(&a)); /* starts the params from the model */
  must_succeed(tuned_prepare(&a));

  printf("Before: %.1f%% right.\n", run(&a, &test, 0));
  run(&a, &train, 1);
  const double accuracy = run(&a, &test, 0);
  printf("After: %.1f%% right.\n", accuracy);

  free(a.prepared);
  free(a.workspace);
  free(a.optimizer);
  free(train.images);
  free(train.labels);
  free(test.images);
  free(test.labels);
  return accuracy < LEAST_ACCURACY;
}
