/* The cache key of a call's plan: its op, the types and shapes of its tensors, and its options. */
#ifndef OPF_KEY_H
#define OPF_KEY_H

#include "plan.h"

typedef struct {
  opf_context *context;
  const opf_request *request;
  size_t length, bound_count; /* in words; the key ends with the results of `bound_count` bound queries */
  size_t inputs_end, options_start;
  opf_tensor *saved; /* null unless the call writes or reads it */
  int *overwrites;
  opf_tensor *new_targets; /* for each target: its new allocation, if `tensors` points to it */
  const opf_tensor **tensors;
} call;

/* Validates the request's tensors, and writes its key to `context->key`, with capacity for the results of bound
   queries. */
int start_call(call *c);

/* Sets `overwrites` for the targets in `tensors`. */
int find_overwritten_sources(call *c);

/* Whether the backward call `c` has the same op, inputs and options as `forward_plan`. */
bool matches_forward_plan(const call *c, const plan *forward_plan);

/* A result that does not own its memory exclusively is reallocated, so that writing it changes no other tensor. */
static inline bool can_reuse_memory(const opf_context *context, const opf_tensor *target) {
  if (!target->is_result) {
    return has_memory(target);
  }
  const storage *target_storage = target->storage;
  return target_storage && is_live(context, target) && target_storage->references == 1 &&
         !target_storage->release_foreign && (target_storage->on_host || !target_storage->data);
}

#endif
