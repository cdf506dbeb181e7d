/* The program behind `opforge bench`. Its arguments are the seconds to spend on each measurement and
   the run-time sizes. The second kernel is the first again, built to report the end of each step. */
#include "opf_status.h"
#include "sample.h"
#include "timing.h"
#include <stdio.h>
#include <stdlib.h>

extern const double opf_peak_operations;
int opf_peak(void *result);
void opf_step_done(int step);

static double *step_seconds;
static double last_mark;

void opf_step_done(int step) {
  const double now = opf_seconds();
  step_seconds[step] += now - last_mark;
  last_mark = now;
}

static void time_steps(opf_instance *instance, opf_entry entry, double budget) {
  const int step_count = instance->kernel->step_count;
  double *best = opf_instance_allocate(instance, (size_t)step_count * sizeof *best);
  const double deadline = opf_seconds() + budget;
  for (int run = 0; run < 3 || opf_seconds() < deadline; run++) {
    for (int step = 0; step < step_count; step++) {
      step_seconds[step] = 0;
    }
    last_mark = opf_seconds();
    opf_instance_call(instance, entry);
    for (int step = 0; step < step_count; step++) {
      best[step] = fmin(best[step], step_seconds[step]);
    }
  }
  for (int step = 0; step < step_count; step++) {
    if (best[step] > 0) {
      printf("step %d %.6g\n", step, best[step]);
    }
  }
}

static int measure(opf_instance *plain, opf_instance *timed, double budget) {
  opf_sample sample = {.seed = 1};
  bool is_finite = false;
  const int status = opf_sample_choose(&sample, plain, &is_finite);
  if (status != 0) {
    printf("%s\n", opf_status_text(status));
    return 1;
  }
  opf_sample_run(&sample, timed);
  for (opf_entry entry = OPF_FORWARD; entry <= OPF_TRAIN_STEP; entry++) {
    if (plain->kernel->entries[entry]) {
      printf("entry %d %.6g\n", entry - OPF_FORWARD, opf_time(plain->kernel->entries[entry], plain->args, budget));
      time_steps(timed, entry, budget / 2);
    }
  }
  float sink[16] = {0};
  printf("peak 0 %.6g\n", opf_peak_operations / opf_time(opf_peak, sink, 0.1));
  return 0;
}

int main(int argc, char **argv) {
  if (argc != 2 + opf_kernels[0]->size_count) {
    return 2;
  }
  int64_t *sizes = opf_parse_sizes(opf_kernels[0], argv + 2);
  opf_instance *plain = opf_instance_new(opf_kernels[0], sizes, OPF_GUARD_START);
  opf_instance *timed = opf_instance_new(opf_kernels[1], sizes, OPF_GUARD_START);
  step_seconds = opf_instance_allocate(timed, (size_t)timed->kernel->step_count * sizeof *step_seconds);
  timed->buffers.step_done = opf_step_done;
  const int status = measure(plain, timed, strtod(argv[1], NULL));
  opf_instance_free(plain);
  opf_instance_free(timed);
  free(sizes);
  return status;
}
