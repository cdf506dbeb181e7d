/* Converts a subscript to a view with one axis for each variable. Out-of-bounds subscripts read a padded copy. */
#include "statement.h"

/* Writes the indices to `ordered`, in the order of the tensor's axes. */
void order_indices(builder *b, const view *indexed, const axis_map *map, value index, value *ordered) {
  value indices = spliced(b, index);
  if (indices->count != indexed->rank) {
    raise_error(b, "a tensor of rank %d is given %d indices", indexed->rank, indices->count);
  }
  for (int axis = 0; axis < MAX_AXES; axis++) {
    ordered[axis] = none;
  }
  for (int position = 0; position < indices->count; position++) {
    value axis_index = indices->items[position];
    ordered[map->axes[position]] = axis_index->kind >= INDEX ? axis_index : whole(b, whole_of(b, axis_index));
  }
}

/* Writes the bounding box of the indices to `footprint`, with its minimum indices in `strides`. Returns whether it is
   within the bounds of `indexed`. */
bool find_footprint(builder *b, const view *indexed, const value *index, view *footprint) {
  bool is_inside = true;
  *footprint = (view){.rank = indexed->rank};
  for (int axis = 0; axis < indexed->rank; axis++) {
    int64_t min = index[axis]->kind == WHOLE ? index[axis]->whole : 0;
    int64_t max = index[axis]->kind == WHOLE ? min : indexed->shape[axis] - 1;
    if (index[axis]->kind == INDEX) {
      get_index_range(b, index[axis]->view, &min, &max);
    }
    footprint->strides[axis] = min;
    footprint->shape[axis] = checked_add(b, checked_add(b, max, 1), checked_multiply(b, min, -1));
    is_inside = is_inside && min >= 0 && max < indexed->shape[axis];
  }
  return is_inside;
}

/* Returns the affine part of the address, and writes the rest to `*indirect_offsets`. */
view compute_address(builder *b, const view *indexed, const value *index, const view **indirect_offsets) {
  value affine = whole(b, indexed->offset);
  value indirect = NULL;
  for (int axis = 0; axis < indexed->rank; axis++) {
    if (index[axis]->kind == TENSOR) {
      const view indices = as_type(b, index[axis], OPF_TYPE_I64);
      value scaled =
          tensor(b, check_and_scale_indices(b, indices, indexed->shape[axis], indexed->strides[axis], OPF_BAD_INDEX));
      indirect = indirect ? operate(b, PLUS, indirect, scaled) : scaled;
    } else {
      affine = operate(b, PLUS, affine, operate(b, TIMES, index[axis], whole(b, indexed->strides[axis])));
    }
  }
  *indirect_offsets = indirect ? indirect->view : NULL;
  view address = affine->kind == INDEX ? *affine->view : (view){.offset = affine->whole};
  address.buffer = indexed->buffer;
  return address;
}

/* Copies `footprint` to a view that is indexed like `source`. Only the padding is filled with `fill_value`. */
static view create_padded_copy(builder *b, view source, const view *footprint, view fill_value) {
  view copy = new_view_like(b, source.buffer->type, footprint, 1, &source);
  view inside = copy;
  for (int axis = 0; axis < footprint->rank; axis++) {
    const int64_t first = footprint->strides[axis];
    const int64_t leading_padding = first < 0 ? (-first < footprint->shape[axis] ? -first : footprint->shape[axis]) : 0;
    const int64_t remaining = source.shape[axis] - first - leading_padding;
    const int64_t count = remaining < 0 ? 0
                                        : (remaining < footprint->shape[axis] - leading_padding
                                               ? remaining
                                               : footprint->shape[axis] - leading_padding);
    const view slabs[] = {
        slice_view(inside, axis, 0, leading_padding),
        slice_view(inside, axis, leading_padding + count, footprint->shape[axis] - leading_padding - count)};
    write_copy(b, slabs[0], broadcast_to(fill_value, &slabs[0]));
    write_copy(b, slabs[1], broadcast_to(fill_value, &slabs[1]));
    inside = slice_view(inside, axis, leading_padding, count);
    source = slice_view(source, axis, count > 0 ? first + leading_padding : 0, count);
    copy.offset = checked_add(b, copy.offset, checked_multiply(b, -first, copy.strides[axis]));
  }
  store_copy(b, inside, source);
  return copy;
}

static void mask_out_of_bounds(builder *b, const view *indexed, const value *index) {
  statement *s = b->statement;
  for (int axis = 0; axis < indexed->rank; axis++) {
    value inside = operate(b, BOTH, operate(b, AT_MOST, whole(b, 0), index[axis]),
                           operate(b, BELOW, index[axis], whole(b, indexed->shape[axis])));
    if (inside->kind != TRUTH || !inside->whole) {
      s->mask = s->mask ? operate(b, BOTH, s->mask, inside) : inside;
    }
  }
}

value reducer_identity(builder *b, value like) {
  return tensor(b, get_identity(b, b->statement->reducer_kind, like->view->buffer->type));
}

value load(builder *b, const value *name, value declared, value index, value outside) {
  statement *const s = b->statement;
  /* The tensor's axes are not loop variables yet, so the current partition must not restrict them. */
  b->statement = NULL;
  view indexed = resolve_weak_type(b, known(b, *name, "a tensor"));
  b->statement = s;
  const opf_element type = indexed.buffer->type;
  const axis_map map =
      get_axis_map((*name)->kind == TENSOR ? (*name)->view : &indexed, name, declared ? declared->view : NULL);
  value ordered[MAX_AXES];
  view footprint;
  order_indices(b, &indexed, &map, index, ordered);
  if (is_partition_empty(s)) {
    return tensor(b, as_type(b, whole(b, 0), type));
  }
  if (outside == none) {
    mask_out_of_bounds(b, &indexed, ordered);
  }
  if (!find_footprint(b, &indexed, ordered, &footprint)) {
    if (!outside) {
      raise_error(b, "an index goes outside %s", format_value(b, *name));
    }
    indexed = create_padded_copy(b, indexed, &footprint, as_type(b, outside == none ? whole(b, 0) : outside, type));
  }
  const view *indirect_offsets = NULL;
  const view address = restrict_address(b, compute_address(b, &indexed, ordered, &indirect_offsets));
  return tensor(b, gather_values(b, address, indirect_offsets ? (view[]){restrict_view(b, *indirect_offsets)} : NULL));
}
