/* Timing that holds up on a busy machine: the fastest of many batches. */
#ifndef OPF_HOST_TIMING_H
#define OPF_HOST_TIMING_H

#include <math.h>
#include <time.h>

static inline double opf_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* The seconds that one call takes, measured for about `budget` seconds. */
static inline double opf_time(int (*action)(void *), void *argument, double budget) {
  const double shortest_batch = 5e-4;
  const double deadline = opf_seconds() + budget;
  double best = INFINITY;
  long calls = 1;
  for (int batches = 0; batches < 3 || opf_seconds() < deadline;) {
    const double start = opf_seconds();
    for (long call = 0; call < calls; call++) {
      action(argument);
    }
    const double elapsed = opf_seconds() - start;
    if (elapsed < shortest_batch) {
      calls *= 2;
    } else {
      best = fmin(best, elapsed / (double)calls);
      batches++;
    }
  }
  return best;
}

#endif
