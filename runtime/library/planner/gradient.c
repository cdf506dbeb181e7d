/* The backward pass. Each operation on an active buffer records a tape entry, and the tape is then run in reverse. A
   buffer's gradient has the buffer's layout, so the same offset and strides address both. */
#include "builder.h"

typedef struct {
  tape_entry entry;
  view target, values;
  const view *indirect_offsets, *start, *start_values;
  reducer reducer_kind;
} store_entry;

typedef struct {
  tape_entry entry;
  const declared_derivatives *declared;
  const value *inputs;
  value *frame;
} derivative_entry;

void *record_tape_entry(builder *b, const view *result, int count, const view *sources, size_t bytes,
                        void (*reverse)(builder *b, const tape_entry *self)) {
  bool is_active = false;
  for (const view *source = sources; source < sources + count; source++) {
    is_active = is_active || source->buffer->is_active;
  }
  if (!is_active || b->is_in_backward_pass || !is_float(result->buffer->type)) {
    return NULL;
  }
  tape_entry *entry = allocate(b, bytes);
  *entry = (tape_entry){b->tape, reverse};
  result->buffer->is_active = true;
  return b->tape = entry;
}

void run_tape(builder *b) {
  b->is_in_backward_pass = true;
  for (const tape_entry *entry = b->tape; entry; entry = entry->previous) {
    entry->reverse(b, entry);
  }
}

bool has_gradient(const view *input) { return input->buffer->pending_gradient || input->buffer->gradient; }

/* If `primal` is a permutation of its buffer's base view, permutes `values` to the base view's axis order if `to_base`,
   or else from it. */
static bool permute_axes(const view *primal, const view *values, bool to_base, view *reordered) {
  const view *base_view = primal->buffer->base_view;
  const view *from = to_base ? primal : base_view;
  const view *to = to_base ? base_view : primal;
  bool is_same = true;
  *reordered = (view){.buffer = values->buffer, .offset = values->offset, .rank = to->rank};
  for (int axis = 0; axis < to->rank; axis++) {
    int source_axis = 0;
    while (source_axis < from->rank &&
           (from->strides[source_axis] != to->strides[axis] || from->shape[source_axis] != to->shape[axis])) {
      source_axis++;
    }
    if (source_axis == from->rank && to->shape[axis] != 1) {
      return false;
    }
    reordered->shape[axis] = to->shape[axis];
    reordered->strides[axis] = to->shape[axis] == 1 ? 0 : values->strides[source_axis];
    is_same = is_same && (source_axis == axis || to->shape[axis] == 1);
  }
  reordered->producer = is_same && from->rank == to->rank ? values->producer : NULL;
  return primal->offset == 0 && covers_buffer(primal);
}

static bool has_same_strides(const view *a, const view *other) {
  bool is_same = true;
  for (int axis = 0; axis < a->rank; axis++) {
    is_same = is_same && (a->shape[axis] == 1 || a->strides[axis] == other->strides[axis]);
  }
  return is_same;
}

static view rebase_view(view primal, buffer *other, int64_t offset) {
  primal.buffer = other;
  primal.offset += offset;
  primal.producer = NULL;
  primal.axis_map = NULL;
  primal.is_weak = false;
  return primal;
}

/* The new buffer is initialized with the accumulated gradient, unless `is_overwritten`. */
static void allocate_gradient(builder *b, buffer *primal, bool is_overwritten) {
  if (primal->uncleared_region) {
    write_copy(b, *primal->uncleared_region,
               broadcast_to(as_type(b, whole(b, 0), primal->type), primal->uncleared_region));
    primal->uncleared_region = NULL;
  }
  if (primal->gradient) {
    return;
  }
  const view gradient = rebase_view(*primal->base_view, new_view(b, primal->type, 1, &primal->count).buffer, 0);
  if (!is_overwritten) {
    write_copy(
        b, gradient,
        broadcast_to(primal->pending_gradient ? *primal->pending_gradient : as_type(b, whole(b, 0), primal->type),
                     &gradient));
  }
  primal->gradient = gradient.buffer;
  primal->pending_gradient = NULL;
}

view materialize_gradient(builder *b, view primal) {
  allocate_gradient(b, primal.buffer, false);
  return rebase_view(primal, primal.buffer->gradient, 0);
}

view get_gradient(builder *b, view primal) {
  const view *pending = primal.buffer->pending_gradient;
  const view distinct = collapse_broadcast(primal);
  view reordered;
  if (pending && permute_axes(&distinct, pending, false, &reordered)) {
    reordered.producer = NULL;
    return broadcast_to(reordered, &primal);
  }
  return pending && has_same_strides(primal.buffer->base_view, pending)
             ? rebase_view(primal, pending->buffer, pending->offset)
             : materialize_gradient(b, primal);
}

