/* A training step with most kinds of call in it, which stops at the first failure. */
#ifndef WORKLOAD_H
#define WORKLOAD_H

#include "opforge.h"

enum { IMAGES, FILTERS, VELOCITY, FEATURES, KEPT, MASK, FLAT, SCORES, GRAD_FLAT, GRAD_FEATURES, GRAD_FILTERS, TENSORS };

typedef struct {
  opf_context *context;
  opf_tensor at[TENSORS];
} workload;

static inline int start_workload(workload *w, int64_t side) {
  opf_random_uniform_options options = opf_random_uniform_defaults();
  options.shape = OPF_INTS(4, 3, side, side);
  int status = opf_random_uniform(w->context, &options, &w->at[IMAGES]);
  options.shape = OPF_INTS(8, 3, 3, 3);
  status = status ? status : opf_random_uniform(w->context, &options, &w->at[FILTERS]);
  return status ? status : opf_random_uniform(w->context, &options, &w->at[VELOCITY]);
}

static inline int step_workload(workload *w, int64_t step) {
  opf_context *c = w->context;
  opf_tensor *at = w->at;
  const opf_reshape_options flat = {.shape = OPF_INTS(4, -1)};
  const opf_sgd_options sgd = {.lr = 0.125 / (double)step, .momentum = 0.5};
  opf_dropout_options dropout = opf_dropout_defaults();
  dropout.training_mode = true;
  int status = opf_conv(c, &at[IMAGES], &at[FILTERS], NULL, NULL, &at[FEATURES]);
  status = status ? status : opf_dropout(c, &at[FEATURES], &dropout, &at[KEPT], &at[MASK]);
  status = status ? status : opf_reshape(c, &at[KEPT], &flat, &at[FLAT]);
  status = status ? status : opf_softmax(c, &at[FLAT], NULL, &at[SCORES]);
  status = status ? status : opf_softmax_backward(c, &at[FLAT], NULL, &at[SCORES], &at[FLAT], &at[GRAD_FLAT]);
  status = status ? status : opf_reshape_backward(c, &at[KEPT], &flat, NULL, &at[GRAD_FLAT], &at[GRAD_FEATURES]);
  status = status ? status
                  : opf_conv_backward(c, &at[IMAGES], &at[FILTERS], NULL, NULL, NULL, &at[GRAD_FEATURES], NULL,
                                      &at[GRAD_FILTERS], NULL);
  return status ? status : opf_sgd(c, &at[FILTERS], &at[GRAD_FILTERS], step, &at[VELOCITY], &sgd);
}

static inline int run_workload(workload *w, int64_t side, int64_t steps) {
  int status = start_workload(w, side);
  for (int64_t step = 1; step <= steps && status == OPF_OK; step++) {
    status = step_workload(w, step);
  }
  return status ? status : opf_copy_back(w->context, &w->at[FILTERS]);
}

#endif
