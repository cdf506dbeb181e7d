/* Converts views to steps: selects kernels by the operands' strides, and copies operands whose layout is
   unsupported. */
#include "builder.h"

#include <stdlib.h>

/* Vectorizing an axis shorter than SHORT_AXIS is not profitable. */
enum { SHORT_AXIS = 4, LONG_AXIS = 16 };

typedef struct {
  tape_entry entry;
  view result, source, indirect_offsets;
} gather_entry;

const kernel_code *find_kernel_code(const builder *b, int kernel) {
  if (kernel < 0) {
    return kernel == KERNEL_CHECK ? b->backend->check : b->backend->blas;
  }
  for (const kernel_set *set = b->backend->kernels; set; set = set->next) {
    if (set->kernels[kernel].rank > 0) {
      return &set->kernels[kernel];
    }
  }
  return NULL;
}

step *add_step(builder *b, int kernel, int operand_count, int size_count) {
  if (b->step_count == b->step_capacity) {
    b->step_capacity = 2 * b->step_capacity + 4;
    step *grown_steps = allocate(b, (size_t)b->step_capacity * sizeof *grown_steps);
    b->steps = b->steps ? memcpy(grown_steps, b->steps, (size_t)b->step_count * sizeof *grown_steps) : grown_steps;
  }
  step *added = &b->steps[b->step_count++];
  *added = (step){.kernel = kernel, .operand_count = operand_count, .written_count = 1, .rank = size_count};
  added->operands = allocate(b, (size_t)operand_count * sizeof *added->operands);
  added->sizes = allocate(b, (size_t)size_count * sizeof *added->sizes);
  return added;
}

step *emit_kernel(builder *b, int kernel, int count, const view *views) {
  const kernel_code *code = find_kernel_code(b, kernel);
  step *added = add_step(b, kernel, count, code && code->rank > views->rank ? code->rank : views->rank);
  added->code = code;
  added->strides = allocate(b, (size_t)added->rank * OPERANDS * sizeof *added->strides);
  for (int axis = 0; axis < added->rank; axis++) {
    added->sizes[axis] = axis < views->rank ? views->shape[axis] : 1;
    for (int operand_index = 0; operand_index < count && axis < views->rank; operand_index++) {
      added->strides[axis * OPERANDS + operand_index] = views[operand_index].strides[axis];
    }
  }
  for (int operand_index = 0; operand_index < count; operand_index++) {
    added->operands[operand_index] =
        (operand){views[operand_index].buffer, .bytes = type_bytes[views[operand_index].buffer->type],
                  .offset = views[operand_index].offset};
  }
  b->step_count -= count_elements(views) == 0;
  return added;
}

static int find_unit_stride_axis(const view *input) {
  for (int axis = 0; axis < input->rank; axis++) {
    if (input->strides[axis] == 1 && input->shape[axis] >= SHORT_AXIS) {
      return axis;
    }
  }
  return -1;
}

static void move_long_axis_innermost(int count, view *views) {
  for (int axis = 1; axis < views->rank && views->shape[0] < SHORT_AXIS; axis++) {
    if (views->shape[axis] >= LONG_AXIS) {
      move_axis(count, views, axis, 0);
    }
  }
}

/* No bound is tracked for a sum of several checked indices. */
static int64_t get_max_indirect_offset(const view *indirect_offsets) {
  return indirect_offsets->buffer->max_offset > 0 ? indirect_offsets->buffer->max_offset : INT64_MAX / 4;
}

static bool is_contiguous_or_broadcast(const view *input) { return input->strides[0] == 0 || input->strides[0] == 1; }

/* NOLINTBEGIN(misc-no-recursion): a copy of an operand needs no further copies. */
void write_copy(builder *b, view target, view source) {
  if (source.producer && source.producer->site->type == target.buffer->type) {
    write_map(b, target, source.producer->site, source.producer->inputs);
    return;
  }
  const type_kernels *kernels = &kernels_by_type[target.buffer->type];
  view views[] = {target, source};
  if (is_same_view(&target, &source)) {
    return;
  }
  simplify_views(2, views, 0);
  if (views->rank > 1 && views->shape[0] == 2 && views[0].strides[0] == 1 && views[0].strides[1] == 2 &&
      views[1].strides[1] == 1 && find_kernel_code(b, kernels->interleave)) {
    move_axis(2, views, 1, 0);
    emit_kernel(b, kernels->interleave, 2, views)->untiled_axes = 2;
    return;
  }
  move_long_axis_innermost(2, views);
  const int source_unit_axis = find_unit_stride_axis(&views[1]);
  int kernel = kernels->strided;
  if (views[0].strides[0] == 1 && is_contiguous_or_broadcast(&views[1])) {
    kernel = kernels->copy;
  } else if (views[0].strides[0] == 1 && views[1].strides[0] == 2 && find_kernel_code(b, kernels->every_other)) {
    kernel = kernels->every_other;
  } else if (views[0].strides[0] == 1 && source_unit_axis > 0 && find_kernel_code(b, kernels->transpose)) {
    move_axis(2, views, source_unit_axis, 1);
    kernel = kernels->transpose;
  }
  emit_kernel(b, kernel, 2, views);
}

