/* Reduces one axis at a time. A stage is horizontal (vectorized along the reduced axis) if that axis is contiguous, and
   otherwise vertical (vectorized across it). */
#include "builder.h"

enum {
  MIN_VECTOR_EXTENT = 8,
  MIN_CHUNKED_WIDTH = 512,
  CHUNK_ROW_COUNT = 16,
  MAX_UNCHUNKED_ROWS = 64,
  MIN_WORKGROUP_EXTENT = 128
};

/* `views` has the target and then the inputs of `expression`. If that is null, the only input is the reduction
   operand. */
typedef struct {
  view views[OPERANDS];
  int count;
  const site *expression;
  reducer reducer_kind;
} reduction;

static bool is_reduced(const reduction *state, int axis) {
  return state->views->strides[axis] == 0 && state->views->shape[axis] > 1;
}

static bool are_inputs_contiguous(const reduction *state, int axis, bool may_broadcast) {
  bool has_unit_stride = false;
  for (const view *input = state->views + 1; input < state->views + state->count; input++) {
    if (input->strides[axis] != 1 && !(input->strides[axis] == 0 && may_broadcast)) {
      return false;
    }
    has_unit_stride = has_unit_stride || input->strides[axis] == 1;
  }
  return has_unit_stride;
}

static void materialize_operand(builder *b, reduction *state) {
  if (state->expression) {
    const view values = new_view_like(b, state->expression->type, state->views, state->count - 1, state->views + 1);
    write_map(b, values, state->expression, state->views + 1);
    *state = (reduction){{state->views[0], values}, 2, NULL, state->reducer_kind};
  }
}

static int choose_vector_axis(const reduction *state, int reduced_axis) {
  int vector_axis = -1;
  for (int axis = state->views->rank - 1; axis >= 0; axis--) {
    const bool is_long = state->views->shape[axis] >= MIN_VECTOR_EXTENT;
    vector_axis =
        axis != reduced_axis && (vector_axis < 0 || is_long || state->views->shape[vector_axis] < MIN_VECTOR_EXTENT)
            ? axis
            : vector_axis;
  }
  return vector_axis;
}

/* Moves the axes of the next stage to the front, and returns whether the stage is horizontal. */
static bool arrange_stage(builder *b, reduction *state) {
  int reduced_axis = 0;
  while (!is_reduced(state, reduced_axis)) {
    reduced_axis++;
  }
  const int vector_axis = choose_vector_axis(state, reduced_axis);
  const bool is_short = vector_axis >= 0 && state->views->shape[reduced_axis] < MIN_VECTOR_EXTENT &&
                        state->views->shape[vector_axis] >= MIN_VECTOR_EXTENT;
  const bool uses_one_work_item = b->backend->is_device && state->views->shape[reduced_axis] < MIN_WORKGROUP_EXTENT;
  const bool is_horizontal =
      vector_axis < 0 || (!is_short && !uses_one_work_item && are_inputs_contiguous(state, reduced_axis, true));
  move_axis(state->count, state->views, reduced_axis, 0);
  if (!is_horizontal) {
    move_axis(state->count, state->views, vector_axis < reduced_axis ? vector_axis + 1 : vector_axis, 0);
  }
  /* Device kernels accept any strides, but not every expression has a vertical kernel. */
  if (b->backend->is_device && state->expression && !is_horizontal && !find_kernel_code(b, state->expression->across)) {
    materialize_operand(b, state);
  } else if (!b->backend->is_device && !are_inputs_contiguous(state, 0, is_horizontal)) {
    materialize_operand(b, state);
    if (state->views[1].strides[0] != 1) {
      state->views[1] = pack_expanded_view(b, state->views[1]);
    }
  }
  return is_horizontal;
}

static void emit_stage(builder *b, const reduction *state, bool is_horizontal, const view *views) {
  const type_kernels *kernels = &kernels_by_type[views->buffer->type];
  const int unfused_kernel = (is_horizontal ? kernels->along : kernels->across)[state->reducer_kind];
  emit_kernel(
      b, state->expression ? (is_horizontal ? state->expression->along : state->expression->across) : unfused_kernel,
      state->count, views);
}