view get_final_gradient(builder *b, view primal) {
  return primal.buffer->pending_gradient ? *primal.buffer->pending_gradient : materialize_gradient(b, primal);
}

static bool has_same_elements(view a, view other) {
  simplify_views(1, &a, 0);
  simplify_views(1, &other, 0);
  other.buffer = a.buffer;
  return is_same_view(&a, &other);
}

static int64_t get_axis_index(const view *base_view, int axis, int64_t address) {
  return base_view->shape[axis] > 1 ? address / base_view->strides[axis] % base_view->shape[axis] : 0;
}

/* If `primal` is a rectangular slice of `outer`, writes its start indices to `starts` and the slice to `box`. Both have
   the axes of the buffer's base view. */
static bool find_box(const view *primal, const view *outer, int64_t *starts, view *box) {
  const view *base_view = primal->buffer->base_view;
  int64_t last = primal->offset;
  for (int axis = 0; axis < primal->rank; axis++) {
    last += primal->strides[axis] * (primal->shape[axis] - 1);
  }
  *box = *outer;
  for (int axis = 0; axis < base_view->rank; axis++) {
    const int64_t first = get_axis_index(base_view, axis, primal->offset);
    const int64_t count = get_axis_index(base_view, axis, last) + 1 - first;
    starts[axis] = first - get_axis_index(base_view, axis, outer->offset);
    if (starts[axis] < 0 || count < 1 || starts[axis] + count > outer->shape[axis]) {
      return false;
    }
    *box = slice_view(*box, axis, starts[axis], count);
  }
  return has_same_elements(*box, *primal);
}

/* Copies the gradient of a slice, and zeroes only the regions around it. Zeroing the last region is deferred, because
   the next part of a split may overwrite it. */
static bool write_box(builder *b, view primal, view values) {
  buffer *owner = primal.buffer;
  const view *outer = has_gradient(&primal) ? owner->uncleared_region : owner->base_view;
  int64_t starts[MAX_AXES] = {0};
  view box;
  if (!outer || !find_box(&primal, outer, starts, &box)) {
    return false;
  }
  owner->uncleared_region = NULL;
  allocate_gradient(b, owner, true);
  view remaining = rebase_view(*outer, owner->gradient, 0);
  for (int axis = 0; axis < box.rank; axis++) {
    const int64_t limit = starts[axis] + box.shape[axis];
    const view slabs[] = {slice_view(remaining, axis, 0, starts[axis]),
                          slice_view(remaining, axis, limit, remaining.shape[axis] - limit)};
    for (const view *slab = slabs; slab < slabs + 2; slab++) {
      if (count_elements(slab) > 0) {
        allocate_gradient(b, owner, true);
        owner->uncleared_region = duplicate(b, slab, sizeof *slab);
      }
    }
    remaining = slice_view(remaining, axis, starts[axis], box.shape[axis]);
  }
  write_copy(b, rebase_view(primal, owner->gradient, 0), values);
  return true;
}

void add_gradient(builder *b, view primal, const view *indirect_offsets, view values) {
  buffer *owner = primal.buffer;
  if (!owner->is_active || count_elements(&values) == 0) {
    return;
  }
  values = as_type(b, tensor(b, values), owner->type);
  view reordered;
  if (!indirect_offsets && !owner->gradient && covers_buffer(&primal) && primal.offset == 0) {
    const bool is_reordered = permute_axes(&primal, &values, true, &reordered);
    if (is_reordered || has_same_strides(&primal, &values)) {
      reordered = is_reordered ? reordered : rebase_view(*owner->base_view, values.buffer, values.offset);
      reordered = owner->pending_gradient
                      ? *operate(b, PLUS, tensor(b, *owner->pending_gradient), tensor(b, reordered))->view
                      : reordered;
      owner->pending_gradient = duplicate(b, &reordered, sizeof reordered);
      return;
    }
  }
  if (!indirect_offsets && write_box(b, primal, values)) {
    return;
  }
  const view distinct = collapse_broadcast(primal);
  const bool is_first = !has_gradient(&primal) && !indirect_offsets && covers_buffer(&distinct);
  allocate_gradient(b, owner, is_first);
  write_values(b, rebase_view(primal, owner->gradient, 0), indirect_offsets, values, SUM, !is_first);
}

