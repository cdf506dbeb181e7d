/* The primitives of gen/ir/primitives.lua on blocks of values, in float64 and int64. The caller narrows the results. */
#include "program.h"

#include "opf_scalar.h"
#include <string.h>

#define WRAPPING(operator) (int64_t)((uint64_t)a operator(uint64_t) b)

/* Each has its name, the member that it gives, and its value. */
/* clang-format off */
#define ORDERED(X, member) \
  X(lt, whole, a < b) X(le, whole, a <= b) X(eq, whole, a == b) X(ne, whole, a != b) \
  X(larger, member, a > b ? a : b) X(smaller, member, a < b ? a : b)

#define ON_REALS(X) ORDERED(X, real) \
  X(add, real, a + b) X(sub, real, a - b) X(mul, real, a * b) X(div, real, a / b) X(neg, real, -a) \
  X(abs, real, fabs(a)) X(copysign, real, copysign(a, b)) X(floor, real, floor(a)) X(round, real, rint(a)) \
  X(sqrt, real, sqrt(a)) X(exp, real, exp(a)) X(expm1, real, expm1(a)) X(log, real, log(a)) X(log1p, real, log1p(a)) \
  X(tanh, real, tanh(a)) X(erf, real, erf(a)) X(sin, real, sin(a)) X(cos, real, cos(a)) X(tan, real, tan(a)) \
  X(asin, real, asin(a)) X(acos, real, acos(a)) X(atan, real, atan(a)) X(pow, real, pow(a, b)) X(fmod, real, fmod(a, b))

#define ON_WHOLES(X) ORDERED(X, whole) \
  X(add, whole, WRAPPING(+)) X(sub, whole, WRAPPING(-)) X(mul, whole, WRAPPING(*)) X(div, whole, opf_quotient(a, b)) \
  X(neg, whole, opf_quotient(a, -1)) X(abs, whole, a < 0 ? opf_quotient(a, -1) : a) X(pow, whole, opf_power(a, b)) \
  X(fmod, whole, opf_remainder(a, b)) X(floor_div, whole, opf_div(a, b)) X(floor_mod, whole, opf_mod(a, b)) \
  X(both, whole, a && b) X(either, whole, a || b) X(invert, whole, !a) \
  X(bitwise_and, whole, a & b) X(bitwise_or, whole, a | b) X(bitwise_xor, whole, a ^ b) \
  X(shift_left, whole, (int64_t)((uint64_t)a << (b & 63))) X(shift_right, whole, a >> (b & 63)) \
  X(shift_down, whole, (int64_t)((uint64_t)a >> (b & 63)))
/* clang-format on */

#define DEFINE(type, taken, name, given, value)                                                                        \
  static void taken##_##name(cell *results, operand first, operand second, int count) {                                \
    for (int i = 0; i < count; i++) {                                                                                  \
      const type a = first.at[i & first.mask].taken;                                                                   \
      __attribute__((unused)) const type b = second.at[i & second.mask].taken;                                         \
      results[i].given = (value);                                                                                      \
    }                                                                                                                  \
  }
#define DEFINE_REAL(name, given, value) DEFINE(double, real, name, given, value)
#define DEFINE_WHOLE(name, given, value) DEFINE(int64_t, whole, name, given, value)
#define LIST_REAL(name, given, value) {#name, true, real_##name},
#define LIST_WHOLE(name, given, value) {#name, false, whole_##name},

ON_REALS(DEFINE_REAL)
ON_WHOLES(DEFINE_WHOLE)

primitive primitive_named(const char *name, opf_element operand_type) {
  static const struct {
    const char *name;
    bool takes_reals;
    primitive apply;
  } all[] = {ON_REALS(LIST_REAL) ON_WHOLES(LIST_WHOLE)};
  for (size_t position = 0; position < sizeof all / sizeof *all; position++) {
    if (all[position].takes_reals == is_real(operand_type) && strcmp(all[position].name, name) == 0) {
      return all[position].apply;
    }
  }
  return NULL;
}
