/* A scan is unrolled in the plan, unless a specialized kernel replaces it. A scan of length 0 runs once on zeros, to
   infer the shapes of its results. */
#include "builder.h"

enum { MAX_SCAN_LENGTH = 1 << 18 };

static int64_t get_range_length(builder *b, value range) {
  return range->kind == TENSOR ? range->view->shape[0] : whole_of(b, range);
}

void begin_trial(builder *b) { b->is_trial = !b->needs_unrolling; }

bool has_failed_trial(builder *b) {
  b->needs_unrolling = b->needs_unrolling || b->is_trial;
  return b->is_trial;
}

/* Shapes are the same in every iteration. */
static bool needs_only_shapes(const builder *b) { return b->is_trial || b->plan_request->bound_count < 0; }

void begin_scan(builder *b, scan *loop, value ranges) {
  const int64_t length = get_range_length(b, ranges->items[0]);
  if (length > MAX_SCAN_LENGTH && !needs_only_shapes(b)) {
    raise_error(b, "a sequence of %lld steps is longer than the limit of %d", (long long)length, MAX_SCAN_LENGTH);
  }
  *loop = (scan){length > 0 ? length : 0, -1};
  b->scan_depth++;
}

bool next_round(builder *b, scan *loop) {
  const int64_t iteration_count = needs_only_shapes(b) || loop->length == 0 ? 1 : loop->length;
  b->scan_depth -= ++loop->iteration == iteration_count;
  return loop->iteration < iteration_count;
}

value round_of(builder *b, const scan *loop, value range) {
  if (range->kind != TENSOR) {
    return whole(b, loop->iteration);
  }
  view source = *range->view;
  if (loop->length == 0) {
    source.shape[0] = 1;
    source = broadcast_to(as_type(b, whole(b, 0), source.buffer->type), &source);
  }
  return pick(b, tensor(b, source), whole(b, loop->iteration));
}

void yield(builder *b, const scan *loop, value *stack, value yielded) {
  const view values = resolve_weak_type(b, yielded);
  if (loop->iteration == 0) {
    int64_t shape[MAX_AXES + 1] = {loop->length};
    memcpy(shape + 1, values.shape, sizeof values.shape);
    *stack = tensor(b, new_view(b, values.buffer->type, values.rank + 1, shape));
  }
  if (loop->length > 0) {
    store_copy(b, *pick(b, *stack, whole(b, loop->iteration))->view, values);
  }
}
