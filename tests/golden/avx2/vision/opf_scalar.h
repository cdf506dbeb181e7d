/* Part of opforge's runtime: scalar helpers. They are valid both as C and as OpenCL C. */
#ifndef OPF_SCALAR_H
#define OPF_SCALAR_H

#ifndef __OPENCL_VERSION__
#include <math.h>
#include <stdint.h>
#endif

#ifndef OPF_HELPER
#define OPF_HELPER static inline
#endif

OPF_HELPER int64_t opf_min(int64_t a, int64_t b) { return a < b ? a : b; }

OPF_HELPER int64_t opf_max(int64_t a, int64_t b) { return a > b ? a : b; }

/* Truncates, wraps where the quotient overflows, and gives 0 for a divisor of 0: it never traps. */
OPF_HELPER int64_t opf_quotient(int64_t a, int64_t b) {
  if (b == -1) {
    return (int64_t)(0 - (uint64_t)a);
  }
  return b == 0 ? 0 : a / b;
}

OPF_HELPER int64_t opf_remainder(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

/* Rounds down, as sizes and indices do. */
OPF_HELPER int64_t opf_div(int64_t a, int64_t b) {
  const int64_t quotient = opf_quotient(a, b);
  return b != 0 && b != -1 && quotient * b != a && (a < 0) != (b < 0) ? quotient - 1 : quotient;
}

OPF_HELPER int64_t opf_mod(int64_t a, int64_t b) {
  return (int64_t)((uint64_t)a - (uint64_t)opf_div(a, b) * (uint64_t)b);
}

/* `size` times a float32 factor, rounded to float32 and then down. `denominator` is a power of 2. */
OPF_HELPER int64_t opf_scale(int64_t size, int64_t numerator, int64_t denominator) {
  const float product = (float)size * (float)numerator;
  return (int64_t)(product / (float)denominator);
}

OPF_HELPER int32_t opf_low_half(int32_t pair) { return ((pair & 0xffff) ^ 0x8000) - 0x8000; }

OPF_HELPER int32_t opf_dot_pairs(int32_t a, int32_t b) {
  return opf_low_half(a) * opf_low_half(b) + (a >> 16) * (b >> 16);
}

OPF_HELPER int64_t opf_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) {
    return 0;
  }
  uint64_t result = 1;
  uint64_t square = (uint64_t)base;
  for (uint64_t bits = (uint64_t)exponent; bits != 0; bits >>= 1) {
    result *= (bits & 1) ? square : 1;
    square *= square;
  }
  return (int64_t)result;
}

#ifndef __OPENCL_VERSION__
typedef double opf_widest_float;
#elif defined(cl_khr_fp64)
typedef double opf_widest_float;
#else
typedef float opf_widest_float;
#endif

OPF_HELPER int64_t opf_saturate(opf_widest_float x, int64_t least, int64_t most) {
  if (x >= (opf_widest_float)most) {
    return most;
  }
  if (x <= (opf_widest_float)least) {
    return least;
  }
  return isnan(x) ? 0 : (int64_t)x;
}

/* For values well within the range of the result, and for NaN. */
OPF_HELPER int32_t opf_nearest(float x) { return isnan(x) ? 0 : (int32_t)(x + (x < 0 ? -0.5F : 0.5F)); }

typedef union {
  float value;
  int32_t bits;
} opf_float_bits;

OPF_HELPER int32_t opf_bits(float value) {
  const opf_float_bits both = {.value = value};
  return both.bits;
}

OPF_HELPER float opf_from_bits(int32_t bits) {
  const opf_float_bits both = {.bits = bits};
  return both.value;
}

OPF_HELPER float opf_choose(int condition, float chosen, float otherwise) {
  const int32_t mask = -(condition != 0);
  return opf_from_bits((opf_bits(chosen) & mask) | (opf_bits(otherwise) & ~mask));
}

OPF_HELPER float opf_from_half(uint16_t bits) {
  const int32_t exponent = bits >> 10 & 31;
  const int32_t fraction = bits & 1023;
  const float large = opf_from_bits((exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13);
  const float magnitude = exponent == 0 ? (float)fraction * 0x1p-24F : large;
  return bits >> 15 ? -magnitude : magnitude;
}

/* Rounds once, to the nearest or else the even. */
OPF_HELPER uint16_t opf_to_half(opf_widest_float x) {
  const int32_t sign = signbit(x) ? 0x8000 : 0;
  if (!(fabs(x) < 65520)) {
    return (uint16_t)(sign | (isnan(x) ? 0x7e00 : 0x7c00));
  }
  const int32_t exponent = (int32_t)opf_max(opf_bits((float)fabs(x)) >> 23, 113) - 127;
  const int32_t steps = (int32_t)rint(fabs(x) * opf_from_bits((137 - exponent) << 23));
  return (uint16_t)(sign | (((exponent + 14) << 10) + steps));
}

#endif
