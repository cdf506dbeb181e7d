/* The semantics of the operators on numbers, lists, indices and tensors. */
#include "builder.h"

#include <math.h>

/* A divided index with more distinct quotients than this is materialized as a tensor. */
enum { MAX_QUOTIENT_COUNT = 4 };

int64_t checked_add(builder *b, int64_t x, int64_t y) {
  int64_t sum = 0;
  if (__builtin_add_overflow(x, y, &sum)) {
    raise_error(b, "a size is too large");
  }
  return sum;
}

int64_t checked_multiply(builder *b, int64_t x, int64_t y) {
  int64_t product = 0;
  if (__builtin_mul_overflow(x, y, &product)) {
    raise_error(b, "a size is too large");
  }
  return product;
}

int64_t floor_divide(int64_t x, int64_t y) { return x / y - (x % y != 0 && (x < 0) != (y < 0)); }

static value operate_on_floats(builder *b, operation operation_kind, double x, double y) {
  const double remainder = fmod(x, y);
  const double results[] = {
      [PLUS] = x + y,
      [MINUS] = x - y,
      [TIMES] = x * y,
      [OVER] = x / y,
      [FLOOR_OVER] = floor(x / y),
      [MODULO] = remainder * y < 0 ? remainder + y : remainder,
      [POWER] = operation_kind == POWER ? pow(x, y) : 0,
      [BELOW] = x<y, [AT_MOST] = x <= y, [LARGER] = x> y ? x : y,
      [SMALLER] = x < y ? x : y,
  };
  return operation_kind == BELOW || operation_kind == AT_MOST ? truth(b, results[operation_kind] != 0)
                                                              : real(b, results[operation_kind]);
}

static value operate_on_integers(builder *b, operation operation_kind, int64_t x, int64_t y) {
  if ((operation_kind == FLOOR_OVER || operation_kind == MODULO) && y == 0) {
    raise_error(b, "a size is divided by zero");
  }
  switch (operation_kind) {
  case PLUS:
    return whole(b, checked_add(b, x, y));
  case MINUS:
    return whole(b, checked_add(b, x, checked_multiply(b, y, -1)));
  case TIMES:
    return whole(b, checked_multiply(b, x, y));
  case FLOOR_OVER:
    return whole(b, y == -1 ? checked_multiply(b, x, y) : floor_divide(x, y));
  case MODULO:
    return whole(b, y == -1 || x % y == 0 || (x < 0) == (y < 0) ? (y == -1 ? 0 : x % y) : x % y + y);
  case BELOW:
    return truth(b, x < y);
  case AT_MOST:
    return truth(b, x <= y);
  case LARGER:
  case SMALLER:
    return whole(b, (x > y) == (operation_kind == LARGER) ? x : y);
  default: {
    value result = operate_on_floats(b, operation_kind, (double)x, (double)y);
    return operation_kind == POWER && y >= 0 && fabs(result->real) < 0x1p53 ? whole(b, (int64_t)result->real) : result;
  }
  }
}

static value operate_on_scalars(builder *b, operation operation_kind, value x, value y) {
  if (operation_kind == EQUAL || operation_kind == UNEQUAL) {
    return truth(b, is_equal_scalar(x, y) == (operation_kind == EQUAL));
  }
  if (operation_kind == BOTH || operation_kind == EITHER) {
    return truth(b, operation_kind == BOTH ? holds(b, x) && holds(b, y) : holds(b, x) || holds(b, y));
  }
  if (x->kind == NOTHING || x->kind == TEXT || y->kind == NOTHING || y->kind == TEXT) {
    raise_error(b, "expected numbers, but got %s and %s", format_value(b, x), format_value(b, y));
  }
  return x->kind == REAL || y->kind == REAL ? operate_on_floats(b, operation_kind, to_double(x), to_double(y))
                                            : operate_on_integers(b, operation_kind, x->whole, y->whole);
}

static view to_affine(value x) { return x->kind == INDEX ? *x->view : (view){.offset = x->whole}; }

static view combine_affine(builder *b, view x, int64_t factor, view y, int64_t constant) {
  x.offset = checked_add(b, checked_add(b, x.offset, constant), checked_multiply(b, factor, y.offset));
  for (int axis = 0; axis < MAX_AXES; axis++) {
    x.strides[axis] = checked_add(b, x.strides[axis], checked_multiply(b, factor, y.strides[axis]));
  }
  return x;
}

static value to_index_or_integer(builder *b, view index) {
  for (int axis = 0; axis < MAX_AXES; axis++) {
    if (index.strides[axis] != 0) {
      return tensor(b, index);
    }
  }
  return whole(b, index.offset);
}