/* Of the values stored to one element, only the last has a gradient, and the element's previous value has none. */
static view differentiate_last(builder *b, const store_entry *stored) {
  const view gradient = materialize_gradient(b, stored->target);
  view gradients = gather_values(b, gradient, stored->indirect_offsets);
  if (!stored->indirect_offsets) {
    gradients = new_view_like(b, gradient.buffer->type, &gradient, 1, &stored->values);
    write_copy(b, gradients, gradient);
  }
  const view zero = as_type(b, whole(b, 0), gradient.buffer->type);
  write_values(b, gradient, stored->indirect_offsets, broadcast_to(zero, &gradient), LAST, true);
  if (!stored->indirect_offsets && is_injective(&gradient)) {
    return gradients;
  }
  view last_writers = rebase_view(gradient, new_view(b, OPF_TYPE_I64, 1, &gradient.buffer->count).buffer, 0);
  for (int axis = 0; stored->indirect_offsets && axis < last_writers.rank; axis++) {
    last_writers.shape[axis] =
        stored->indirect_offsets->strides[axis] == 0 && last_writers.strides[axis] != 0 ? 1 : last_writers.shape[axis];
  }
  const view *indirect_offsets =
      stored->indirect_offsets ? (view[]){broadcast_to(collapse_broadcast(*stored->indirect_offsets), &last_writers)}
                               : NULL;
  const view write_order = new_view(b, OPF_TYPE_I64, last_writers.rank, last_writers.shape);
  emit_kernel(b, ramp_kernel, 1,
              (view[]){{write_order.buffer, .rank = 1, .shape = {write_order.buffer->count}, .strides = {1}}})
      ->untiled_axes = 1;
  write_values(b, last_writers, indirect_offsets, write_order, LAST, true);
  value is_last =
      operate(b, EQUAL, tensor(b, gather_values(b, last_writers, indirect_offsets)), tensor(b, write_order));
  return *choose(b, is_last, tensor(b, gradients), tensor(b, zero))->view;
}

static view index_flat_buffer(builder *b, const view *target, const view *indirect_offsets, const view *values) {
  view rebased = rebase_view(*target, values->buffer, values->offset);
  return gather_values(b, collapse_broadcast(rebased), indirect_offsets);
}

/* The rule's operands are `values`, the result, its gradient and the helpers. `flat` holds all but the first, in the
   result's layout. */
static view apply_chain_rule(builder *b, const reducer_rule *rule, const view *target, const view *indirect_offsets,
                             view values, const view *flat) {
  view operands[5] = {values};
  for (int operand_index = 0; operand_index < 2 + rule->helper_count; operand_index++) {
    operands[operand_index + 1] = index_flat_buffer(b, target, indirect_offsets, &flat[operand_index]);
  }
  return broadcast_to(apply_formula(b, rule->chain, operands), &values);
}

static view differentiate_reducer(builder *b, const store_entry *stored) {
  buffer *result = stored->target.buffer;
  const reducer_rule *rule = kernels_by_type[result->type].gradients[stored->reducer_kind];
  view flat[4] = {{result, .rank = 1, .shape = {result->count}, .strides = {1}}};
  flat[1] = stored->start ? materialize_gradient(b, flat[0]) : get_gradient(b, flat[0]);
  const view results = index_flat_buffer(b, &stored->target, stored->indirect_offsets, &flat[0]);
  for (int helper = 0; helper < rule->helper_count; helper++) {
    const view totals = flat[2 + helper] = new_view(b, result->type, 1, &result->count);
    const bool accumulates =
        stored->start || stored->indirect_offsets || !covers_buffer((view[]){collapse_broadcast(stored->target)});
    if (accumulates) {
      write_copy(b, totals, broadcast_to(get_identity(b, rule->reducers[helper], result->type), &totals));
    }
    if (stored->start) {
      const view initial_helper =
          apply_formula(b, rule->helpers[helper], (view[]){*stored->start_values, *stored->start});
      write_copy(b, rebase_view(*stored->start, totals.buffer, 0), broadcast_to(initial_helper, stored->start));
    }
    const view values = apply_formula(b, rule->helpers[helper], (view[]){stored->values, results});
    write_values(b, rebase_view(stored->target, totals.buffer, 0), stored->indirect_offsets,
                 broadcast_to(values, &stored->values), rule->reducers[helper], accumulates);
  }
  if (rule->divides) {
    flat[1] = *operate(b, OVER, tensor(b, flat[1]), tensor(b, flat[2]))->view;
  }
  if (flat[1].strides[0] != 1) {
    flat[1] = copy_view(b, flat[1]);
  }
  const view gradients = apply_chain_rule(b, rule, &stored->target, stored->indirect_offsets, stored->values, flat);
  if (stored->start) {
    const view initial_gradient = apply_chain_rule(b, rule, stored->start, NULL, *stored->start_values, flat);
    result->gradient = new_view(b, result->type, 1, &result->count).buffer;
    write_copy(b, materialize_gradient(b, *stored->start), initial_gradient);
  }
  return gradients;
}

