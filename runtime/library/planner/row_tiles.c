/* Fuses steps that work row by row into loops over row tiles that fit in cache, and shrinks the buffers that are
   private to a loop. Threads divide the tiles of a loop, or the rows of an unfused step. */
#include "builder.h"

#include <stdlib.h>

enum {
  MAX_GROUP_STEPS = 48,
  MAX_GROUP_BUFFERS = MAX_GROUP_STEPS * OPERANDS,
  CACHE_BUDGET_BYTES = 28 << 10,
  GEMM_CACHE_BUDGET_BYTES = 256 << 10
};
enum { MIN_TILE_ELEMENTS = 128, MIN_PARALLEL_WORK = 200000 };

/* How a fusion group uses one buffer. All its rows span `period` elements, which is 0 if the rows are not disjoint. */
typedef struct {
  buffer *buffer;
  int64_t period;
  double bytes, saved_bytes;
  int step_count;
  bool is_written;
} buffer_use;

typedef struct {
  int step_indices[MAX_GROUP_STEPS], axes[MAX_GROUP_STEPS];
  int count, use_count;
  int64_t row_count;
  buffer_use uses[MAX_GROUP_BUFFERS];
} fusion_group;

/* Returns 0 unless every other axis stays within one row of `axis`, or strides over all the rows. */
static int64_t get_period(const step *current, int axis, int operand_index) {
  const int64_t stride = get_stride(current, axis, operand_index);
  const int64_t period = stride * current->sizes[axis];
  if (period <= 0) {
    return 0;
  }
  int64_t min_offset = current->operands[operand_index].offset % period;
  int64_t max_offset = min_offset + current->operands[operand_index].extra_extent;
  for (int other = 0; other < current->rank; other++) {
    const int64_t distance = get_stride(current, other, operand_index);
    if (other != axis && distance % period != 0) {
      *(distance < 0 ? &min_offset : &max_offset) += distance * (current->sizes[other] - 1);
    }
  }
  return min_offset >= 0 && max_offset < stride ? period : 0;
}

static double get_operand_bytes(const step *current, int operand_index) {
  double bytes = current->operands[operand_index].bytes;
  for (int axis = 0; axis < current->rank; axis++) {
    bytes *= get_stride(current, axis, operand_index) != 0 ? (double)current->sizes[axis] : 1;
  }
  const double buffer_bytes =
      (double)current->operands[operand_index].buffer->count * current->operands[operand_index].bytes;
  return bytes < buffer_bytes ? bytes : buffer_bytes;
}

static bool can_tile_axis(const step *current, int axis) {
  return !current->specialized && axis < MAX_AXES && current->sizes[axis] > 1 && !(current->untiled_axes >> axis & 1) &&
         get_period(current, axis, 0) != 0;
}

static buffer_use *find_use(fusion_group *group, const buffer *used) {
  for (buffer_use *use = group->uses; use < group->uses + group->use_count; use++) {
    if (use->buffer == used) {
      return use;
    }
  }
  return NULL;
}

static bool has_dependency(fusion_group *group, const step *current, int operand_index) {
  const buffer_use *use = find_use(group, current->operands[operand_index].buffer);
  return use && (use->is_written || operand_index < current->written_count);
}

static int64_t compute_gcd(int64_t a, int64_t other) {
  while (other != 0) {
    const int64_t remainder = a % other;
    a = other;
    other = remainder;
  }
  return a;
}

static bool can_join_group(fusion_group *group, const step *current, int axis) {
  bool shares_buffer = false;
  for (int operand_index = 0; operand_index < current->operand_count; operand_index++) {
    const buffer_use *use = find_use(group, current->operands[operand_index].buffer);
    const bool has_same_period = use && use->period != 0 && use->period == get_period(current, axis, operand_index);
    if (!has_same_period && has_dependency(group, current, operand_index)) {
      return false;
    }
    shares_buffer = shares_buffer || has_same_period;
  }
  return shares_buffer && compute_gcd(group->row_count, current->sizes[axis]) > 1;
}