/* Decides x + gap <= y, with the return values of decide_nonnegative. */
static int decide_less_equal(builder *b, view x, int64_t gap, view y) {
  const view difference = combine_affine(b, y, -1, x, checked_multiply(b, gap, -1));
  return decide_nonnegative(b, &difference);
}

static value divide_index(builder *b, operation operation_kind, view x, int64_t divisor) {
  int64_t min = 0;
  int64_t max = 0;
  get_index_range(b, &x, &min, &max);
  const int64_t first = floor_divide(min, divisor);
  const int64_t last = floor_divide(max, divisor);
  for (int64_t quotient = first; quotient <= last && last - first < MAX_QUOTIENT_COUNT; quotient++) {
    const view start = {.offset = quotient * divisor};
    const int is_within_quotient = decide_less_equal(b, x, 1 - divisor, start);
    if (is_within_quotient != 0) {
      if (is_within_quotient < 0 || decide_less_equal(b, start, 0, x) != 1) {
        break;
      }
      return operation_kind == FLOOR_OVER ? whole(b, quotient)
                                          : to_index_or_integer(b, combine_affine(b, x, -1, start, 0));
    }
  }
  return NULL;
}

/* Moves the last variable to one side and the others to the other, so that neither side spans the iteration space. */
static value compare_separably(builder *b, primitive_number primitive_id, view x, view y) {
  view rest = combine_affine(b, y, -1, x, 0);
  view last = {0};
  int64_t min = 0;
  int64_t max = 0;
  for (int axis = MAX_AXES - 1; axis >= 0 && min == max; axis--) {
    last.strides[axis] = checked_multiply(b, rest.strides[axis], -1);
    rest.strides[axis] = 0;
    get_index_range(b, &last, &min, &max);
  }
  const bool fits_int32 = min > INT32_MIN && max < INT32_MAX;
  get_index_range(b, &rest, &min, &max);
  const opf_element type = fits_int32 && min > INT32_MIN && max < INT32_MAX ? OPF_TYPE_I32 : OPF_TYPE_I64;
  value left = tensor(b, as_type(b, tensor(b, last), type));
  return primitive(b, primitive_id, LIST_OF(b, left, tensor(b, as_type(b, tensor(b, rest), type))));
}

static const primitive_number primitives[] = {
    [PLUS] = PRIMITIVE_add,  [MINUS] = PRIMITIVE_sub,     [TIMES] = PRIMITIVE_mul, [OVER] = PRIMITIVE_div,
    [BELOW] = PRIMITIVE_lt,  [AT_MOST] = PRIMITIVE_le,    [EQUAL] = PRIMITIVE_eq,  [UNEQUAL] = PRIMITIVE_ne,
    [BOTH] = PRIMITIVE_both, [EITHER] = PRIMITIVE_either,
};

static value compare_indices(builder *b, operation operation_kind, view x, view y) {
  int decision = decide_less_equal(b, x, operation_kind == BELOW, y);
  if (decision == 1 && (operation_kind == EQUAL || operation_kind == UNEQUAL)) {
    decision = decide_less_equal(b, y, 0, x);
  }
  return decision < 0 ? compare_separably(b, primitives[operation_kind], x, y)
                      : truth(b, (decision == 1) != (operation_kind == UNEQUAL));
}

/* Returns null if the result is neither an affine index nor a boolean. */
static value operate_on_indices(builder *b, operation operation_kind, value x, value y) {
  if (operation_kind == PLUS || operation_kind == MINUS) {
    return to_index_or_integer(b, combine_affine(b, to_affine(x), operation_kind == PLUS ? 1 : -1, to_affine(y), 0));
  }
  if (operation_kind == TIMES && (x->kind != INDEX || y->kind != INDEX)) {
    const value factors[] = {x, y};
    const int varying = y->kind == INDEX;
    return to_index_or_integer(b,
                               combine_affine(b, (view){0}, factors[!varying]->whole, to_affine(factors[varying]), 0));
  }
  if ((operation_kind == FLOOR_OVER || operation_kind == MODULO) && y->kind == WHOLE && y->whole > 0) {
    return y->whole == 1 ? (operation_kind == MODULO ? whole(b, 0) : x)
                         : divide_index(b, operation_kind, *x->view, y->whole);
  }
  if (operation_kind == LARGER || operation_kind == SMALLER) {
    const int decision = decide_less_equal(b, to_affine(x), 0, to_affine(y));
    return decision < 0 ? NULL : ((decision == 1) == (operation_kind == SMALLER) ? x : y);
  }
  return operation_kind >= BELOW && operation_kind <= UNEQUAL
             ? compare_indices(b, operation_kind, to_affine(x), to_affine(y))
             : NULL;
}

