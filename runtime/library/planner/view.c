#include "builder.h"

#include <stdlib.h>

int64_t count_elements(const view *input) {
  int64_t count = 1;
  for (int axis = 0; axis < input->rank; axis++) {
    count = __builtin_mul_overflow(count, input->shape[axis], &count) ? INT64_MAX : count;
  }
  return count;
}

static view new_ordered_view(builder *b, opf_element type, int rank, const int64_t *shape, const int *order) {
  view result = {.rank = rank, .buffer = allocate(b, sizeof(buffer))};
  int64_t stride = 1;
  for (int index = 0; index < rank; index++) {
    const int axis = order ? order[index] : rank - 1 - index;
    result.shape[axis] = shape[axis];
    result.strides[axis] = shape[axis] == 1 ? 0 : stride;
    if (shape[axis] < 0 || __builtin_mul_overflow(stride, shape[axis] > 0 ? shape[axis] : 1, &stride) ||
        stride > (int64_t)1 << 56) {
      raise_error(b, "a tensor would have the shape %s", format_value(b, wholes(b, rank, shape)));
    }
  }
  *result.buffer = (buffer){.type = type,
                            .count = count_elements(&result),
                            .slot = SLOT_WORKSPACE,
                            .base_view = duplicate(b, &result, sizeof result)};
  return result;
}

view new_view(builder *b, opf_element type, int rank, const int64_t *shape) {
  return new_ordered_view(b, type, rank, shape, NULL);
}

/* The first guide with distinct nonzero strides on both axes determines their order. */
static int compare_axes(int guide_count, const view *guides, int axis, int other) {
  for (const view *guide = guides; guide < guides + guide_count; guide++) {
    const int64_t stride = guide->shape[axis] > 1 ? llabs(guide->strides[axis]) : 0;
    const int64_t other_stride = guide->shape[other] > 1 ? llabs(guide->strides[other]) : 0;
    if (stride != 0 && other_stride != 0 && stride != other_stride) {
      return stride < other_stride ? -1 : 1;
    }
  }
  return 0;
}

void order_axes(const view *shape, int guide_count, const view *guides, int *order) {
  for (int count = 0; count < shape->rank; count++) {
    const int axis = shape->rank - 1 - count;
    int index = count;
    for (int other = count - 1; other >= 0; other--) {
      const int comparison = compare_axes(guide_count, guides, axis, order[other]);
      if (comparison > 0) {
        break;
      }
      index = comparison < 0 ? other : index;
    }
    memmove(order + index + 1, order + index, (size_t)(count - index) * sizeof *order);
    order[index] = axis;
  }
}

view new_view_like(builder *b, opf_element type, const view *shape, int guide_count, const view *guides) {
  int order[MAX_AXES];
  order_axes(shape, guide_count, guides, order);
  return new_ordered_view(b, type, shape->rank, shape->shape, order);
}

view broadcast_to(view source, const view *shape) {
  view result = source;
  result.rank = shape->rank;
  result.axis_map = NULL;
  for (int axis = 0; axis < shape->rank; axis++) {
    const int source_axis = axis - (shape->rank - source.rank);
    result.shape[axis] = shape->shape[axis];
    result.strides[axis] = source_axis >= 0 && source.shape[source_axis] != 1 ? source.strides[source_axis] : 0;
  }
  return result;
}

view get_broadcast_shape(builder *b, int count, const view *views) {
  view common = {0};
  for (const view *current = views; current < views + count; current++) {
    common.rank = current->rank > common.rank ? current->rank : common.rank;
  }
  for (int axis = 0; axis < common.rank; axis++) {
    common.shape[axis] = 1;
    for (const view *current = views; current < views + count; current++) {
      const int source_axis = axis - (common.rank - current->rank);
      const int64_t size = source_axis >= 0 ? current->shape[source_axis] : 1;
      if (size != 1 && common.shape[axis] != 1 && size != common.shape[axis]) {
        raise_error(b, "the shapes cannot be broadcast together: %s has a size of %lld where another has %lld",
                    format_value(b, wholes(b, current->rank, current->shape)), (long long)size,
                    (long long)common.shape[axis]);
      }
      common.shape[axis] = size == 1 ? common.shape[axis] : size;
    }
  }
  return common;
}

view slice_view(view source, int axis, int64_t first, int64_t count) {
  source.offset += first * source.strides[axis];
  source.shape[axis] = count;
  source.producer = NULL;
  source.axis_map = NULL;
  return source;
}

