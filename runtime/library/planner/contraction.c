/* Lowers a contraction of two views to matrix multiplications. An operand whose axes cannot be merged into a matrix is
   copied into one, which for a convolution is im2col. */
#include "builder.h"

#include <stdlib.h>

enum { TARGET, LEFT, RIGHT, VIEW_COUNT };
enum { COLUMNS, DEPTH, ROWS };
enum {
  SUFFICIENT_DEPTH = 512,
  MAX_DEPTH = 1 << 15,
  MIN_PACKED_ROWS = 24,
  LARGE_STRIDE_BYTES = 512,
  CACHE_BUDGET_BYTES = 24 << 10
};

/* Caches a packed operand, because a recurrence reads the same weights in every iteration. */
typedef struct packing {
  view source, copy;
  int64_t width;
  struct packing *next;
} packing;

static bool uses_axis(const view *views, int operand_index, int axis) {
  return views[operand_index].strides[axis] != 0;
}

static int get_axis_role(const view *views, int axis) {
  if (!uses_axis(views, TARGET, axis)) {
    return DEPTH;
  }
  return uses_axis(views, LEFT, axis) == uses_axis(views, RIGHT, axis)
             ? -1
             : (uses_axis(views, RIGHT, axis) ? COLUMNS : ROWS);
}

/* Among the axes from `first` on that have `role`, returns the innermost in `views[operand_index]`, or -1. */
static int find_innermost_axis(const view *views, int role, int first, int operand_index) {
  int best = -1;
  for (int axis = first; axis < views->rank; axis++) {
    const bool has_smaller_stride =
        best < 0 || llabs(views[operand_index].strides[axis]) < llabs(views[operand_index].strides[best]);
    best = get_axis_role(views, axis) == role && has_smaller_stride ? axis : best;
  }
  return best;
}

/* Moves the axes of the GEMM dimension `role` to `first`, and returns their count. Column and row axes must be
   mergeable in the target. */
static int group_dimension_axes(view *views, int role, int first, int guide_operand) {
  int count = 0;
  int64_t size = 1;
  for (int axis = find_innermost_axis(views, role, first, guide_operand); axis >= 0;
       axis = find_innermost_axis(views, role, first + count, guide_operand)) {
    const bool continues =
        count == 0 || views[guide_operand].strides[axis] == views[guide_operand].strides[first] * size;
    if (!continues && (role != DEPTH || size >= SUFFICIENT_DEPTH)) {
      break;
    }
    size *= views->shape[axis];
    move_axis(VIEW_COUNT, views, axis, first + count++);
  }
  return count;
}

/* Merges the axes of each GEMM dimension into one. Returns false if the strides of `source` do not allow that. */
static bool view_as_matrices(const view *source, const int *axis_counts, view *matrices) {
  *matrices = (view){.buffer = source->buffer, .offset = source->offset, .rank = 3};
  int axis = 0;
  for (int dimension = 0; dimension < 3; dimension++) {
    matrices->shape[dimension] = 1;
    matrices->strides[dimension] = axis_counts[dimension] > 0 ? source->strides[axis] : 0;
    for (const int limit = axis + axis_counts[dimension]; axis < limit; axis++) {
      if (source->strides[axis] != matrices->strides[dimension] * matrices->shape[dimension]) {
        return false;
      }
      matrices->shape[dimension] *= source->shape[axis];
    }
  }
  for (; axis < source->rank; axis++) {
    matrices->shape[matrices->rank] = source->shape[axis];
    matrices->strides[matrices->rank++] = source->strides[axis];
  }
  return true;
}

/* `absent_dimension` is the GEMM dimension that `source` does not have. */
static view get_operand_matrices(builder *b, view source, const int *axis_counts, int absent_dimension) {
  view matrices;
  if (!view_as_matrices(&source, axis_counts, &matrices)) {
    view shape = collapse_broadcast(source);
    for (int dimension = 0, axis = 0; dimension < 3; axis += axis_counts[dimension++]) {
      for (int group_axis = axis; dimension != absent_dimension && group_axis < axis + axis_counts[dimension];
           group_axis++) {
        shape.shape[group_axis] = source.shape[group_axis];
      }
    }
    const view copy = new_packed(b, source.buffer->type, &shape);
    write_copy(b, copy, broadcast_to(collapse_broadcast(source), &shape));
    source = broadcast_to(copy, &source);
    view_as_matrices(&source, axis_counts, &matrices);
  }
  return matrices;
}

