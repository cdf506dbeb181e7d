/* Seeded random arguments that a kernel accepts. */
#ifndef OPF_HOST_SAMPLE_H
#define OPF_HOST_SAMPLE_H

#include "instance.h"

/* Says how to make every value, so that instances of different precision can get the same ones. */
typedef struct {
  uint64_t seed;
  int64_t period; /* if not 0, each tensor's values repeat after so many */
  int float_domain;
  int integer_domain;
  int nudged_field; /* OPF_ALL_FIELDS, or the one that `nudge` applies to */
  uint64_t nudge_seed;
  double nudge; /* moves each float by this much times opf_sample_direction */
} opf_sample;

enum { OPF_ALL_FIELDS = -1, OPF_TRAINING_STEPS = 2 };

double opf_sample_direction(const opf_sample *sample, const opf_instance *instance, int field, int64_t position);

/* Writes what the caller gives, and makes the rest NaN. */
void opf_sample_fill(const opf_sample *sample, opf_instance *instance);

/* Fills the tensors, starts the optimizer afresh and calls `prepare`. */
int opf_sample_load(const opf_sample *sample, opf_instance *instance);

/* Loads the sample, and runs `forward` and any `backward`. */
int opf_sample_run(const opf_sample *sample, opf_instance *instance);

/* Loads the sample, and takes OPF_TRAINING_STEPS steps. */
int opf_sample_train(const opf_sample *sample, opf_instance *instance);

/* Picks the widest ranges of values that the kernel accepts and, if there are any, on which all its
   results are finite. It returns the status of the last try. */
int opf_sample_choose(opf_sample *sample, opf_instance *instance, bool *is_finite);

#endif
