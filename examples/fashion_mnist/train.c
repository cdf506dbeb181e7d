/* Trains the network of cnn.yaml on Fashion-MNIST, using nothing of opforge but the generated header.
   Usage: train [FOLDER [EPOCHS]] */
#include "cnn.h"
#include "dataset.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { BATCH = 32, BAR_WIDTH = 30 };

static struct {
  float w1[16 * 1 * 3 * 3], b1[16], w2[32 * 16 * 3 * 3], b2[32], w3[1568 * CLASSES], b3[CLASSES];
} params;

static float image[BATCH * PIXELS], logits[BATCH * CLASSES], loss;
static int32_t label[BATCH];

static void put_in_batch(const dataset *data, int sample, int slot) {
  label[slot] = read_sample(data, sample, &image[(size_t)slot * PIXELS]);
}

static double test_accuracy(cnn_args *a, const dataset *test) {
  int right = 0;
  for (int first = 0; first < test->count; first += BATCH) {
    a->batch = test->count - first < BATCH ? test->count - first : BATCH;
    for (int slot = 0; slot < a->batch; slot++) {
      put_in_batch(test, first + slot, slot);
    }
    must_succeed(cnn_forward(a));
    for (int slot = 0; slot < a->batch; slot++) {
      right += best_class(logits, slot) == label[slot];
    }
  }
  return 100.0 * right / test->count;
}

static void show_progress(int epoch, int epochs, double share, double mean_loss) {
  printf("%sepoch %d/%d [", isatty(STDOUT_FILENO) ? "\r" : "", epoch + 1, epochs);
  for (int cell = 0; cell < BAR_WIDTH; cell++) {
    putchar(cell < share * BAR_WIDTH ? '#' : '-');
  }
  printf("] %3.0f%%  loss %.3f", 100 * share, mean_loss);
  fflush(stdout);
}

static void train_epoch(cnn_args *a, const dataset *train, int epoch, int epochs) {
  const int steps = train->count / BATCH;
  int *order = must_have(calloc((size_t)train->count, sizeof *order));
  shuffle(order, train->count, epoch);
  double total_loss = 0;
  a->batch = BATCH;
  for (int step = 1; step <= steps; step++) {
    for (int slot = 0; slot < BATCH; slot++) {
      put_in_batch(train, order[(step - 1) * BATCH + slot], slot);
    }
    const float rate = 3e-3F * (1 - (float)a->step / (float)(steps * epochs));
    a->lr = &rate;
    must_succeed(cnn_train_step(a));
    a->lr = NULL;
    total_loss += loss;
    if (step == steps || (step % 25 == 0 && isatty(STDOUT_FILENO))) {
      show_progress(epoch, epochs, (double)step / steps, total_loss / step);
    }
  }
  free(order);
}

int main(int argc, char **argv) {
  const char *folder = argc > 1 ? argv[1] : DATASET_FOLDER;
  const int epochs = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 3;
  const time_t start = time(NULL);
  dataset train = read_dataset(folder, "train", 60000);
  dataset test = read_dataset(folder, "t10k", 10000);

  cnn_args a = {.batch = BATCH,
                .image = image,
                .label = label,
                .w1 = params.w1,
                .b1 = params.b1,
                .w2 = params.w2,
                .b2 = params.b2,
                .w3 = params.w3,
                .b3 = params.b3,
                .logits = logits,
                .loss = &loss};
  a.prepared = must_have(aligned_alloc(64, cnn_prepared_size()));
  a.workspace = must_have(aligned_alloc(64, cnn_workspace_size(&a)));
  a.optimizer = must_have(calloc(1, cnn_optimizer_size()));
  must_succeed(cnn_init(&a));
  must_succeed(cnn_prepare(&a));

  double accuracy = 0;
  for (int epoch = 0; epoch < epochs; epoch++) {
    train_epoch(&a, &train, epoch, epochs);
    accuracy = test_accuracy(&a, &test);
    printf("  test accuracy %.2f%%\n", accuracy);
  }
  printf("Test accuracy %.2f%% after %.0f s.\n", accuracy, difftime(time(NULL), start));

  must_succeed(cnn_release(&a));
  free(a.prepared);
  free(a.workspace);
  free(a.optimizer);
  free_dataset(&train);
  free_dataset(&test);
  return 0;
}