/* Packs `right` into panels of `width` columns. The kernel derives the panel stride from the column stride. */
static view pack_panels(builder *b, view right, int64_t width) {
  for (const packing *cached = b->packings; cached; cached = cached->next) {
    if (cached->width == width && is_same_view(&cached->source, &right)) {
      return cached->copy;
    }
  }
  view source = collapse_broadcast(right);
  source.shape[COLUMNS] = right.shape[COLUMNS];
  source.shape[DEPTH] = right.shape[DEPTH];
  view shape = source;
  const int64_t full_panel_columns = source.shape[COLUMNS] / width * width;
  shape.shape[COLUMNS] = (source.shape[COLUMNS] + width - 1) / width * width;
  shape = split_axis(shape, COLUMNS, width);
  move_axis(1, &shape, COLUMNS, DEPTH);
  move_axis(1, &shape, shape.rank - 1, 0);
  view panels = new_packed(b, right.buffer->type, &shape);
  move_axis(1, &panels, 0, panels.rank - 1);
  move_axis(1, &panels, DEPTH, COLUMNS);
  const view chunks = split_axis(source, COLUMNS, width);
  write_copy(b, slice_view(panels, COLUMNS, 0, chunks.shape[COLUMNS]), chunks);
  view last = slice_view(panels, COLUMNS, chunks.shape[COLUMNS], source.shape[COLUMNS] - full_panel_columns);
  last.strides[COLUMNS] = 1;
  last.rank--;
  write_copy(b, last, slice_view(source, COLUMNS, full_panel_columns, last.shape[COLUMNS]));
  panels.rank--;
  panels = broadcast_to(panels, &right);
  panels.strides[COLUMNS] = right.shape[DEPTH];
  b->packings = duplicate(b, &(packing){right, panels, width, b->packings}, sizeof(packing));
  return panels;
}

static bool is_blas_matrix(const view *matrix, int row_axis, int column_axis) {
  const int inner = matrix->strides[column_axis] == 1 ? column_axis : row_axis;
  const int outer = inner == column_axis ? row_axis : column_axis;
  return matrix->strides[inner] == 1 && matrix->strides[outer] >= matrix->shape[inner] &&
         matrix->strides[outer] < INT32_MAX;
}

/* OpenBLAS packs both operands, which is profitable only for large matrices, unless only the portable kernels exist. */
static bool should_use_blas(const builder *b, const view *views) {
  const int64_t min_size = b->backend->kernels == &c_set ? 16 : 512;
  bool is_large = b->backend->blas && is_float(views->buffer->type);
  for (int dimension = 0; dimension < 3; dimension++) {
    is_large = is_large && views->shape[dimension] >= min_size && views->shape[dimension] < INT32_MAX;
  }
  return is_large && is_blas_matrix(&views[TARGET], ROWS, COLUMNS) && is_blas_matrix(&views[LEFT], ROWS, DEPTH) &&
         is_blas_matrix(&views[RIGHT], DEPTH, COLUMNS);
}

static void emit_gemm(builder *b, view *views) {
  const opf_element type = views->buffer->type;
  if (should_use_blas(b, views)) {
    step *added = emit_kernel(b, KERNEL_BLAS, VIEW_COUNT, views);
    added->immediate = type_bytes[type];
    added->untiled_axes = ~0U;
    return;
  }
  const int64_t width = find_kernel_code(b, kernels_by_type[type].product)->width;
  const int64_t pitch = llabs(views[RIGHT].strides[DEPTH]) * type_bytes[type];
  const bool exceeds_cache = pitch >= LARGE_STRIDE_BYTES && pitch * views->shape[DEPTH] > CACHE_BUDGET_BYTES;
  const bool packs = width > 1 && (views[RIGHT].strides[COLUMNS] != 1 ||
                                   (exceeds_cache && (views->shape[ROWS] >= MIN_PACKED_ROWS || b->scan_depth > 0)));
  if (packs) {
    views[RIGHT] = pack_panels(b, views[RIGHT], width);
  }
  if (!b->backend->is_device && views[LEFT].strides[ROWS] == 1 &&
      views[LEFT].strides[DEPTH] * type_bytes[type] >= LARGE_STRIDE_BYTES && views->shape[COLUMNS] >= 8 * width) {
    views[LEFT] = pack_view(b, views[LEFT]);
  }
  step *added = emit_kernel(b, kernels_by_type[type].product, VIEW_COUNT, views);
  added->untiled_axes = 7;
  if (packs) {
    const int64_t count = (views->shape[COLUMNS] + width - 1) / width * width * views->shape[DEPTH];
    added->operands[RIGHT].extra_extent = count - 1 - (views->shape[COLUMNS] - 1) * views->shape[DEPTH] -
                                          (views->shape[DEPTH] - 1) * views[RIGHT].strides[DEPTH];
  }
}

