/* An index statement. Each load becomes a view with one axis for each variable, so that the right side is elementwise
   arithmetic on views. A condition on one variable splits the loops into partitions in which it is constant. */
#include "statement.h"

void begin_statement(builder *b, const value *name, reducer reducer_kind, value declared, value initial_value) {
  statement *s = b->statement = allocate(b, sizeof *s);
  *s = (statement){.name = name, .reducer_kind = reducer_kind, .declared = declared ? declared->view : NULL};
  if (initial_value) {
    s->initial_value = initial_value->view;
    s->declared = declared ? s->declared : initial_value->view;
  }
}

static value new_variable(builder *b, int64_t extent) {
  statement *s = b->statement;
  view variable = {0};
  if (extent == 1) {
    return whole(b, 0);
  }
  if (s->rank == MAX_AXES - 4) {
    raise_error(b, "it would need more than %d nested loops", s->rank);
  }
  s->domain.extents[s->rank] = s->current.extents[s->rank] = extent > 0 ? extent : 0;
  variable.strides[s->rank++] = 1;
  return tensor(b, variable);
}

value range_over(builder *b, value extents) {
  if (extents->kind != LIST) {
    return new_variable(b, whole_of(b, extents));
  }
  value *items = NULL;
  value variables = new_list(b, extents->count, &items);
  for (int item = 0; item < extents->count; item++) {
    items[item] = new_variable(b, whole_of(b, extents->items[item]));
  }
  return variables;
}

static bool has_same_shape(const view *a, const view *other) {
  return a->rank == other->rank && memcmp(a->shape, other->shape, (size_t)a->rank * sizeof *a->shape) == 0;
}

/* An axis map applies to only one variable name. A declared output uses its own map while it has the declared shape. */
axis_map get_axis_map(const view *indexed, const value *name, const view *declared) {
  if (indexed->axis_map && (!name || indexed->axis_map->name == name)) {
    return *indexed->axis_map;
  }
  if (declared && declared->axis_map && has_same_shape(indexed, declared)) {
    return *declared->axis_map;
  }
  axis_map identity = {.group_count = -1};
  for (int axis = 0; axis < indexed->rank; axis++) {
    identity.axes[axis] = axis;
  }
  return identity;
}

/* Computes how many indices each item expands to. Returns false if that is not yet determined. */
static bool find_group_sizes(const subscript *use, axis_map *map, int rank) {
  bool is_as_declared = map->group_count == use->item_count;
  for (int item = 0; is_as_declared && item < use->item_count; item++) {
    is_as_declared = use->items[item].is_pack || !use->items[item].variable || map->group_sizes[item] == 1;
  }
  int unknown = 0;
  int unknown_count = 0;
  for (int item = 0; !is_as_declared && item < use->item_count; item++) {
    value variable = use->items[item].variable ? *use->items[item].variable : NULL;
    const bool is_list = variable && variable->kind == LIST;
    map->group_sizes[item] = is_list ? variable->count : !use->items[item].is_pack;
    rank -= map->group_sizes[item];
    unknown = use->items[item].is_pack && !is_list ? item : unknown;
    unknown_count += use->items[item].is_pack && !is_list;
  }
  map->group_sizes[unknown] += is_as_declared ? 0 : rank;
  return is_as_declared || (unknown_count == 1 && rank >= 0) || (unknown_count == 0 && rank == 0);
}

static bool infer_ranges(builder *b, const subscript *use) {
  const view *indexed =
      use->name ? (*use->name && (*use->name)->kind == TENSOR ? (*use->name)->view : NULL) : b->statement->declared;
  if (!indexed) {
    return true;
  }
  axis_map map = get_axis_map(indexed, use->name, use->declared ? use->declared->view : NULL);
  if (!find_group_sizes(use, &map, indexed->rank)) {
    return false;
  }
  for (int item = 0, index = 0; item < use->item_count; index += map.group_sizes[item++]) {
    value *variable = use->items[item].variable;
    int64_t sizes[MAX_AXES] = {0};
    for (int member = 0; member < map.group_sizes[item]; member++) {
      sizes[member] = indexed->shape[map.axes[index + member]];
    }
    if (variable && !*variable) {
      *variable =
          range_over(b, use->items[item].is_pack ? wholes(b, map.group_sizes[item], sizes) : whole(b, sizes[0]));
    }
  }
  return true;
}

void take_ranges(builder *b, int count, const subscript *uses) {
  for (uint64_t done_mask = 0; done_mask != (1ULL << count) - 1;) {
    int use = 0;
    while (use < count && (done_mask >> use & 1 || !infer_ranges(b, &uses[use]))) {
      use++;
    }
    if (use == count) {
      raise_error(b, "a tensor has the wrong number of axes");
    }
    done_mask |= 1ULL << use;
  }
}

view get_iteration_space(const statement *s, const loop_partition *partition) {
  view space = {.rank = s->rank};
  memcpy(space.shape, partition->extents, sizeof space.shape);
  return space;
}