static bool is_one(value x) { return x->kind == WHOLE && x->whole == 1; }

static bool is_strong_number(value x) {
  return x->kind == TENSOR && !x->view->is_weak && x->view->buffer->type != OPF_TYPE_BOOL &&
         x->view->buffer->type != OPF_TYPE_F16;
}

static value operate_on_tensors(builder *b, operation operation_kind, value x, value y) {
  const opf_op *const ops[] = {[FLOOR_OVER] = op_of_floor_div,
                               [MODULO] = op_of_mod,
                               [POWER] = op_of_pow,
                               [LARGER] = op_of_max,
                               [SMALLER] = op_of_min};
  bool is_weak = false;
  /* `//` and `%` on indices use integer arithmetic, although `/` does not. */
  if ((operation_kind == FLOOR_OVER || operation_kind == MODULO) &&
      get_common_type(b, 2, (value[]){x, y}, &is_weak) == OPF_TYPE_I64 && is_weak) {
    view result =
        *call(b, ops[operation_kind], LIST_OF(b, tensor(b, resolve_weak_type(b, x)), y), 0, NULL)->items[0]->view;
    result.is_weak = true;
    return tensor(b, result);
  }
  if (ops[operation_kind]) {
    return call(b, ops[operation_kind], LIST_OF(b, x, y), 0, NULL)->items[0];
  }
  if ((operation_kind == TIMES || operation_kind == OVER) && is_one(y) && is_strong_number(x)) {
    return x;
  }
  if (operation_kind == TIMES && is_one(x) && is_strong_number(y)) {
    return y;
  }
  return primitive(b, primitives[operation_kind], LIST_OF(b, x, y));
}

static bool is_affine(value x) { return x->kind == INDEX || x->kind == WHOLE || x->kind == TRUTH; }

/* Returns the length of the lists among `operands`, or -1 if there are none. */
static int get_common_length(builder *b, int count, const value *operands) {
  value first = NULL;
  for (const value *x = operands; x < operands + count; x++) {
    if (first && (*x)->kind == LIST && (*x)->count != first->count) {
      raise_error(b, "the lists %s and %s differ in length", format_value(b, first), format_value(b, *x));
    }
    first = (*x)->kind == LIST ? *x : first;
  }
  return first ? first->count : -1;
}

static value get_broadcast_item(value x, int item) { return x->kind == LIST ? x->items[item] : x; }

/* NOLINTBEGIN(misc-no-recursion): the table's lists nest two deep at most. */
value operate(builder *b, operation operation_kind, value x, value y) {
  const int length = get_common_length(b, 2, (value[]){x, y});
  if (length >= 0) {
    value *items = NULL;
    value results = new_list(b, length, &items);
    for (int item = 0; item < length; item++) {
      items[item] = operate(b, operation_kind, get_broadcast_item(x, item), get_broadcast_item(y, item));
    }
    return results;
  }
  if (x->kind < INDEX && y->kind < INDEX) {
    return operate_on_scalars(b, operation_kind, x, y);
  }
  value result = is_affine(x) && is_affine(y) ? operate_on_indices(b, operation_kind, x, y) : NULL;
  return result ? result : operate_on_tensors(b, operation_kind, x, y);
}

value choose(builder *b, value condition, value chosen, value otherwise) {
  if (condition->kind < TEXT) {
    return holds(b, condition) ? chosen : otherwise;
  }
  const int length = get_common_length(b, 3, (value[]){condition, chosen, otherwise});
  if (length < 0) {
    return primitive(b, PRIMITIVE_select, LIST_OF(b, condition, chosen, otherwise));
  }
  value *items = NULL;
  value results = new_list(b, length, &items);
  for (int item = 0; item < length; item++) {
    items[item] = choose(b, get_broadcast_item(condition, item), get_broadcast_item(chosen, item),
                         get_broadcast_item(otherwise, item));
  }
  return results;
}
/* NOLINTEND(misc-no-recursion) */

value negate(builder *b, value x) {
  return x->kind == TENSOR ? primitive(b, PRIMITIVE_neg, LIST_OF(b, x)) : operate(b, TIMES, x, whole(b, -1));
}

value invert(builder *b, value x) {
  return x->kind == TENSOR ? primitive(b, PRIMITIVE_invert, LIST_OF(b, x))
                           : choose(b, x, truth(b, false), truth(b, true));
}
