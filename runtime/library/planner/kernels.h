/* The calling convention and descriptors of generated kernels. gen/library/kernels/kernel_kinds.lua defines what each
   kind computes. */
#ifndef OPF_KERNELS_H
#define OPF_KERNELS_H

#include "opf_threads.h"
#include <stddef.h>
#include <stdint.h>

enum { OPERANDS = 9, MAX_SPECIALIZED_OPERANDS = 24 };

/* Operand 0 is written. Axis 0 is the innermost, and `strides` has OPERANDS entries for each axis. */
typedef void kernel_function(void *const *pointers, const int64_t *sizes, const int64_t *strides, int64_t immediate);

typedef struct {
  kernel_function *run;
  const char *source;   /* replaces `run` on a device */
  int rank;             /* the number of axes that the kernel iterates over */
  int width;            /* of its tile along axis 0 */
  int spread;           /* on a device: an opf_spread */
  int each[2];          /* on a device: the tile of one GEMM work-item */
  unsigned summed_axes; /* on a device: a bit for the reduction axis, which is not parallel */
} kernel_code;

typedef struct {
  int64_t threads;
  opf_parallel_for parallel_for;
  void *pool;
} team;

/* A specialized kernel: one pass of an op, compiled by the full pipeline. Its operands are the workspace and then its
   tensors. */
typedef struct {
  int (*run)(void *const *pointers, const int64_t *sizes, const team *threads);
  size_t (*workspace)(const int64_t *sizes, int64_t threads);
  int64_t (*operations)(const int64_t *sizes);
} whole_code;

/* The kernels of one target, indexed by kernel number. Missing kernels are looked up in `next`. */
typedef struct kernel_set {
  const char *name;
  int (*runs_here)(void);
  const kernel_code *kernels;
  const whole_code *const *wholes;
  const struct kernel_set *next;
} kernel_set;

/* Ordered from the fastest to the portable set, and null-terminated. */
extern const kernel_set *const processor_sets[];
extern const kernel_set c_set, opencl_set;
extern const char opencl_prelude[];
extern const int kernel_count;
/* Per element of each kernel: the operation count for statistics, and the approximate instruction count. */
extern const uint8_t kernel_operations[], kernel_costs[];

#endif
