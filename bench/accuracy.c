/* The worst error of one function in ulp, against the C library in float64. The argument is a stride through
   the bit patterns of float32: 1 tries them all. A second operand is drawn for each. */
#include "opf_kernel.h"
#include "subject.h"
#include <float.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef CALL
#define CALL exp(x)
#define NAME "exp(x)"
#endif

enum { BLOCK = 4099, LIMIT_IN_ULP = 4 };

#define sigmoid(x) (1 / (1 + exp(-(x))))
#define softplus(x) (fmax(x, 0) + log1p(exp(-fabs(x))))
#define elu(x) ((x) > 0 ? (x) : expm1(x))
#define rsqrt(x) (1 / sqrt(x))
#define round(x) rint(x)

static double exactly(double x, double other) {
  (void)other;
  return CALL;
}

static double error_in_ulp(float got, double exact) {
  if (isnan(exact) || isnan(got)) {
    return isnan(exact) && isnan(got) ? 0 : INFINITY;
  }
  const double magnitude = fabs(exact);
  const float held = magnitude < FLT_MIN ? FLT_MIN : (float)(magnitude < FLT_MAX ? magnitude : FLT_MAX);
  const double binade = opf_from_bits(opf_bits(held) & 0x7f800000);
  const double ulp = (binade > magnitude && binade > FLT_MIN ? binade / 2 : binade) * FLT_EPSILON;
  const double rounded = isinf(got) ? copysign(0x1p128, got) : got;
  return isinf(got) && got == (float)exact ? 0 : fabs(rounded - exact) / ulp;
}

/* Exponents that spread powers over the whole range, and whole ones for negative bases. */
static float second_operand(float x, int64_t position) {
  const float exponent = (float)(110 * opf_uniform(1, 0, position) / logf(fabsf(x)));
  return x < 0 ? roundf(exponent) : exponent;
}

int main(int argc, char **argv) {
  const int64_t stride = argc > 1 ? strtoll(argv[1], NULL, 10) : 1;
  const int has_two = strstr(NAME, "other") != NULL;
  static float x[BLOCK];
  static float other[BLOCK];
  static float got[BLOCK];
  const subject_args args = {.n = BLOCK, .x = x, .other = other, .y = got};
  double worst = 0;
  float worst_at = 0;
  int status = stride < 1;
  for (int64_t first = 0; first <= UINT32_MAX && !status; first += stride * BLOCK) {
    for (int i = 0; i < BLOCK; i++) {
      x[i] = opf_from_bits((int32_t)(uint32_t)(first + i * stride));
      other[i] = has_two ? second_operand(x[i], first + i) : 0;
    }
    status = subject_forward(&args);
    for (int i = 0; i < BLOCK; i++) {
      const double error = error_in_ulp(got[i], exactly(x[i], other[i]));
      worst_at = error > worst ? x[i] : worst_at;
      worst = error > worst ? error : worst;
    }
  }
  printf("%-16s %.2f ulp at %.9g\n", NAME, worst, worst_at);
  return status || !(worst <= LIMIT_IN_ULP);
}
