/* The primitives that are not elementwise expressions. */
#include "builder.h"

typedef struct {
  tape_entry entry;
  view result, source;
  int axis;
  bool is_reversed, is_exclusive;
} prefix_sum_entry;

value special_cast(builder *b, value arguments) {
  return tensor(b, as_type(b, arguments->items[0], parse_type(b, arguments->items[1])));
}

value special_round_to_f32(builder *b, value arguments) {
  return tensor(b, as_type(b, tensor(b, as_type(b, arguments->items[0], OPF_TYPE_F32)), OPF_TYPE_F64));
}

value special_stop_gradient(builder *b, value arguments) { return stop_gradient(b, arguments->items[0]); }

static int normalize_axis(builder *b, const view *tensor, value axis) {
  return (int)whole_of(b, operate(b, MODULO, axis, whole(b, tensor->rank)));
}

static view reverse_axis(view source, int axis) {
  source.offset += (source.shape[axis] - 1) * source.strides[axis];
  source.strides[axis] *= -1;
  return source;
}

static view compute_prefix_sum(builder *b, view source, int axis, bool is_reversed, bool is_exclusive) {
  const type_kernels *kernels = &kernels_by_type[source.buffer->type];
  const view result = new_view_like(b, source.buffer->type, &source, 1, &source);
  view views[] = {is_reversed ? reverse_axis(result, axis) : result, is_reversed ? reverse_axis(source, axis) : source};
  const int64_t length = result.shape[axis];
  if (is_exclusive && length > 0) {
    const view first = slice_view(views[0], axis, 0, 1);
    write_copy(b, first, broadcast_to(get_identity(b, SUM, source.buffer->type), &first));
    views[0] = slice_view(views[0], axis, 1, length - 1);
    views[1] = slice_view(views[1], axis, 0, length - 1);
  }
  const view unmerged[] = {views[0], views[1]};
  views[0].shape[axis] = views[1].shape[axis] = 1;
  simplify_views(2, views, 0);
  const bool is_vertical = views->shape[0] >= 4 && views[0].strides[0] == 1 && views[1].strides[0] == 1;
  for (int operand_index = 0; operand_index < 2; operand_index++) {
    views[operand_index].shape[views[operand_index].rank] = unmerged[operand_index].shape[axis];
    views[operand_index].strides[views[operand_index].rank++] = unmerged[operand_index].strides[axis];
  }
  move_axis(2, views, views->rank - 1, is_vertical);
  const bool is_contiguous = views[0].strides[0] == 1 && views[1].strides[0] == 1;
  const int kernel =
      is_vertical ? kernels->running_across : (is_contiguous ? kernels->running_along : kernels->running_strided);
  emit_kernel(b, kernel, 2, views)->untiled_axes = 1U << is_vertical;
  return result;
}

static void reverse_prefix_sum(builder *b, const tape_entry *self) {
  const prefix_sum_entry *entry = (const prefix_sum_entry *)self;
  if (has_gradient(&entry->result)) {
    const view gradient = get_gradient(b, entry->result);
    add_gradient(b, entry->source, NULL,
                 compute_prefix_sum(b, gradient, entry->axis, !entry->is_reversed, entry->is_exclusive));
  }
}

value special_cumsum(builder *b, value arguments) {
  prefix_sum_entry prefix_sum = {.source = resolve_weak_type(b, arguments->items[0])};
  prefix_sum.axis = normalize_axis(b, &prefix_sum.source, arguments->items[1]);
  prefix_sum.is_reversed = holds(b, arguments->items[2]);
  prefix_sum.is_exclusive = holds(b, arguments->items[3]);
  prefix_sum.result =
      compute_prefix_sum(b, prefix_sum.source, prefix_sum.axis, prefix_sum.is_reversed, prefix_sum.is_exclusive);
  prefix_sum_entry *entry =
      record_tape_entry(b, &prefix_sum.result, 1, &prefix_sum.source, sizeof prefix_sum, reverse_prefix_sum);
  if (entry) {
    prefix_sum.entry = entry->entry;
    *entry = prefix_sum;
  }
  return tensor(b, prefix_sum.result);
}

value special_ranking(builder *b, value arguments) {
  view source = resolve_weak_type(b, arguments->items[0]);
  const type_kernels *kernels = &kernels_by_type[source.buffer->type];
  const int last = source.rank - 1;
  move_axis(1, &source, normalize_axis(b, &source, arguments->items[1]), last);
  view shape = source;
  shape.shape[last] = whole_of(b, arguments->items[2]);
  const view result = new_view(b, OPF_TYPE_I64, shape.rank, shape.shape);
  view views[] = {result, source};
  for (int axis = 0; axis < last; axis++) {
    move_axis(2, views, last, axis);
  }
  views[0].shape[0] = source.shape[last];
  views[0].strides[0] = 0;
  if (views[1].strides[0] != 1) {
    views[1] = pack_expanded_view(b, views[1]);
  }
  step *added = emit_kernel(b, holds(b, arguments->items[3]) ? kernels->largest : kernels->smallest, 2, views);
  added->immediate = shape.shape[last];
  added->operands[0].extra_extent = added->immediate - 1;
  added->untiled_axes = 1;
  return tensor(b, result);
}

/* Returns the members of opf_random. The op's seed, if it has one, selects the stream. */
value special_random_sources(builder *b, value arguments) {
  value *members = NULL;
  value sources = new_list(b, 4, &members);
  b->random = b->random ? b->random : new_view(b, OPF_TYPE_I64, 1, &(int64_t){4}).buffer;
  b->random->slot = SLOT_RANDOM;
  for (int member = 0; member < 4; member++) {
    members[member] = tensor(b, (view){b->random, member});
  }
  int64_t bits = 0;
  value op_seed = arguments->items[0];
  memcpy(&bits, &(double){op_seed->kind == NOTHING ? 0 : to_double(op_seed)}, sizeof bits);
  b->draw_count++;
  members[2] = op_seed->kind == NOTHING ? operate(b, PLUS, members[2], whole(b, b->draw_count)) : whole(b, ~bits);
  return sources;
}