/* Remaining reduction axes become batch axes of a temporary, which is then summed. A target with non-contiguous columns
   also needs the temporary. */
static void multiply_matrices(builder *b, view *views, bool accumulates) {
  const view target = views[TARGET];
  view shape = target;
  shape.shape[DEPTH] = 1;
  const view distinct = collapse_broadcast(shape);
  const bool is_direct = !accumulates && count_elements(&distinct) == count_elements(&shape) &&
                         (target.strides[COLUMNS] == 1 || b->backend->is_device);
  const view products = is_direct ? shape : new_packed(b, target.buffer->type, &shape);
  views[TARGET] = broadcast_to(products, &target);
  emit_gemm(b, views);
  if (!is_direct) {
    write_values(b, shape, NULL, products, SUM, accumulates);
  }
}

static void multiply_in_chunks(builder *b, const view *views) {
  const int64_t depth = views->shape[DEPTH];
  const int64_t remainder = depth > MAX_DEPTH ? depth % (MAX_DEPTH / 2) : depth;
  view parts[VIEW_COUNT];
  if (remainder < depth) {
    for (int operand_index = 0; operand_index < VIEW_COUNT; operand_index++) {
      parts[operand_index] = split_axis(views[operand_index], DEPTH, MAX_DEPTH / 2);
    }
    move_axis(VIEW_COUNT, parts, DEPTH, parts->rank - 1);
    move_axis(VIEW_COUNT, parts, parts->rank - 2, DEPTH);
    multiply_matrices(b, parts, false);
  }
  for (int operand_index = 0; operand_index < VIEW_COUNT; operand_index++) {
    parts[operand_index] = slice_view(views[operand_index], DEPTH, depth - remainder, remainder);
  }
  if (remainder > 0) {
    multiply_matrices(b, parts, remainder < depth);
  }
}

bool write_contraction(builder *b, view target, view left, view right) {
  view views[VIEW_COUNT] = {target, left, right};
  simplify_views(VIEW_COUNT, views, 0);
  const int columns = find_innermost_axis(views, COLUMNS, 0, TARGET);
  const int rows = find_innermost_axis(views, ROWS, 0, TARGET);
  if (!find_kernel_code(b, kernels_by_type[target.buffer->type].product) || (columns < 0 && rows < 0) ||
      views->rank > MAX_AXES - 4) {
    return false;
  }
  if (columns < 0 || (rows >= 0 && llabs(views->strides[rows]) < llabs(views->strides[columns]))) {
    const view other = views[LEFT];
    views[LEFT] = views[RIGHT];
    views[RIGHT] = other;
  }
  int axis_counts[3] = {group_dimension_axes(views, COLUMNS, 0, TARGET)};
  const view distinct[] = {collapse_broadcast(views[LEFT]), collapse_broadcast(views[RIGHT])};
  axis_counts[DEPTH] = group_dimension_axes(views, DEPTH, axis_counts[COLUMNS],
                                            count_elements(&distinct[0]) < count_elements(&distinct[1]) ? LEFT : RIGHT);
  axis_counts[ROWS] = group_dimension_axes(views, ROWS, axis_counts[COLUMNS] + axis_counts[DEPTH], TARGET);
  /* A vector times a transposed matrix is a batch of dot products, and times a broadcast matrix it is a scaled sum. */
  const bool is_transposed = views[RIGHT].strides[0] != 1 && b->scan_depth == 0;
  if ((axis_counts[ROWS] == 0 && (is_transposed || views->strides[0] != 1 || b->backend->is_device)) ||
      views[RIGHT].strides[axis_counts[COLUMNS]] == 0) {
    return false;
  }
  view matrices[VIEW_COUNT];
  view_as_matrices(&views[TARGET], axis_counts, &matrices[TARGET]);
  matrices[LEFT] = get_operand_matrices(b, views[LEFT], axis_counts, COLUMNS);
  matrices[RIGHT] = get_operand_matrices(b, views[RIGHT], axis_counts, ROWS);
  multiply_in_chunks(b, matrices);
  return true;
}
