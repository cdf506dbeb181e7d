/* A plan implements one op for one set of shapes and options: a list of kernel calls, with their operands' offsets. */
#ifndef OPF_PLAN_H
#define OPF_PLAN_H

#include "context.h"
#include "kernels.h"

enum { MAX_AXES = 20, MAX_LOOP_DEPTH = 2 };

/* A plan's memory slots. The call's sources and then its targets start at SLOT_TENSORS. */
enum {
  SLOT_NONE,
  SLOT_WORKSPACE,
  SLOT_SCRATCH,
  SLOT_CONSTANTS,
  SLOT_RANDOM,
  SLOT_LEARNING_RATE,
  SLOT_STATUS,
  SLOT_SAVED,
  SLOT_TENSORS
};

/* The kernels that a backend implements itself. Generated kernels are numbered from 1. */
enum { KERNEL_CHECK = -1, KERNEL_BLAS = -2, KERNEL_SPECIALIZED = -3 };

typedef struct {
  struct buffer *buffer; /* only while planning */
  int slot, bytes;
  int64_t offset;       /* in elements while planning, and then in bytes */
  int64_t extra_extent; /* elements accessed beyond the extent that the strides imply */
} operand;

/* Runs the next `step_count` steps on `tile_row_count` rows at a time. */
typedef struct {
  int step_count;
  bool is_parallel;
  int64_t row_count, tile_row_count;
} row_tile_loop;

/* Maps the rows of a row_tile_loop to one axis of a step. */
typedef struct {
  int axis;
  int64_t elements_per_row;
  int64_t row_strides[OPERANDS]; /* in bytes */
} row_tile_slice;

typedef struct step {
  int kernel;
  int depth; /* the number of enclosing loops */
  const kernel_code *code;
  const whole_code *specialized;
  int rank, operand_count, written_count;
  unsigned untiled_axes; /* a bit for each axis that row tiles must not split */
  int64_t immediate;
  int64_t *sizes, *strides;
  operand *operands;
  row_tile_loop loops[MAX_LOOP_DEPTH];
  row_tile_slice *slices;
} step;

static inline int64_t get_stride(const step *current_step, int axis, int operand_index) {
  return current_step->strides[axis * OPERANDS + operand_index];
}

typedef struct {
  opf_tensor descriptor;
  size_t bytes;
  bool is_alias; /* of the first source */
} planned_target;

typedef struct {
  int step, operand;
  int64_t offset;
} saved_buffer;

typedef struct plan {
  struct plan *next;
  uint64_t hash;
  const int64_t *key;
  size_t key_length, inputs_end, options_start; /* in its key */
  uint64_t serial;
  arena memory;
  bool is_bound_query; /* it only writes a loop bound for the final plan, at the start of the workspace */
  bool may_fail, is_unsupported, reads_learning_rate;
  int step_count, result_count;
  step *steps;
  planned_target *targets;
  int saved_count;
  saved_buffer *saved;
  size_t workspace, scratch, constants_size, saved_size;
  void *constants;
  int64_t draw_count, operations, bytes;
} plan;

/* The backend that a plan is built for. */
typedef struct {
  const kernel_set *kernels;
  int threads;
  bool is_reference, is_device;
  const kernel_code *check, *blas;
} backend_info;

typedef struct {
  const opf_request *request;
  const int *overwrites; /* for each target, the source with the same memory, or -1 */
  const int64_t *bounds;
  int bound_count;
  bool saves_for_backward;  /* the forward call saves buffers */
  const plan *forward_plan; /* the plan that saved the buffers of this backward call */
} plan_request;

/* A learning rate schedule changes it at every step, so it is not compiled into the plan. */
static inline bool is_learning_rate(const opf_op *op, const opf_attribute *attribute) {
  return op->is_optimizer && strcmp(attribute->name, "lr") == 0;
}

int make_plan(opf_context *context, const backend_info *backend, const plan_request *parameters, plan **new_plan);
void free_plan(plan *freed);

#endif
