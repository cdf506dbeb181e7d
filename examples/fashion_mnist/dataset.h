/* Reads Fashion-MNIST, for the examples. */
#ifndef DATASET_H
#define DATASET_H

#include "../common.h"
#include <stdint.h>
#include <zlib.h>

#define DATASET_FOLDER "/usr/share/datasets/fashion-mnist"

enum { PIXELS = 28 * 28, CLASSES = 10 };

typedef struct {
  int count;
  unsigned char *images, *labels;
} dataset;

/* An IDX file has a header of 4 bytes and 4 more for each axis, and then the values. */
static inline unsigned char *read_idx(const char *folder, const char *part, const char *kind, int axes, int bytes) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s-%s-idx%d-ubyte.gz", folder, part, kind, axes);
  unsigned char *values = must_have(malloc((size_t)bytes));
  gzFile file = gzopen(path, "rb");
  if (!file || gzseek(file, 4 + 4 * axes, SEEK_SET) < 0 || gzread(file, values, (unsigned)bytes) != bytes) {
    stop(path, "cannot read it; `make setup` installs the data");
  }
  gzclose(file);
  return values;
}

static inline dataset read_dataset(const char *folder, const char *part, int count) {
  return (dataset){count, read_idx(folder, part, "images", 3, count * PIXELS),
                   read_idx(folder, part, "labels", 1, count)};
}

static inline void free_dataset(dataset *data) {
  free(data->images);
  free(data->labels);
}

/* Writes the pixels of a sample, with a mean of about 0, and gives its label. */
static inline int32_t read_sample(const dataset *data, int sample, float *pixels) {
  for (int pixel = 0; pixel < PIXELS; pixel++) {
    pixels[pixel] = (float)data->images[sample * PIXELS + pixel] / 128 - 0.57F;
  }
  return data->labels[sample];
}

/* The order depends on the epoch alone, so a run that is resumed finds it again. */
static inline void shuffle(int *order, int count, int epoch) {
  unsigned short random_state[3] = {1, 2, (unsigned short)epoch};
  for (int position = 0; position < count; position++) {
    const long other = nrand48(random_state) % (position + 1);
    order[position] = order[other];
    order[other] = position;
  }
}

static inline int best_class(const float *logits, int slot) {
  int best = 0;
  for (int other = 1; other < CLASSES; other++) {
    best = logits[slot * CLASSES + other] > logits[slot * CLASSES + best] ? other : best;
  }
  return best;
}

#endif
