/* Part of opforge's runtime: detects a call that precedes the one it depends on, or that outgrows its workspace. */
#ifndef OPF_CALL_ORDER_H
#define OPF_CALL_ORDER_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* `prepare` and `forward` leave a stamp at the start of their buffer once it is complete. 0 is no stamp. */
static inline void opf_write_stamp(void *buffer, uint64_t stamp) {
  if (buffer) {
    memcpy(buffer, &stamp, sizeof stamp);
  }
}

/* A null buffer passes: a call that needs the buffer has already rejected it. */
static inline int opf_lacks_stamp(const void *buffer, uint64_t stamp) {
  return buffer && memcmp(buffer, &stamp, sizeof stamp) != 0;
}

/* The members of an arguments struct that infer its workspace's capacity when `workspace_size` is 0. A newly assigned
   workspace is taken to have the largest answer that the size functions gave since the previous one was used. */
typedef struct {
  size_t *queried_size, *capacity; /* 0 if there is no answer; if the capacity is unknown */
  void **workspace;
} opf_size_record;

/* Until a size function gets a non-const struct, both sizes are 0 and nothing is written. So a struct in read-only
   memory is safe. */
#define OPF_SIZE_RECORD(a)                                                                                             \
  {(size_t *)(uintptr_t)&(a)->opf_queried_size, (size_t *)(uintptr_t)&(a)->opf_capacity,                               \
   (void **)(uintptr_t)&(a)->opf_workspace}

static inline void opf_adopt_workspace(opf_size_record record, void *workspace) {
  *record.capacity = workspace ? *record.queried_size : 0;
  *record.queried_size = workspace ? 0 : *record.queried_size;
  *record.workspace = workspace;
}

static inline size_t opf_record_size(opf_size_record record, void *workspace, size_t bytes) {
  if (workspace != *record.workspace) {
    opf_adopt_workspace(record, workspace);
  }
  *record.queried_size = bytes > *record.queried_size ? bytes : *record.queried_size;
  return bytes;
}

/* Returns 0 if the capacity of `workspace` is unknown. */
static inline size_t opf_infer_capacity(opf_size_record record, void *workspace) {
  if (workspace != *record.workspace && (*record.queried_size || *record.capacity)) {
    opf_adopt_workspace(record, workspace);
  } else if (workspace && *record.queried_size) {
    /* The caller may have grown it at the same address. */
    *record.capacity =
        *record.capacity && *record.queried_size > *record.capacity ? *record.queried_size : *record.capacity;
    *record.queried_size = 0;
  }
  return *record.capacity;
}

#ifdef __cplusplus
extern "C++" {
template <typename Args> char (&opf_test_writable(Args *, int))[2];
template <typename Args> char (&opf_test_writable(const Args *, long))[1];
}
#define OPF_IS_WRITABLE(type, ...) (sizeof opf_test_writable<type>((__VA_ARGS__), 0) == 2)
#elif __STDC_VERSION__ >= 201112L
#define OPF_IS_WRITABLE(type, ...) _Generic((__VA_ARGS__), type *: 1, default: 0)
#else
#define OPF_IS_WRITABLE(type, ...) 0
#endif

#endif