/* Converts `address`, an affine function of the variables, to a view of the current partition. */
view restrict_address(builder *b, view address) {
  const statement *s = b->statement;
  address.rank = s->rank;
  for (int axis = 0; axis < s->rank; axis++) {
    address.offset =
        checked_add(b, address.offset, checked_multiply(b, address.strides[axis], s->current.starts[axis]));
    address.shape[axis] = address.strides[axis] != 0 ? s->current.extents[axis] : 1;
  }
  return address;
}

void get_index_range(const builder *b, const view *index, int64_t *min, int64_t *max) {
  const view restricted = restrict_address((builder *)b, *index);
  *min = *max = restricted.offset;
  for (int axis = 0; axis < restricted.rank; axis++) {
    int64_t *end = restricted.strides[axis] < 0 ? min : max;
    const int64_t steps = restricted.shape[axis] > 0 ? restricted.shape[axis] - 1 : 0;
    *end = checked_add((builder *)b, *end, checked_multiply((builder *)b, restricted.strides[axis], steps));
  }
}

/* Returns the only variable that `index` varies with in the current partition, or -1. */
static int find_sole_variable(const statement *s, const view *index) {
  int found = -1;
  int count = 0;
  for (int axis = 0; axis < s->rank; axis++) {
    const bool varies = index->strides[axis] != 0 && s->current.extents[axis] > 1;
    found = varies ? axis : found;
    count += varies;
  }
  return count == 1 ? found : -1;
}

int decide_nonnegative(builder *b, const view *index) {
  statement *s = b->statement;
  int64_t min = 0;
  int64_t max = 0;
  get_index_range(b, index, &min, &max);
  const int axis = find_sole_variable(s, index);
  if (min >= 0 || max < 0 || axis < 0 || s->reducer_kind != NO_REDUCER || !s->has_output_index) {
    return min >= 0 ? 1 : (max < 0 ? 0 : -1);
  }
  const int64_t stride = index->strides[axis];
  const int64_t first_extent = stride > 0 ? -floor_divide(min, stride) : max / -stride + 1;
  loop_partition *remainder = duplicate(b, &s->current, sizeof *remainder);
  remainder->starts[axis] += first_extent;
  remainder->extents[axis] -= first_extent;
  s->current.extents[axis] = first_extent;
  s->current.next = remainder;
  return stride < 0;
}

view restrict_view(const builder *b, view loaded) {
  const statement *s = b->statement;
  for (int axis = 0; s && loaded.rank == s->rank && axis < s->rank; axis++) {
    if (loaded.shape[axis] > s->current.extents[axis]) {
      loaded = slice_view(loaded, axis, 0, s->current.extents[axis]);
    }
  }
  return loaded;
}

const view *get_statement_layout(const builder *b) {
  return b->statement && b->statement->has_output_index ? &b->statement->layout : NULL;
}

view materialize_index(builder *b, const view *index) {
  const view restricted = restrict_address(b, *index);
  value sum = whole(b, restricted.offset);
  for (int axis = 0; axis < restricted.rank; axis++) {
    if (restricted.shape[axis] != 1) {
      const view sequence = new_view(b, OPF_TYPE_I64, 1, &restricted.shape[axis]);
      emit_kernel(b, ramp_kernel, 1, &sequence)->untiled_axes = 1;
      view ramp = restrict_address(b, (view){.buffer = sequence.buffer});
      ramp.shape[axis] = sequence.shape[0];
      ramp.strides[axis] = 1;
      value term = operate(b, TIMES, tensor(b, ramp), whole(b, restricted.strides[axis]));
      sum = sum->kind == WHOLE && sum->whole == 0 ? term : operate(b, PLUS, sum, term);
    }
  }
  view values = as_type(b, sum, OPF_TYPE_I64);
  values.is_weak = true;
  return values;
}

void limit_reduction_extent(builder *b, const view *index, view limits) {
  statement *s = b->statement;
  const int axis = find_sole_variable(s, index);
  if (axis < 0 || s->destination.strides[axis] != 0 || b->plan_request->bound_count < 0 ||
      count_elements(&limits) == 0) {
    return;
  }
  if (b->used_bound_count == b->plan_request->bound_count) {
    view *max_limit = duplicate(b, (view[]){new_view(b, OPF_TYPE_I64, 0, NULL)}, sizeof *max_limit);
    write_values(b, broadcast_to(*max_limit, &limits), NULL, limits, MAXIMUM, false);
    b->bound_query = max_limit;
    longjmp(b->error_jump, 1);
  }
  const int64_t limit = b->plan_request->bounds[b->used_bound_count++];
  s->current.extents[axis] = limit < s->current.extents[axis] ? (limit > 1 ? limit : 1) : s->current.extents[axis];
}

bool is_partition_empty(const statement *s) {
  const view space = get_iteration_space(s, &s->current);
  return count_elements(&space) == 0;
}
