/* Holds a kernel against its float64 reference, and the reference's gradients against finite
   differences. */
#ifndef OPF_HOST_VERIFY_H
#define OPF_HOST_VERIFY_H

#include "sample.h"
#include "tolerance.h"
#include <stdbool.h>

typedef struct {
  bool passed;
  bool refuses_all; /* like its reference, it gave an error status for every input that was tried */
  double worst;     /* the largest error, as a share of its bound */
  char message[512];
} opf_verdict;

opf_verdict opf_check(const opf_kernel *kernel, const opf_kernel *reference, const int64_t *sizes, uint64_t seed);

typedef struct {
  opf_verdict verdict;
  opf_sample sample;
  bool is_steady; /* rounding errors are too small to move the results past their bounds */
  bool trains;    /* training agrees with the reference too */
} opf_choice;

/* Looks for a sample on which the kernel agrees with its reference, away from kinks and ties. `margins` gets
   one for each field after `backward`, and then one for each after training. A margin says how far
   any result within the documented bounds can lie from the kernel's own. */
opf_choice opf_choose_steady(const opf_kernel *kernel, const opf_kernel *reference, const int64_t *sizes, uint64_t seed,
                             int64_t period, opf_margin *margins);

#endif