static void reverse_store(builder *b, const tape_entry *self) {
  const store_entry *stored = (const store_entry *)self;
  if (!has_gradient(&stored->target) || count_elements(&stored->values) == 0) {
    return;
  }
  view gradients;
  if (stored->reducer_kind == SUM) {
    gradients = stored->indirect_offsets
                    ? gather_values(b, materialize_gradient(b, stored->target), stored->indirect_offsets)
                    : get_gradient(b, stored->target);
  } else {
    gradients = stored->reducer_kind == LAST ? differentiate_last(b, stored) : differentiate_reducer(b, stored);
  }
  add_gradient(b, stored->values, NULL, broadcast_to(gradients, &stored->values));
}

void store_values(builder *b, view target, const view *indirect_offsets, view values, reducer reducer_kind,
                  bool accumulates, const view *start) {
  write_values(b, target, indirect_offsets, values, reducer_kind, accumulates);
  store_entry *stored =
      record_tape_entry(b, &target, 2, (view[]){values, start ? *start : values}, sizeof *stored, reverse_store);
  if (stored) {
    values.producer = NULL;
    *stored = (store_entry){stored->entry, target, values,
                            indirect_offsets ? duplicate(b, indirect_offsets, sizeof *indirect_offsets) : NULL,
                            .reducer_kind = reducer_kind};
    if (start) {
      stored->start = duplicate(b, &start[0], sizeof *start);
      stored->start_values = duplicate(b, &start[1], sizeof *start);
    }
  }
}

/* An empty slice of an axis of size 1 has a stride of 0, which store_values would treat as an empty sum. */
void store_copy(builder *b, view target, view source) {
  if (count_elements(&target) > 0) {
    store_values(b, target, nullptr, source, SUM, false, nullptr);
  }
}

value stop_gradient(builder *b, value x) {
  return x->kind == TENSOR && x->view->buffer->is_active ? tensor(b, create_alias(b, *x->view)) : x;
}

const value *before_formula(builder *b, const declared_derivatives *declared, value *frame) {
  const value *inputs = duplicate(b, frame, (size_t)declared->input_count * sizeof(value));
  for (int input = 0; declared->covers_all_results && input < declared->input_count; input++) {
    frame[input] = stop_gradient(b, frame[input]);
  }
  return inputs;
}

static void reverse_declared(builder *b, const tape_entry *self) {
  const derivative_entry *entry = (const derivative_entry *)self;
  const declared_derivatives *declared = entry->declared;
  const view *result = entry->frame[declared->result]->view;
  if (!has_gradient(result)) {
    return;
  }
  entry->frame[declared->gradient] = tensor(b, get_gradient(b, *result));
  for (int input = 0; input < declared->input_count; input++) {
    value primal = entry->inputs[input];
    if (primal->kind == TENSOR && primal->view->buffer->is_active && declared->derivatives[input]) {
      view values = as_type(b, declared->derivatives[input](b, entry->frame), primal->view->buffer->type);
      const view shape = get_broadcast_shape(b, 2, (view[]){values, *primal->view});
      add_gradient(b, broadcast_to(*primal->view, &shape), NULL, broadcast_to(values, &shape));
    }
  }
}

void after_formula(builder *b, const declared_derivatives *declared, value *frame, const value *inputs) {
  view sources[OPERANDS];
  value *restricted_inputs = duplicate(b, inputs, (size_t)declared->input_count * sizeof(value));
  int count = 0;
  bool is_active = false;
  for (int input = 0; input < declared->input_count; input++) {
    frame[input] = restricted_inputs[input] =
        inputs[input]->kind == TENSOR ? tensor(b, restrict_view(b, *inputs[input]->view)) : inputs[input];
    if (inputs[input]->kind == TENSOR) {
      sources[count++] = *inputs[input]->view;
      is_active = is_active || inputs[input]->view->buffer->is_active;
    }
  }
  value computed = frame[declared->result];
  if (computed->kind == TENSOR && computed->view->buffer->has_custom_gradient) {
    computed->view->buffer->has_custom_gradient = false;
    return;
  }
  if (!is_active || b->is_in_backward_pass || computed->kind != TENSOR) {
    return;
  }
  view result = create_alias(b, restrict_view(b, *computed->view));
  result.producer = NULL;
  if (!covers_buffer(&result)) {
    const view values = result;
    result = new_view_like(b, values.buffer->type, &values, 1, &values);
    result.axis_map = values.axis_map;
    write_copy(b, result, values);
  }
  frame[declared->result] = tensor(b, result);
  derivative_entry *entry = record_tape_entry(b, &result, count, sources, sizeof *entry, reverse_declared);
  if (entry) {
    entry->declared = declared;
    entry->inputs = restricted_inputs;
    entry->frame = frame;
  }
}
