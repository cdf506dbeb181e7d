/* What the examples share. */
#ifndef COMMON_H
#define COMMON_H

#include "opf_status.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static inline void stop(const char *what, const char *why) {
  fprintf(stderr, "%s: %s\n", what, why);
  exit(1);
}

static inline void *must_have(void *memory) {
  if (!memory) {
    stop("memory", "there is none left");
  }
  return memory;
}

static inline void must_succeed(int status) {
  if (status != OPF_OK) {
    stop("kernel", opf_status_text(status));
  }
}

static inline double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Fills the values with random ones from -reach to reach, and gives them back. */
static inline float *draw(float *values, size_t count, double reach) {
  for (size_t position = 0; position < count; position++) {
    values[position] = (float)(reach * (2 * drand48() - 1));
  }
  return values;
}

#define DRAW(array, reach) draw(array, sizeof(array) / sizeof(float), reach)

/* Stops unless the values agree, within a share of the largest. Gives the share by which they differ. */
static inline double must_agree(const char *what, const float *got, const float *wanted, size_t count, double share) {
  double largest = 0;
  double worst = 0;
  for (size_t position = 0; position < count; position++) {
    const double error = fabsf(got[position] - wanted[position]);
    largest = fmax(largest, fabsf(wanted[position]));
    worst = isnan(error) ? INFINITY : fmax(worst, error);
  }
  if (worst >= share * largest) {
    stop(what, "the values differ");
  }
  return worst / largest;
}

#endif