view new_packed(builder *b, opf_element type, const view *shape) {
  view order = *shape;
  for (int axis = 0; axis < order.rank; axis++) {
    order.strides[axis] = axis + 1;
  }
  return new_view_like(b, type, shape, 1, &order);
}

view pack_expanded_view(builder *b, view source) {
  const view copy = new_packed(b, source.buffer->type, &source);
  write_copy(b, copy, source);
  return copy;
}

view pack_view(builder *b, view source) {
  return broadcast_to(pack_expanded_view(b, collapse_broadcast(source)), &source);
}

void write_map(builder *b, view target, const site *expression, const view *inputs) {
  view views[OPERANDS] = {target};
  for (int input = 0; input < expression->count; input++) {
    views[input + 1] = broadcast_to(inputs[input], &target);
  }
  simplify_views(expression->count + 1, views, 0);
  const view destination = views[0];
  const bool needs_temporary = destination.strides[0] != 1 && !b->backend->is_device;
  views[0] = needs_temporary ? new_packed(b, expression->type, &destination) : destination;
  for (view *input = views + 1; input <= views + expression->count && !b->backend->is_device; input++) {
    *input = is_contiguous_or_broadcast(input) ? *input : pack_view(b, *input);
  }
  emit_kernel(b, expression->map, expression->count + 1, views);
  if (needs_temporary) {
    write_copy(b, destination, views[0]);
  }
}
/* NOLINTEND(misc-no-recursion) */

/* Work-items run in any order, so the kernel gets only axes on which no two values have the same target address. The
   host iterates over the other axes. */
static void move_conflicting_axes_outward(view *views, int count, int kernel_rank) {
  view inner = {.rank = 0};
  for (int axis = 0; axis < views->rank && inner.rank < kernel_rank; axis++) {
    inner.shape[inner.rank] = views->shape[axis];
    inner.strides[inner.rank++] = views->strides[axis];
    if (is_injective(&inner)) {
      move_axis(count, views, axis, inner.rank - 1);
    } else {
      inner.rank--;
    }
  }
  for (int added = inner.rank; added < kernel_rank && views->rank < MAX_AXES && inner.rank < views->rank; added++) {
    for (view *current = views; current < views + count; current++) {
      current->shape[current->rank] = 1;
      current->strides[current->rank++] = 0;
    }
    move_axis(count, views, views->rank - 1, inner.rank);
  }
}

/* The values are stored sequentially, so several may have the same target address. */
static void scatter_values(builder *b, view target, const view *indirect_offsets, view values, reducer reducer_kind) {
  const type_kernels *kernels = &kernels_by_type[target.buffer->type];
  view views[] = {target, values,
                  broadcast_to(indirect_offsets ? *indirect_offsets : as_type(b, whole(b, 0), OPF_TYPE_I64), &values)};
  const bool is_sequential = reducer_kind == LAST && !indirect_offsets;
  simplify_views(3, views, is_sequential ? 3 : indirect_offsets != NULL);
  const int vector_axis = find_unit_stride_axis(&views[0]);
  const bool has_rows = vector_axis >= 0 && views[2].strides[vector_axis] == 0 &&
                        (!is_sequential || vector_axis == 0) &&
                        (views[1].strides[vector_axis] <= 1 || views->shape[vector_axis] >= LONG_AXIS);
  if (b->backend->is_device && !indirect_offsets && !is_sequential &&
      find_kernel_code(b, kernels->land_rows[reducer_kind])) {
    move_conflicting_axes_outward(views, 3, find_kernel_code(b, kernels->land_rows[reducer_kind])->rank);
    emit_kernel(b, kernels->land_rows[reducer_kind], 3, views);
    return;
  }
  if (has_rows) {
    move_axis(3, views, vector_axis, 0);
    views[1] = is_contiguous_or_broadcast(&views[1]) ? views[1] : pack_view(b, views[1]);
  } else if (!indirect_offsets && !is_sequential) {
    move_axis(3, views, find_unit_stride_axis(&views[1]) > 0 ? find_unit_stride_axis(&views[1]) : 0, 0);
    move_long_axis_innermost(3, views);
  }
  step *added = emit_kernel(
      b, (has_rows && !b->backend->is_device ? kernels->land_rows : kernels->land_elements)[reducer_kind], 3, views);
  added->operands[0].extra_extent = indirect_offsets ? get_max_indirect_offset(indirect_offsets) : 0;
}

/* Returns how many elements of `shape` are contiguous in `factor`. */
static int64_t get_row_length(view factor, const view *shape) {
  memcpy(factor.shape, shape->shape, sizeof factor.shape);
  factor = collapse_broadcast(factor);
  simplify_views(1, &factor, 0);
  return factor.strides[0] == 1 ? factor.shape[0] : 0;
}

