/* The built-in functions of the table's language on shapes and lists. */
#include "builder.h"

#include <math.h>

FUNCTION(given, value x) { return truth(b, x->kind != NOTHING); }

FUNCTION(rank, value x) { return whole(b, x->kind == TENSOR ? x->view->rank : 0); }

FUNCTION(shape_of, value x) { return x->kind == TENSOR ? wholes(b, x->view->rank, x->view->shape) : list(b, 0, NULL); }

FUNCTION(type_of, value x) { return string(b, type_names[get_type(b, x, &(bool){false})]); }

FUNCTION(is_float, value x) { return truth(b, is_float(get_type(b, x, &(bool){false}))); }

FUNCTION(is_known, value x) { return truth(b, x != NULL); }

value function_training(builder *b) { return truth(b, false); }

FUNCTION(below, value index, value limit) {
  const view limits = as_type(b, limit, OPF_TYPE_I64);
  if (index->kind == INDEX) {
    limit_reduction_extent(b, index->view, limits);
  }
  return operate(b, BELOW, index, tensor(b, limits));
}

FUNCTION(which, value conditions) {
  value *items = NULL;
  new_list(b, items_of(b, conditions)->count, &items);
  int count = 0;
  for (int item = 0; item < conditions->count; item++) {
    items[count] = whole(b, item);
    count += holds(b, conditions->items[item]);
  }
  return list(b, count, items);
}

FUNCTION(tensor_of, value sizes) {
  value items = spliced(b, LIST_OF(b, sizes));
  int64_t *numbers = allocate(b, (size_t)items->count * sizeof *numbers);
  for (int item = 0; item < items->count; item++) {
    numbers[item] = whole_of(b, items->items[item]);
  }
  return tensor(b, new_constant(b, OPF_TYPE_I64, sizes->kind == LIST, items->count, numbers));
}

FUNCTION(len, value items) { return whole(b, items_of(b, items)->count); }

static value reduce_list(builder *b, operation operation_kind, value accumulator, value items) {
  for (int item = 0; item < items_of(b, items)->count; item++) {
    accumulator = operate(b, operation_kind, accumulator, items->items[item]);
  }
  return accumulator;
}

FUNCTION(prod, value items) { return reduce_list(b, TIMES, whole(b, 1), items); }

FUNCTION(sum, value items) { return reduce_list(b, PLUS, whole(b, 0), items); }

FUNCTION(count, value items) { return function_sum(b, items); }

FUNCTION(all, value items) { return reduce_list(b, BOTH, truth(b, true), items); }

FUNCTION(same, value x, value y) { return operate(b, EQUAL, x, y); }

FUNCTION(is_one, value size) { return operate(b, EQUAL, size, whole(b, 1)); }

FUNCTION(is_rounded_f32, value number) {
  return truth(b, number->kind == REAL && (float)number->real == number->real && fmod(number->real * 1024, 1) != 0);
}

FUNCTION(upto, value count) {
  value *items = NULL;
  value result = new_list(b, whole_of(b, count), &items);
  for (int item = 0; item < result->count; item++) {
    items[item] = whole(b, item);
  }
  return result;
}

FUNCTION(repeat, value item, value count) {
  value *items = NULL;
  value result = new_list(b, whole_of(b, count), &items);
  for (int position = 0; position < result->count; position++) {
    items[position] = item;
  }
  return result;
}

FUNCTION(scaled, value size, value factor) {
  value products = items_of(b, operate(b, TIMES, size, factor));
  value *items = NULL;
  value result = new_list(b, products->count, &items);
  for (int item = 0; item < result->count; item++) {
    value product = products->items[item];
    if (holds(b, function_is_rounded_f32(b, factor->kind == LIST ? factor->items[item] : factor))) {
      product = real(b, (float)to_double(product));
    }
    items[item] = whole(b, whole_of(b, operate(b, FLOOR_OVER, product, whole(b, 1))));
  }
  return result;
}

FUNCTION(flat, value index, value shape) {
  value position = whole(b, 0);
  for (int axis = 0; axis < items_of(b, shape)->count; axis++) {
    position = operate(b, PLUS, operate(b, TIMES, position, shape->items[axis]), pick(b, index, whole(b, axis)));
  }
  return position;
}

