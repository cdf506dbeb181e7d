/* Finds the source that each target overwrites, and rejects every other overlap of a target. */
#include "engine.h"
#include "key.h"

#include <stdlib.h>

/* Up to this many tensors, comparing all pairs is faster than sorting. */
constexpr int MAX_UNSORTED = 16;

typedef struct {
  uintptr_t start, end;
  int index; /* in the call's tensors */
} address_range;

/* `other` is the index of a source, or of a target before that of `index`. */
static inline int compare_pair(call *c, int index, int other) {
  const int source_count = c->request->source_count;
  const opf_tensor *target = c->tensors[index];
  const int overlap = c->tensors[other] ? classify_overlap(target, tensor_bytes(target), c->tensors[other]) : 0;
  if (overlap == 0) {
    return OPF_OK;
  }
  if (overlap < 0 || other >= source_count) {
    return refuse_request(c->context, c->request, OPF_BAD_SIZE, "output %d overlaps another, or a part of an input",
                          index - source_count);
  }
  /* The plan can alias a target to only one source, so -2 marks memory that is passed as several sources. */
  int *overwritten = &c->overwrites[index - source_count];
  *overwritten = *overwritten == -1 ? other : -2;
  return OPF_OK;
}

/* Compares each target among the `count` tensors of `ranges` with the others. Null `ranges` are the first tensors. */
static inline int compare_pairs(call *c, const address_range *ranges, int count) {
  int status = OPF_OK;
  for (int item = 0; item < count && status == OPF_OK; item++) {
    const int index = ranges ? ranges[item].index : item;
    const bool is_target = index >= c->request->source_count && c->tensors[index];
    for (int other_item = 0; is_target && other_item < count && status == OPF_OK; other_item++) {
      const int other = ranges ? ranges[other_item].index : other_item;
      status = other < index ? compare_pair(c, index, other) : OPF_OK;
    }
  }
  return status;
}

/* A tensor without host memory can overlap only those with the same storage. */
static address_range get_address_range(const opf_tensor *tensor, int index) {
  const uintptr_t data = (uintptr_t)(tensor->storage ? tensor->storage->data : tensor->data);
  const uintptr_t start = data ? data : (uintptr_t)tensor->storage;
  return (address_range){start, start + (data ? tensor_bytes(tensor) : 1), index};
}

static int compare_starts(const void *left, const void *right) {
  const uintptr_t start = ((const address_range *)left)->start;
  const uintptr_t other_start = ((const address_range *)right)->start;
  return (start > other_start) - (start < other_start);
}

/* Only tensors in one run of touching address ranges can overlap. */
static int compare_neighbours(call *c, int tensor_count) {
  if (!grow(c->context, &c->context->bases, (size_t)tensor_count * sizeof(address_range), 0)) {
    return OPF_NO_MEMORY;
  }
  address_range *ranges = c->context->bases.memory;
  int count = 0;
  for (int index = 0; index < tensor_count; index++) {
    if (c->tensors[index] && tensor_bytes(c->tensors[index]) > 0) {
      ranges[count++] = get_address_range(c->tensors[index], index);
    }
  }
  qsort(ranges, (size_t)count, sizeof *ranges, compare_starts);
  int status = OPF_OK;
  for (int first = 0, next = 1; first < count && status == OPF_OK; first = next++) {
    for (uintptr_t end = ranges[first].end; next < count && ranges[next].start < end; next++) {
      end = ranges[next].end > end ? ranges[next].end : end;
    }
    status = compare_pairs(c, ranges + first, next - first);
  }
  return status;
}

int find_overwritten_sources(call *c) {
  const int count = c->request->source_count + c->request->target_count;
  return count <= MAX_UNSORTED ? compare_pairs(c, nullptr, count) : compare_neighbours(c, count);
}