/* Reducing CHUNK_ROW_COUNT wide rows at a time keeps the memory accesses sequential. */
static view reduce_in_chunks(builder *b, const reduction *state) {
  const int64_t row_count = state->views->shape[1];
  view shape = state->views[0];
  shape.shape[1] = (row_count + CHUNK_ROW_COUNT - 1) / CHUNK_ROW_COUNT;
  const view totals = new_packed(b, shape.buffer->type, &shape);
  view chunks[OPERANDS];
  view remainder[OPERANDS];
  for (int operand_index = 1; operand_index < state->count; operand_index++) {
    chunks[operand_index] = split_axis(state->views[operand_index], 1, CHUNK_ROW_COUNT);
    remainder[operand_index] = slice_view(state->views[operand_index], 1, row_count - row_count % CHUNK_ROW_COUNT,
                                          row_count % CHUNK_ROW_COUNT);
  }
  chunks[0] = slice_view(totals, 1, 0, row_count / CHUNK_ROW_COUNT);
  chunks[0].shape[shape.rank] = CHUNK_ROW_COUNT;
  chunks[0].strides[chunks[0].rank++] = 0;
  move_axis(state->count, chunks, shape.rank, 1);
  remainder[0] = slice_view(totals, 1, shape.shape[1] - 1, row_count % CHUNK_ROW_COUNT);
  remainder[0].strides[1] = 0;
  emit_stage(b, state, false, chunks);
  emit_stage(b, state, false, remainder);
  return totals;
}

/* Returns true once the target is written. */
static bool reduce_one_axis(builder *b, reduction *state) {
  simplify_views(state->count, state->views, 1);
  const bool is_horizontal = arrange_stage(b, state);
  const int reduced_axis = is_horizontal ? 0 : 1;
  const view target = state->views[0];
  view shape = target;
  shape.shape[reduced_axis] = 1;
  const view distinct = collapse_broadcast(shape);
  const bool is_last = count_elements(&distinct) == count_elements(&shape);
  view totals = shape;
  const bool is_chunked = !is_horizontal && !b->backend->is_device && shape.shape[0] >= MIN_CHUNKED_WIDTH &&
                          target.shape[1] > MAX_UNCHUNKED_ROWS;
  if (is_chunked) {
    totals = reduce_in_chunks(b, state);
  } else {
    if (!is_last || (!is_horizontal && target.strides[0] != 1)) {
      totals = new_packed(b, target.buffer->type, &shape); /* NOLINT(*NullDereference): a target has a buffer */
    }
    state->views[0] = broadcast_to(totals, &target);
    emit_stage(b, state, is_horizontal, state->views);
  }
  *state = (reduction){{broadcast_to(shape, &totals), totals}, 2, NULL, state->reducer_kind};
  if (is_last && !is_chunked) {
    write_copy(b, shape, totals);
  }
  return is_last && !is_chunked;
}

void write_reduction(builder *b, view target, view values, reducer reducer_kind) {
  const producer *source = values.producer;
  reduction state = {{target, values}, 2, NULL, reducer_kind};
  if (target.buffer->type == OPF_TYPE_F16) {
    raise_status(b, OPF_BAD_TYPE, "f16 is for storage only: it can be moved, but not computed with");
  }
  if (count_elements(&values) == 0) {
    const view distinct = collapse_broadcast(target);
    write_copy(b, distinct, broadcast_to(get_identity(b, reducer_kind, target.buffer->type), &distinct));
    return;
  }
  if (source && source->site->is_product && reducer_kind == SUM &&
      write_contraction(b, target, broadcast_to(source->inputs[0], &values),
                        broadcast_to(source->inputs[1], &values))) {
    return;
  }
  if (source && source->site->reducer == reducer_kind && find_kernel_code(b, source->site->along)) {
    state.expression = source->site;
    state.count = source->site->count + 1;
    for (int input = 0; input < source->site->count; input++) {
      state.views[input + 1] = broadcast_to(source->inputs[input], &values);
    }
  }
  while (!reduce_one_axis(b, &state)) {
  }
}
