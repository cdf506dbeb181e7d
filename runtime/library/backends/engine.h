/* The common part of the computing backends: it plans each call once, and caches the plan. */
#ifndef OPF_ENGINE_H
#define OPF_ENGINE_H

#include "plan.h"

enum { PLAN_BUCKETS = 1024 };

typedef struct engine {
  opf_backend backend;
  owned owned;
  backend_info info;
  /* `tensors` has the sources and then the targets, all allocated. A bound query writes its result to `bound`. */
  int (*execute)(struct engine *self, const plan *call_plan, const opf_tensor *const *tensors, int source_count,
                 int count, int64_t *bound);
  void (*release)(struct engine *self);
  size_t plan_bytes;
  plan *plans[PLAN_BUCKETS];
} engine;

/* `bytes` is the size of a struct that starts with the engine. */
engine *new_engine(opf_context *context, size_t bytes, const char *name, backend_info info);

/* Returns 0 if the tensors' memory is disjoint, 1 if it is identical, and -1 if it overlaps partially. */
static inline int classify_overlap(const opf_tensor *tensor, size_t bytes, const opf_tensor *other_tensor) {
  const size_t other_bytes = tensor_bytes(other_tensor);
  if (tensor->storage && tensor->storage == other_tensor->storage) {
    return bytes > 0;
  }
  const uintptr_t first = (uintptr_t)tensor->data;
  const uintptr_t other = (uintptr_t)other_tensor->data;
  if (!first || !other || first >= other + other_bytes || other >= first + bytes || !bytes || !other_bytes) {
    return 0;
  }
  return first == other && bytes == other_bytes ? 1 : -1;
}

/* Advances `indices` over a step's axes from `first` outwards. Returns the incremented axis, or -1 after the last
   iteration. The caller then adds get_pointer_increment to each operand's pointer. */
static inline int advance_indices(const step *current_step, const int64_t *sizes, int first, int64_t *indices) {
  for (int axis = first; axis < current_step->rank; axis++) {
    if (++indices[axis] < sizes[axis]) {
      return axis;
    }
    indices[axis] = 0;
  }
  return -1;
}

/* Returns the increment in bytes. */
static inline int64_t get_pointer_increment(const step *current_step, const int64_t *sizes, int first, int axis,
                                            int operand_index) {
  int64_t elements = get_stride(current_step, axis, operand_index);
  for (int inner = first; inner < axis; inner++) {
    elements -= (sizes[inner] - 1) * get_stride(current_step, inner, operand_index);
  }
  return elements * current_step->operands[operand_index].bytes;
}

#endif
