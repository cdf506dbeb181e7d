/* The documented error bounds, for `opforge check` and for the library's backend that compares two others. */
#ifndef OPF_HOST_TOLERANCE_H
#define OPF_HOST_TOLERANCE_H

#include "opf_host.h"
#include <float.h>
#include <math.h>
#include <stdbool.h>

/* How far any result within the documented bounds can lie from the expected one. */
typedef struct {
  double margin;
  bool is_scaled; /* by each element's magnitude, where that is more than 1 */
} opf_margin;

static const double opf_bounds[] = {[OPF_ELEMENTWISE] = 1e-6, [OPF_ONE_SUM] = 2e-5, [OPF_WHOLE_GRAPH] = 1e-4};

/* `largest` is the largest finite magnitude that is expected, and `terms` that of the terms that cancel, or 0. */
static inline opf_margin opf_margin_for(opf_bound bound, double largest, double terms) {
  if (bound == OPF_ELEMENTWISE) {
    return (opf_margin){opf_bounds[bound], true};
  }
  /* A result that cancels to zero is held to the magnitude of its terms, which the reference's own rounding shows. */
  const double allowed = largest < 1e-12 ? opf_bounds[OPF_ELEMENTWISE] * fmax(1, largest / DBL_EPSILON)
                                         : fmax(opf_bounds[bound] * largest, opf_bounds[OPF_ELEMENTWISE] * terms);
  return (opf_margin){allowed, false};
}

/* The error as a share of the margin, so that more than 1 fails. Only floats have any margin. */
static inline double opf_share_of_margin(double value, double expected, opf_margin allowed, bool is_float) {
  if (value == expected || (isnan(value) && isnan(expected))) {
    return 0;
  }
  const double share = fabs(value - expected) / (allowed.margin * (allowed.is_scaled ? fmax(1, fabs(expected)) : 1));
  return isnan(share) || !is_float ? INFINITY : share;
}

#endif
