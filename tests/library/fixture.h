/* A context for each test, on an allocator that counts, can fail, and notices writes past either end of a block. */
#ifndef FIXTURE_H
#define FIXTURE_H

#include "opforge.h"
#include "run_suite.h"
#include <math.h>
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The generated kernels are not instrumented, so only the fences show where they stray. */
enum { FENCE = 64, FENCE_BYTE = 0xa5, PRINTED_SIZE = 1 << 14 };

static struct {
  long live, calls;
  long failing_call; /* from 1; none if 0 */
} ledger;

static opf_context *context;
static unsigned short draw_state[3];
static char printed[PRINTED_SIZE];

#define OK(call) ck_assert_msg((call) == OPF_OK, "%s: %s", #call, opf_message(context))
#define REFUSED(call, status, words)                                                                                   \
  ck_assert_int_eq(call, status);                                                                                      \
  HAS(opf_message(context), words)
#define HAS(text, words) ck_assert_msg(strstr(text, words), "'%s' lacks '%s'", text, words)
#define ITEMS(type, ...) (int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type)), ((const type[]){__VA_ARGS__})
#define SHAPE(...) ITEMS(int64_t, __VA_ARGS__)
#define FLOATS(data, ...) opf_tensor_wrap(data, OPF_TYPE_F32, SHAPE(__VA_ARGS__))
#define HOLDS(tensor, ...) ck_assert_msg(holds(tensor, ITEMS(double, __VA_ARGS__)), "%s has other values", #tensor)

/* The compiler of the OpenCL driver leaks. */
const char *__lsan_default_suppressions(void) { return "leak:libpocl\nleak:libLLVM\nleak:libclang\n"; } /* NOLINT */
const char *__lsan_default_options(void) { return "print_suppressions=0"; }                             /* NOLINT */

static inline void *allocate_fenced(size_t bytes) {
  unsigned char *start = aligned_alloc(FENCE, (bytes / FENCE + 4) * FENCE);
  memset(start, FENCE_BYTE, bytes + (size_t)3 * FENCE);
  memcpy(start, &bytes, sizeof bytes);
  unsigned char *memory = start + (size_t)2 * FENCE;
  ASAN_POISON_MEMORY_REGION(memory - FENCE, FENCE);
  ASAN_POISON_MEMORY_REGION(memory + bytes, FENCE);
  return memory;
}

static inline void release_fenced(void *released) {
  unsigned char *memory = released;
  unsigned char *start = memory - (size_t)2 * FENCE;
  size_t bytes = 0;
  memcpy(&bytes, start, sizeof bytes);
  ASAN_UNPOISON_MEMORY_REGION(start, bytes + (size_t)3 * FENCE);
  for (int byte = 0; byte < FENCE; byte++) {
    if (memory[-1 - byte] != FENCE_BYTE || memory[bytes + (size_t)byte] != FENCE_BYTE) {
      ck_abort_msg("something wrote outside a block of %zu bytes", bytes);
    }
  }
  free(start);
}

static inline void *allocate_counted(void *user, size_t bytes) {
  (void)user;
  if (++ledger.calls == ledger.failing_call || bytes > (size_t)1 << 26) {
    return NULL;
  }
  ledger.live++;
  return allocate_fenced(bytes);
}

static inline void release_counted(void *user, void *memory) {
  (void)user;
  ledger.live--;
  release_fenced(memory);
}

static const opf_allocator counted = {.allocate = allocate_counted, .release = release_counted};

static inline void open_context(void) { context = opf_context_new(&counted); }

static inline void close_context(void) {
  opf_context_free(context);
  context = NULL;
  ck_assert_int_eq(ledger.live, 0);
}

static inline TCase *tests_with_context(void) {
  TCase *tests = tcase_create("library");
  tcase_add_checked_fixture(tests, open_context, close_context);
  return tests;
}

static inline void seed_draws(int seed) {
  draw_state[0] = 0x330e;
  draw_state[1] = (unsigned short)(seed * 7919);
  draw_state[2] = (unsigned short)(seed / 8);
}

static inline int draw(int least, int most) { return least + (int)(nrand48(draw_state) % (most - least + 1)); }

static inline void keep_line(void *user, const char *line) {
  (void)user;
  const size_t length = strlen(printed);
  snprintf(printed + length, sizeof printed - length, "%s\n", line);
}

static inline int64_t count_of(const opf_tensor *tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->rank; axis++) {
    count *= tensor->shape[axis];
  }
  return count;
}

static inline double get(const opf_tensor *tensor, int64_t position) {
  switch (tensor->type) {
  case OPF_TYPE_F32:
    return ((float *)tensor->data)[position];
  case OPF_TYPE_F64:
    return ((double *)tensor->data)[position];
  case OPF_TYPE_I64:
    return (double)((int64_t *)tensor->data)[position];
  case OPF_TYPE_I32:
    return ((int32_t *)tensor->data)[position];
  default:
    return ((uint8_t *)tensor->data)[position];
  }
}

/* `value` is a small whole number, unless the type is f32 or f64. */
static inline void set(const opf_tensor *tensor, int64_t position, double value) {
  switch (tensor->type) {
  case OPF_TYPE_F32:
    ((float *)tensor->data)[position] = (float)value;
    break;
  case OPF_TYPE_F64:
    ((double *)tensor->data)[position] = value;
    break;
  case OPF_TYPE_F16:
    ((uint16_t *)tensor->data)[position] = (uint16_t)(0x3c00 + 0x100 * (int)value);
    break;
  case OPF_TYPE_I64:
    ((int64_t *)tensor->data)[position] = (int64_t)value;
    break;
  case OPF_TYPE_I32:
    ((int32_t *)tensor->data)[position] = (int32_t)value;
    break;
  default:
    ((uint8_t *)tensor->data)[position] = tensor->type == OPF_TYPE_BOOL ? value > 0 : (uint8_t)(int)value;
  }
}

static inline bool holds(opf_tensor *tensor, int count, const double *values) {
  bool is_same = opf_copy_back(context, tensor) == OPF_OK && count_of(tensor) == count;
  for (int position = 0; is_same && position < count; position++) {
    is_same = get(tensor, position) == values[position];
  }
  return is_same;
}

/* Of small whole numbers, so that sums and products of them are exact. */
static inline opf_tensor drawn(opf_element type, int rank, const int64_t *shape) {
  opf_tensor made = {0};
  OK(opf_tensor_new(context, type, rank, shape, &made));
  for (int64_t position = count_of(&made) - 1; position >= 0; position--) {
    set(&made, position, draw(-9, 9));
  }
  return made;
}

static inline bool has_same_bits(opf_tensor *a, opf_tensor *b) {
  return opf_copy_back(context, a) == OPF_OK && opf_copy_back(context, b) == OPF_OK && a->type == b->type &&
         a->rank == b->rank && memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) == 0 &&
         (count_of(a) == 0 || memcmp(a->data, b->data, opf_tensor_bytes(a)) == 0);
}

#endif