static void join_group(fusion_group *group, const step *steps, int step_index, int axis) {
  const step *current = &steps[step_index];
  group->row_count = compute_gcd(group->row_count, current->sizes[axis]);
  group->step_indices[group->count] = step_index;
  group->axes[group->count++] = axis;
  for (int operand_index = 0; operand_index < current->operand_count; operand_index++) {
    const int64_t period = get_period(current, axis, operand_index);
    buffer_use *use = find_use(group, current->operands[operand_index].buffer);
    if (!use) {
      use = &group->uses[group->use_count++];
      *use = (buffer_use){current->operands[operand_index].buffer, period};
    }
    use->period = use->period == period ? period : 0;
    const double bytes = get_operand_bytes(current, operand_index);
    use->saved_bytes += (bytes < use->bytes ? bytes : use->bytes) * (use->is_written ? 2 : 1);
    use->bytes = bytes > use->bytes ? bytes : use->bytes;
    use->is_written = use->is_written || operand_index == 0;
    use->step_count++;
  }
}

/* A step that is independent of the group so far is skipped, and will run before the group. */
static void extend_group(fusion_group *group, const step *steps, int count) {
  for (int step_index = group->step_indices[0] + 1;
       step_index < count && step_index < group->step_indices[0] + MAX_GROUP_STEPS; step_index++) {
    const step *current = &steps[step_index];
    int axis = current->specialized ? -1 : current->rank - 1;
    while (axis >= 0 && !(can_tile_axis(current, axis) && can_join_group(group, current, axis))) {
      axis--;
    }
    bool is_barrier = current->specialized || current->untiled_axes == ~0U;
    for (int operand_index = 0; !is_barrier && operand_index < current->operand_count; operand_index++) {
      is_barrier = has_dependency(group, current, operand_index);
    }
    if (axis >= 0) {
      join_group(group, steps, step_index, axis);
    } else if (is_barrier) {
      return;
    }
  }
}

static double get_saved_bytes(const fusion_group *group) {
  double saved = 0;
  for (const buffer_use *use = group->uses; use < group->uses + group->use_count; use++) {
    saved += use->period != 0 ? use->saved_bytes : 0;
  }
  return saved;
}

/* Returns 0 if tiling is not profitable. */
static int64_t choose_tile_row_count(const fusion_group *group, const step *steps, bool *has_large_rows) {
  double bytes = 0;
  double cache_budget_bytes = CACHE_BUDGET_BYTES;
  int64_t min_row_count = 1;
  for (const buffer_use *use = group->uses; use < group->uses + group->use_count; use++) {
    bytes += use->period != 0 ? use->bytes : 0;
  }
  for (int member = 0; member < group->count; member++) {
    const step *current = &steps[group->step_indices[member]];
    const int64_t elements_per_row =
        current->sizes[group->axes[member]] / group->row_count; /* NOLINT(*DivideZero): it divides sizes above 1 */
    cache_budget_bytes = current->untiled_axes == 7 ? GEMM_CACHE_BUDGET_BYTES : cache_budget_bytes;
    const bool splits_innermost_axis = group->axes[member] == 0 && get_operand_bytes(current, 0) > CACHE_BUDGET_BYTES;
    min_row_count = splits_innermost_axis && min_row_count * elements_per_row < MIN_TILE_ELEMENTS
                        ? (MIN_TILE_ELEMENTS + elements_per_row - 1) / elements_per_row
                        : min_row_count;
  }
  int64_t tile_row_count = (int64_t)(cache_budget_bytes / bytes * (double)group->row_count);
  *has_large_rows = tile_row_count == 0 && min_row_count == 1;
  tile_row_count = tile_row_count >= MIN_TILE_ELEMENTS
                       ? tile_row_count / (MIN_TILE_ELEMENTS / 2) * (MIN_TILE_ELEMENTS / 2)
                       : (tile_row_count > min_row_count ? tile_row_count : min_row_count);
  return group->count > 1 && bytes > 3 * cache_budget_bytes && tile_row_count < group->row_count &&
                 4 * get_saved_bytes(group) > bytes
             ? tile_row_count
             : 0;
}