view collapse_broadcast(view source) {
  for (int axis = 0; axis < source.rank; axis++) {
    source.shape[axis] = source.strides[axis] == 0 ? 1 : source.shape[axis];
  }
  return source;
}

bool is_dense(const view *input) {
  int64_t stride = 1;
  for (int axis = input->rank - 1; axis >= 0; axis--) {
    if (input->shape[axis] != 1 && input->strides[axis] != stride) {
      return false;
    }
    stride *= input->shape[axis];
  }
  return true;
}

bool is_same_view(const view *a, const view *other) {
  bool is_same = get_base_buffer(a->buffer) == get_base_buffer(other->buffer) && a->offset == other->offset &&
                 a->rank == other->rank;
  for (int axis = 0; is_same && axis < a->rank; axis++) {
    is_same = a->shape[axis] == other->shape[axis] && (a->shape[axis] == 1 || a->strides[axis] == other->strides[axis]);
  }
  return is_same;
}

bool is_injective(const view *input) {
  for (int axis = 0; axis < input->rank; axis++) {
    int64_t inner_span = 0;
    for (int other = 0; other < input->rank; other++) {
      const bool is_inner = other != axis && llabs(input->strides[other]) <= llabs(input->strides[axis]);
      inner_span += is_inner && input->shape[other] > 1 ? llabs(input->strides[other]) * (input->shape[other] - 1) : 0;
    }
    if (input->shape[axis] > 1 && inner_span >= llabs(input->strides[axis])) {
      return false;
    }
  }
  return true;
}

bool covers_buffer(const view *input) { return count_elements(input) == input->buffer->count && is_injective(input); }

bool spans_base_buffer(const view *input) {
  return is_dense(input) && input->offset == 0 && count_elements(input) == get_base_buffer(input->buffer)->count;
}

buffer *get_base_buffer(buffer *alias) {
  while (alias->alias_base) {
    alias = alias->alias_base;
  }
  return alias;
}

view create_alias(builder *b, view aliased) {
  buffer *base = aliased.buffer;
  aliased.buffer = allocate(b, sizeof *base);
  *aliased.buffer =
      (buffer){.type = base->type, .count = base->count, .alias_base = base, .base_view = base->base_view};
  return aliased;
}

void move_axis(int count, view *views, int from, int to) {
  for (view *current = views; current < views + count; current++) {
    const int64_t size = current->shape[from];
    const int64_t stride = current->strides[from];
    for (int axis = from; axis != to; axis += from < to ? 1 : -1) {
      current->shape[axis] = current->shape[axis + (from < to ? 1 : -1)];
      current->strides[axis] = current->strides[axis + (from < to ? 1 : -1)];
    }
    current->shape[to] = size;
    current->strides[to] = stride;
    current->producer = NULL;
  }
}

void simplify_views(int count, view *views, int first_guide) {
  int order[MAX_AXES];
  int kept_axes[MAX_AXES];
  int64_t sizes[MAX_AXES];
  int rank = 0;
  order_axes(views, count - first_guide, views + first_guide, order);
  for (int index = 0; index < views->rank; index++) {
    const int axis = order[index];
    bool is_mergeable = rank > 0;
    for (const view *current = views; is_mergeable && current < views + count; current++) {
      is_mergeable = current->strides[axis] == current->strides[kept_axes[rank - 1]] * sizes[rank - 1];
    }
    if (is_mergeable) {
      sizes[rank - 1] *= views->shape[axis];
    } else if (views->shape[axis] != 1) {
      kept_axes[rank] = axis;
      sizes[rank++] = views->shape[axis];
    }
  }
  for (view *current = views; current < views + count; current++) {
    view simplified = {.buffer = current->buffer,
                       .offset = current->offset,
                       .rank = rank > 0 ? rank : 1,
                       .shape = {1},
                       .strides = {1}};
    for (int axis = 0; axis < rank; axis++) {
      simplified.shape[axis] = sizes[axis];
      simplified.strides[axis] = current->strides[kept_axes[axis]];
    }
    *current = simplified;
  }
}

view split_axis(view source, int axis, int64_t chunk) {
  source = slice_view(source, axis, 0, source.shape[axis] / chunk);
  source.shape[source.rank] = chunk;
  source.strides[source.rank++] = source.strides[axis];
  source.strides[axis] *= chunk;
  return source;
}
