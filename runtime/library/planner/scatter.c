/* The left side of an index statement: allocates the result, and stores the values of each loop partition in it. */
#include "statement.h"

static int get_index_variable(const view *index) {
  int found = -1;
  for (int axis = 0; axis < MAX_AXES; axis++) {
    found = index->strides[axis] == 0 ? found : (index->strides[axis] == 1 && found == -1 ? axis : -2);
  }
  return index->offset == 0 ? found : -2;
}

/* An undeclared result has one axis for each of its indices. */
static void infer_result(builder *b, value index) {
  statement *s = b->statement;
  value indices = spliced(b, index);
  s->axis_map.group_count = index->count;
  for (int item = 0; item < index->count; item++) {
    s->axis_map.group_sizes[item] = index->items[item]->kind == LIST ? index->items[item]->count : 1;
  }
  s->result.rank = indices->count;
  for (int axis = 0; axis < indices->count; axis++) {
    s->axis_map.axes[axis] = axis;
    s->result.shape[axis] =
        indices->items[axis]->kind == INDEX ? s->domain.extents[get_index_variable(indices->items[axis]->view)] : 1;
  }
}

/* Whether each axis is indexed by one distinct variable. Writes the variables' numbers to `variables->strides`. */
static bool is_simple_index(const statement *s, const value *index, view *variables) {
  unsigned seen = 0;
  for (int axis = 0; axis < s->result.rank; axis++) {
    const int variable = index[axis]->kind == INDEX ? get_index_variable(index[axis]->view) : -1;
    const bool is_single = index[axis]->kind == WHOLE && index[axis]->whole == 0 && s->result.shape[axis] == 1;
    if (!is_single && (variable < 0 || seen >> variable & 1 || s->domain.extents[variable] != s->result.shape[axis])) {
      return false;
    }
    seen |= is_single ? 0 : 1U << variable;
    variables->strides[axis] = variable;
  }
  return !s->initial_value;
}

/* Temporaries use the result's axis order, with the reduction axes just outside its innermost axis. */
static void suggest_layout(statement *s) {
  int64_t min_stride = INT64_MAX / 4;
  s->layout = get_iteration_space(s, &s->domain);
  for (int axis = 0; axis < s->rank; axis++) {
    const int64_t stride =
        s->destination.strides[axis] < 0 ? -s->destination.strides[axis] : s->destination.strides[axis];
    s->layout.strides[axis] = 2 * stride;
    min_stride = stride > 0 && stride < min_stride ? stride : min_stride;
  }
  for (int axis = 0; axis < s->rank; axis++) {
    s->layout.strides[axis] += s->layout.strides[axis] == 0 ? 2 * min_stride + 1 : 0;
  }
}

void aim(builder *b, value index) {
  statement *s = b->statement;
  if (s->declared) {
    s->result = *s->declared;
    s->axis_map = get_axis_map(s->declared, NULL, NULL);
  } else {
    infer_result(b, index);
  }
  value ordered[MAX_AXES];
  view footprint;
  order_indices(b, &s->result, &s->axis_map, index, ordered);
  s->has_simple_index = is_simple_index(s, ordered, &s->result);
  const bool is_inside = is_partition_empty(s) || find_footprint(b, &s->result, ordered, &footprint);
  int64_t shape[MAX_AXES];
  int64_t leading_padding[MAX_AXES];
  for (int axis = 0; axis < s->result.rank; axis++) {
    leading_padding[axis] = is_inside || footprint.strides[axis] > 0 ? 0 : -footprint.strides[axis];
    const int64_t limit = is_inside ? 0 : footprint.strides[axis] + footprint.shape[axis];
    shape[axis] = checked_add(b, leading_padding[axis], limit > s->result.shape[axis] ? limit : s->result.shape[axis]);
  }
  view inside = s->padded = new_view(b, OPF_TYPE_BOOL, s->result.rank, shape);
  for (int axis = 0; axis < s->result.rank; axis++) {
    inside = slice_view(inside, axis, leading_padding[axis], s->result.shape[axis]);
  }
  s->destination = is_partition_empty(s) && !s->has_simple_index
                       ? (view){.buffer = inside.buffer}
                       : compute_address(b, &inside, ordered, &s->indirect_offsets);
  s->result.offset = inside.offset;
  suggest_layout(s);
  s->has_output_index = true;
}