static bool is_private_buffer(const fusion_group *group, const step *steps, const buffer_use *use) {
  bool is_possible = use->period != 0 && use->is_written && use->buffer->slot <= SLOT_SCRATCH &&
                     use->buffer->use_count == use->step_count && use->buffer->count % use->period == 0;
  for (int member = 0; is_possible && member < group->count; member++) {
    const step *current = &steps[group->step_indices[member]];
    for (int entry = 0; entry < current->rank * OPERANDS; entry++) {
      is_possible =
          is_possible && (current->strides[entry] >= 0 || current->operands[entry % OPERANDS].buffer != use->buffer);
    }
  }
  return is_possible;
}

static void tile_step(builder *b, step *current, int axis, int64_t row_count) {
  current->slices = current->slices ? current->slices : allocate(b, MAX_LOOP_DEPTH * sizeof *current->slices);
  row_tile_slice *slice = &current->slices[current->depth++];
  *slice = (row_tile_slice){axis, current->sizes[axis] / row_count};
  for (int operand_index = 0; operand_index < current->operand_count; operand_index++) {
    slice->row_strides[operand_index] =
        slice->elements_per_row * get_stride(current, axis, operand_index) * current->operands[operand_index].bytes;
  }
}

static void shrink_buffer(const fusion_group *group, step *steps, const buffer_use *use, int64_t tile_row_count) {
  const int64_t tile_period = use->period / group->row_count * tile_row_count;
  for (int member = 0; member < group->count; member++) {
    step *current = &steps[group->step_indices[member]];
    for (int operand_index = 0; operand_index < current->operand_count; operand_index++) {
      if (current->operands[operand_index].buffer == use->buffer) {
        for (int64_t *stride = current->strides + operand_index;
             stride < current->strides + (ptrdiff_t)current->rank * OPERANDS; stride += OPERANDS) {
          *stride = *stride / use->period * tile_period + *stride % use->period;
        }
        current->operands[operand_index].offset = current->operands[operand_index].offset / use->period * tile_period +
                                                  current->operands[operand_index].offset % use->period;
        current->slices[current->depth - 1].row_strides[operand_index] = 0;
      }
    }
  }
  use->buffer->count = use->buffer->count / use->period * tile_period;
  use->buffer->slot = SLOT_SCRATCH;
}

static double estimate_work(const step *current) {
  double work = current->kernel > 0 && kernel_costs[current->kernel] > 1 ? kernel_costs[current->kernel] : 1;
  for (int axis = 0; axis < current->rank; axis++) {
    work *= (double)current->sizes[axis];
  }
  return work;
}

/* Returns the index of the loop's first step, which follows the skipped steps. */
static int make_loop(builder *b, fusion_group *group, step *steps, int64_t tile_row_count, int level) {
  double work = 0;
  for (int member = 0; member < group->count; member++) {
    work += estimate_work(&steps[group->step_indices[member]]);
    tile_step(b, &steps[group->step_indices[member]], group->axes[member], group->row_count);
  }
  for (const buffer_use *use = group->uses; use < group->uses + group->use_count; use++) {
    use->buffer->is_live_across_loop =
        use->buffer->is_live_across_loop || (level > 0 && use->buffer->slot == SLOT_SCRATCH);
    if (is_private_buffer(group, steps, use)) {
      shrink_buffer(group, steps, use, tile_row_count);
      use->buffer->is_live_across_loop = false;
    }
  }
  step members[MAX_GROUP_STEPS];
  int next = group->step_indices[0];
  for (int step_index = next, member = 0; member < group->count; step_index++) {
    if (step_index == group->step_indices[member]) {
      members[member] = steps[step_index];
      members[member].sizes[group->axes[member]] = members[member].slices[level].elements_per_row * tile_row_count;
      member++;
    } else {
      steps[next++] = steps[step_index];
    }
  }
  /* The outer loop's descriptor must remain on its first step. */
  const row_tile_loop outer = members->loops[0];
  members->loops[0].step_count = 0;
  memcpy(steps + next, members, (size_t)group->count * sizeof *members);
  steps[group->step_indices[0]].loops[0] = level > 0 ? outer : steps[group->step_indices[0]].loops[0];
  steps[next].loops[level] =
      (row_tile_loop){group->count, level == 0 && b->backend->threads > 1 && work >= MIN_PARALLEL_WORK,
                      group->row_count, tile_row_count};
  return next;
}

