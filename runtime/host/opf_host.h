/* Describes a generated kernel to the programs that run, check and time it. */
#ifndef OPF_HOST_H
#define OPF_HOST_H

#include "opf_threads.h"
#include <stddef.h>
#include <stdint.h>

enum { OPF_MAX_RANK = 8 };

typedef enum { OPF_F32, OPF_F64, OPF_F16, OPF_I64, OPF_I32, OPF_I8, OPF_U8, OPF_BOOL } opf_type;

typedef enum { OPF_INPUT, OPF_PARAM, OPF_CONST, OPF_STATE, OPF_OUTPUT, OPF_SEED, OPF_GRADIENT } opf_role;

/* Which of the documented error bounds a result is held to. */
typedef enum { OPF_ELEMENTWISE, OPF_ONE_SUM, OPF_WHOLE_GRAPH } opf_bound;

typedef enum { OPF_INIT, OPF_PREPARE, OPF_FORWARD, OPF_BACKWARD, OPF_TRAIN_STEP, OPF_RELEASE, OPF_ENTRIES } opf_entry;

typedef struct {
  const char *name;
  opf_role role;
  opf_type type;
  opf_bound bound;
  int of;        /* for a gradient, the field whose gradient it is */
  double spread; /* the typical magnitude of its values */
  int rank;
  int is_stopped; /* it reaches a stop_gradient, so finite differences do not give its gradient */
} opf_field;

typedef struct {
  void *workspace;
  void *prepared;
  void *optimizer;
  size_t workspace_size;
  int64_t threads;
  opf_parallel_for parallel_for;
  void *pool;
  void (*step_done)(int step); /* set while steps are timed */
} opf_buffers;

typedef struct opf_kernel {
  const char *name;
  size_t args_size;
  int size_count;
  int field_count;
  int step_count;     /* of those that can be timed */
  int reads_in_place; /* every entry point may read the consts */
  const opf_field *fields;
  void (*open)(void *args, const struct opf_kernel *self); /* comes first, if there is one */
  void (*set_sizes)(void *args, const int64_t *sizes);
  void (*set_pointers)(void *args, void *const *tensors, const opf_buffers *buffers); /* and starts at step 0 */
  void (*get_shapes)(const void *args, int64_t (*shapes)[OPF_MAX_RANK]);
  void (*get_bytes)(const void *args, size_t *workspace, size_t *prepared, size_t *optimizer);
  int (*entries[OPF_ENTRIES])(void *args); /* null where the kernel has none */
} opf_kernel;

/* Ends with a null pointer. A kernel that is being checked is followed by its reference. */
extern const opf_kernel *const *opf_kernels;

#endif