/* A contraction is fastest along the factor with the longer rows, whatever the layout of `target`. */
static view new_totals(builder *b, const view *shape, view target, view values) {
  if (!values.producer || !values.producer->site->is_product) {
    return new_view_like(b, values.buffer->type, shape, 2, (view[]){target, values});
  }
  const view factors[] = {broadcast_to(values.producer->inputs[0], &values),
                          broadcast_to(values.producer->inputs[1], &values)};
  const int inner = get_row_length(factors[1], shape) > get_row_length(factors[0], shape);
  view guides[] = {*shape, factors[inner], factors[!inner]};
  const int64_t length = get_row_length(factors[inner], shape);
  for (int axis = 0; axis < shape->rank; axis++) {
    const int64_t stride = factors[inner].strides[axis];
    guides[0].strides[axis] = stride == 0 ? 2 : (stride > 0 && stride < length ? 1 : 3);
  }
  return new_view_like(b, values.buffer->type, shape, 3, guides);
}

view copy_view(builder *b, view source) {
  const view copy = new_view(b, source.buffer->type, source.rank, source.shape);
  write_copy(b, copy, source);
  return copy;
}

void write_values(builder *b, view target, const view *indirect_offsets, view values, reducer reducer_kind,
                  bool accumulates) {
  view distinct = collapse_broadcast(target);
  for (int axis = 0; indirect_offsets && axis < target.rank; axis++) {
    distinct.shape[axis] = indirect_offsets->strides[axis] != 0 ? target.shape[axis] : distinct.shape[axis];
  }
  if (count_elements(&distinct) != count_elements(&target) && reducer_kind != LAST) {
    const view totals = accumulates ? new_totals(b, &distinct, target, values) : distinct;
    write_reduction(b, broadcast_to(totals, &values), values, reducer_kind);
    if (accumulates) {
      scatter_values(b, distinct,
                     indirect_offsets ? (view[]){broadcast_to(collapse_broadcast(*indirect_offsets), &distinct)} : NULL,
                     totals, reducer_kind);
    }
  } else if (accumulates && (indirect_offsets || reducer_kind != LAST || !is_injective(&target))) {
    scatter_values(b, target, indirect_offsets, values, reducer_kind);
  } else {
    write_copy(b, target, values);
  }
}

static void reverse_gather(builder *b, const tape_entry *self) {
  const gather_entry *gather = (const gather_entry *)self;
  if (has_gradient(&gather->result)) {
    add_gradient(b, gather->source, &gather->indirect_offsets, get_gradient(b, gather->result));
  }
}

view gather_values(builder *b, view source, const view *indirect_offsets) {
  if (!indirect_offsets) {
    return source;
  }
  const type_kernels *kernels = &kernels_by_type[source.buffer->type];
  const view shape = get_broadcast_shape(b, 2, (view[]){source, *indirect_offsets});
  view views[] = {shape, broadcast_to(source, &shape), broadcast_to(*indirect_offsets, &shape)};
  view guides[] = {shape, get_statement_layout(b) ? *get_statement_layout(b) : views[2], views[1]};
  const int vector_axis = find_unit_stride_axis(&views[1]);
  for (int axis = 0; vector_axis >= 0 && views[2].strides[vector_axis] == 0 && axis < shape.rank; axis++) {
    guides[0].strides[axis] = axis == vector_axis ? 1 : 2;
  }
  const view result = views[0] = new_view_like(b, source.buffer->type, &shape, 3, guides);
  gather_entry *gather = record_tape_entry(b, &result, 1, &source, sizeof *gather, reverse_gather);
  if (gather) {
    *gather = (gather_entry){gather->entry, result, views[1], views[2]};
  }
  simplify_views(3, views, 0);
  const bool has_rows = views[1].strides[0] == 1 && views[2].strides[0] == 0 && views->shape[0] >= SHORT_AXIS;
  emit_kernel(b, has_rows ? kernels->gather_rows : kernels->gather_elements, 3, views)->operands[1].extra_extent =
      get_max_indirect_offset(indirect_offsets);
  return result;
}

view check_and_scale_indices(builder *b, view indices, int64_t limit, int64_t scale, int error_status) {
  const view shape = indices;
  indices = collapse_broadcast(indices);
  if (limit == 0 && count_elements(&indices) > 0 && b->plan_request->bound_count >= 0) {
    raise_status(b, error_status, "%s", opf_status_text(error_status));
  }
  const view scaled = new_view_like(b, OPF_TYPE_I64, &indices, 1, &indices);
  const view status = new_view(b, OPF_TYPE_I64, 0, NULL);
  view settings = new_constant(b, OPF_TYPE_I64, 1, 3, (const int64_t[]){limit, scale, error_status});
  status.buffer->slot = SLOT_STATUS;
  settings.rank = 0;
  view views[] = {scaled, indices, broadcast_to(status, &indices), broadcast_to(settings, &indices)};
  simplify_views(4, views, 0);
  emit_kernel(b, KERNEL_CHECK, 4, views);
  scaled.buffer->max_offset = scale < 0 ? INT64_MAX / 4 : (limit - 1) * scale;
  return broadcast_to(scaled, &shape);
}