/* Splits the outermost axis that is long enough, or else the longest. A GEMM is split only at tile boundaries. */
static void parallelize_step(builder *b, step *current) {
  const int64_t threads = b->backend->threads;
  if (threads == 1 || current->specialized || current->depth > 0 || estimate_work(current) < MIN_PARALLEL_WORK) {
    return;
  }
  int best = -1;
  for (int axis = current->rank - 1; axis >= 0 && (best < 0 || current->sizes[best] < 8 * threads); axis--) {
    const bool is_possible =
        can_tile_axis(current, axis) || (current->untiled_axes == 7 && axis < 3 && get_period(current, axis, 0) != 0);
    best = is_possible && (best < 0 || current->sizes[axis] > current->sizes[best]) ? axis : best;
  }
  if (best >= 0) {
    const int64_t row_count = current->sizes[best];
    const int64_t tile = best == 0 ? current->code->width : 1;
    tile_step(b, current, best, row_count);
    current->loops[0] = (row_tile_loop){1, true, row_count, (row_count + threads * tile - 1) / (threads * tile) * tile};
  }
}

/* NOLINTBEGIN(misc-no-recursion): loops nest at most MAX_LOOP_DEPTH deep. */
static void tile_steps(builder *b, fusion_group *groups, step *steps, int count, int level) {
  for (int first = 0; first < count;) {
    fusion_group *best = NULL;
    int64_t tile_row_count = 0;
    bool has_large_rows = false;
    for (int axis = steps[first].specialized ? -1 : steps[first].rank - 1;
         axis >= 0 && estimate_work(&steps[first]) >= MIN_TILE_ELEMENTS; axis--) {
      fusion_group *candidate = &groups[best && best == groups];
      if (can_tile_axis(&steps[first], axis)) {
        candidate->count = candidate->use_count = 0;
        candidate->row_count = 0;
        join_group(candidate, steps, first, axis);
        extend_group(candidate, steps, count);
        bool is_large = false;
        const int64_t candidate_row_count = choose_tile_row_count(candidate, steps, &is_large);
        if (candidate_row_count > 0 && (!best || get_saved_bytes(candidate) > 1.1 * get_saved_bytes(best))) {
          best = candidate;
          tile_row_count = candidate_row_count;
          has_large_rows = is_large;
        }
      }
    }
    if (!best) {
      first++;
      continue;
    }
    const int group_step_count = best->count;
    const int start = make_loop(b, best, steps, tile_row_count, level);
    tile_steps(b, groups, steps + first, start - first, level);
    if (has_large_rows && level + 1 < MAX_LOOP_DEPTH) {
      tile_steps(b, groups, steps + start, group_step_count, level + 1);
    }
    first = start + group_step_count;
  }
}
/* NOLINTEND(misc-no-recursion) */

void tile_rows(builder *b) {
  double work = 0;
  for (const step *current = b->steps; current < b->steps + b->step_count; current++) {
    work += current->specialized ? 0 : estimate_work(current);
    for (const operand *used = current->operands; used < current->operands + current->operand_count; used++) {
      if (used->buffer) {
        used->buffer->use_count++;
      }
    }
  }
  if (b->step_count > 1 && work > CACHE_BUDGET_BYTES / 4.0) {
    tile_steps(b, allocate(b, 2 * sizeof(fusion_group)), b->steps, b->step_count, 0);
  }
  for (step *current = b->steps; current < b->steps + b->step_count; current++) {
    parallelize_step(b, current);
  }
}