static view parse_shape(builder *b, value shape) {
  view result = {.rank = items_of(b, shape)->count};
  if (result.rank > OPF_RANK_LIMIT) {
    raise_error(b, "the shape %s has more than %d axes", format_value(b, shape), OPF_RANK_LIMIT);
  }
  for (int axis = 0; axis < result.rank; axis++) {
    result.shape[axis] = whole_of(b, shape->items[axis]);
    if (result.shape[axis] < 0) {
      raise_error(b, "the shape %s has a negative size", format_value(b, shape));
    }
  }
  return result;
}

FUNCTION(broadcast, value x, value y) {
  const view common = get_broadcast_shape(b, 2, (view[]){parse_shape(b, x), parse_shape(b, y)});
  return wholes(b, common.rank, common.shape);
}

FUNCTION(aligned, value index, value shape) {
  if (items_of(b, index)->count < items_of(b, shape)->count) {
    raise_error(b, "%s has more axes than there are indices", format_value(b, shape));
  }
  value last = list(b, shape->count, index->items + index->count - shape->count);
  return choose(b, operate(b, EQUAL, shape, whole(b, 1)), whole(b, 0), last);
}

/* Each group of contiguous axes of `from` may be split in any way. Returns false if the reshape needs a copy. */
static bool compute_reshape_strides(const view *from, view *to) {
  int axis = from->rank - 1;
  int64_t remaining = 1;
  int64_t stride = 0;
  for (int target_axis = to->rank - 1; target_axis >= 0; target_axis--) {
    while (remaining % to->shape[target_axis] != 0) { /* NOLINT(*DivideZero): neither is empty */
      if (remaining > 1 && from->shape[axis] > 1 && from->strides[axis] != stride * remaining) {
        return false;
      }
      stride = remaining > 1 ? stride : from->strides[axis];
      remaining *= from->shape[axis--];
    }
    to->strides[target_axis] = to->shape[target_axis] > 1 ? stride : 0;
    stride *= to->shape[target_axis];
    remaining /= to->shape[target_axis];
  }
  return true;
}

FUNCTION(reshaped, value x, value shape) {
  view source = resolve_weak_type(b, x);
  view result = parse_shape(b, shape);
  if (whole_of(b, function_prod(b, shape)) != count_elements(&source)) {
    raise_error(b, "cannot reshape %s to %s: the numbers of elements differ", format_value(b, function_shape_of(b, x)),
                format_value(b, shape));
  }
  if (count_elements(&source) > 0 && !compute_reshape_strides(&source, &result)) {
    const view dense = new_view(b, source.buffer->type, source.rank, source.shape);
    store_copy(b, dense, source);
    source = dense;
    compute_reshape_strides(&source, &result);
  }
  result.buffer = source.buffer;
  result.offset = source.offset;
  return tensor(b, result);
}

static int resolve_slice_bound(builder *b, value limit, int count, int default_bound) {
  const int64_t requested = limit->kind == NOTHING ? default_bound : whole_of(b, limit);
  const int64_t position = requested < 0 ? requested + count : requested;
  return position < 0 ? 0 : (int)(position < count ? position : count);
}

value part_of_list(builder *b, value items, value first, value limit) {
  const int start = resolve_slice_bound(b, first, items_of(b, items)->count, 0);
  return list(b, resolve_slice_bound(b, limit, items->count, items->count) - start, items->items + start);
}

static value pick_item(builder *b, value base, value index) {
  const int64_t count = base->kind == TENSOR ? base->view->shape[0] : items_of(b, base)->count;
  const int64_t position = whole_of(b, index);
  if (position < -count || position >= count) {
    raise_error(b, "%s has no item %s", format_value(b, base), format_value(b, index));
  }
  if (base->kind == LIST) {
    return base->items[(position + count) % count];
  }
  view slice = slice_view(*base->view, 0, (position + count) % count, 1);
  move_axis(1, &slice, 0, slice.rank - 1);
  slice.rank--;
  return tensor(b, slice);
}

value pick(builder *b, value base, value index) {
  if (index->kind != LIST) {
    return pick_item(b, base, index);
  }
  value *items = NULL;
  value picked = new_list(b, index->count, &items);
  for (int item = 0; item < index->count; item++) {
    items[item] = pick_item(b, base, index->items[item]);
  }
  return picked;
}