/* With a simple index, the result is a permuted view of `values`, which has one axis for each variable. */
static void set_result_view(statement *s, view values) {
  for (int axis = 0; axis < s->result.rank; axis++) {
    s->result.strides[axis] = s->result.strides[axis] < 0 ? 0 : values.strides[s->result.strides[axis]];
  }
  s->result.buffer = values.buffer;
  s->result.offset = values.offset;
}

static void store_simple_result(builder *b, view values, reducer reducer_kind) {
  statement *s = b->statement;
  view shape = values;
  bool reduces = false;
  for (int axis = 0; axis < s->rank; axis++) {
    bool is_parallel_axis = false;
    for (int result_axis = 0; result_axis < s->result.rank; result_axis++) {
      is_parallel_axis = is_parallel_axis || s->result.strides[result_axis] == axis;
    }
    shape.shape[axis] = is_parallel_axis ? values.shape[axis] : 1;
    reduces = reduces || !is_parallel_axis;
  }
  if (reduces) {
    const bool follows_values = !s->declared && !(values.producer && values.producer->site->is_product);
    const view guides[] = {values, s->layout};
    const view totals = new_view_like(b, values.buffer->type, &shape, 1 + follows_values, guides + !follows_values);
    store_values(b, broadcast_to(totals, &values), NULL, values, reducer_kind, false, NULL);
    values = totals;
  }
  set_result_view(s, values);
}

static void initialize_result(builder *b, opf_element type, reducer reducer_kind) {
  statement *s = b->statement;
  view written = s->destination;
  written.rank = s->rank;
  memcpy(written.shape, s->domain.extents, sizeof written.shape);
  s->padded.buffer->type = type;
  s->result.buffer = s->padded.buffer;
  memcpy(s->result.strides, s->padded.strides, sizeof s->result.strides);
  s->accumulates = s->initial_value || s->indirect_offsets ||
                   (s->reducer_kind != NO_REDUCER && !is_injective((view[]){collapse_broadcast(written)}));
  if (s->initial_value) {
    store_copy(b, s->result, *s->initial_value);
  } else if (s->accumulates || is_partition_empty(s) || !covers_buffer((view[]){collapse_broadcast(written)})) {
    write_copy(b, s->padded, broadcast_to(get_identity(b, reducer_kind, type), &s->padded));
  }
}

bool land(builder *b, value right_side) {
  statement *s = b->statement;
  const reducer reducer_kind = s->reducer_kind != NO_REDUCER ? s->reducer_kind : (s->initial_value ? LAST : SUM);
  const view *typed = s->has_started ? &s->result : s->declared;
  view values = typed ? as_type(b, right_side, typed->buffer->type) : resolve_weak_type(b, right_side);
  if (s->reducer_kind == SUM && values.buffer->type == OPF_TYPE_BOOL) {
    values = as_type(b, tensor(b, values), OPF_TYPE_I64);
  }
  if (s->mask) {
    values = resolve_weak_type(
        b, choose(b, s->mask, tensor(b, values), tensor(b, get_identity(b, reducer_kind, values.buffer->type))));
  }
  const view space = get_iteration_space(s, &s->current);
  values = broadcast_to(restrict_view(b, values), &space);
  if (s->has_simple_index && !s->has_started && !s->current.next) {
    store_simple_result(b, values, reducer_kind);
    return false;
  }
  if (!s->has_started) {
    initialize_result(b, values.buffer->type, reducer_kind);
  }
  if (!is_partition_empty(s)) {
    const view *indirect_offsets = s->indirect_offsets ? (view[]){broadcast_to(*s->indirect_offsets, &space)} : NULL;
    store_values(b, broadcast_to(restrict_address(b, s->destination), &space), indirect_offsets, values, reducer_kind,
                 s->accumulates, s->initial_value ? (view[]){s->result, *s->initial_value} : NULL);
  }
  s->has_started = true;
  s->mask = NULL;
  const loop_partition *next = s->current.next;
  s->current = next ? *next : s->current;
  return next != NULL;
}

value end_statement(builder *b) {
  statement *s = b->statement;
  b->statement = NULL;
  s->axis_map.name = s->name;
  s->result.axis_map = &s->axis_map;
  s->result.producer = NULL;
  s->result.is_weak = false;
  return tensor(b, s->result);
}
