/* Runs plans on the CPU. */
#include "engine.h"
#include "opf_pthreadpool.h"

#include <cblas.h>
#include <stdatomic.h>

enum { MAX_THREADS = 1024 };

typedef struct {
  engine engine;
  team team;
  int pool_fork_depth; /* of the process that has the pool's threads */
} cpu;

/* The execution state of one thread. */
typedef struct {
  const team *team;
  char *const *bases;
  char *slot_bases[SLOT_TENSORS];
  int64_t first_rows[MAX_LOOP_DEPTH], row_counts[MAX_LOOP_DEPTH];
  int64_t status;
} runner;

typedef struct {
  const runner *parent;
  const step *steps;
  size_t scratch;
  int64_t part_count;
  atomic_int status;
} parallel_loop;

/* The operands are the scaled indices, the indices, the status, and the constants: limit, scale and error status. */
static void check_indices(void *const *pointers, const int64_t *sizes, const int64_t *strides, int64_t immediate) {
  (void)immediate;
  int64_t *scaled = pointers[0];
  const int64_t *indices = pointers[1];
  const int64_t *constants = pointers[3];
  const uint64_t limit = (uint64_t)constants[0];
  const int64_t scale = constants[1];
  const int64_t count = sizes[0];
  const int64_t stride = strides[1];
  for (int64_t i = 0; i < count; i++) {
    const int64_t index = indices[i * stride];
    if ((uint64_t)index >= limit) {
      *(int64_t *)pointers[2] = constants[2];
      return;
    }
    scaled[i] = index * scale;
  }
}

/* The axes are the columns, the depth and the rows. `immediate` is the element size in bytes. */
static void multiply_with_blas(void *const *pointers, const int64_t *sizes, const int64_t *strides, int64_t immediate) {
  const int64_t *depth_strides = strides + OPERANDS;
  const int64_t *row_strides = depth_strides + OPERANDS;
  const enum CBLAS_TRANSPOSE transpose_a = depth_strides[1] == 1 ? CblasNoTrans : CblasTrans;
  const enum CBLAS_TRANSPOSE transpose_b = strides[2] == 1 ? CblasNoTrans : CblasTrans;
  const int leading_dimensions[] = {(int)row_strides[0],
                                    (int)(transpose_a == CblasNoTrans ? row_strides[1] : depth_strides[1]),
                                    (int)(transpose_b == CblasNoTrans ? depth_strides[2] : strides[2])};
  if (immediate == sizeof(float)) {
    cblas_sgemm(CblasRowMajor, transpose_a, transpose_b, (int)sizes[2], (int)sizes[0], (int)sizes[1], 1, pointers[1],
                leading_dimensions[1], pointers[2], leading_dimensions[2], 0, pointers[0], leading_dimensions[0]);
  } else {
    cblas_dgemm(CblasRowMajor, transpose_a, transpose_b, (int)sizes[2], (int)sizes[0], (int)sizes[1], 1, pointers[1],
                leading_dimensions[1], pointers[2], leading_dimensions[2], 0, pointers[0], leading_dimensions[0]);
  }
}

static const kernel_code check_code = {.run = check_indices, .rank = 1, .width = 1};
static const kernel_code blas_code = {.run = multiply_with_blas, .rank = 3, .width = 1};

static void run_kernel_loops(const step *current_step, void **pointers, const int64_t *sizes) {
  const kernel_code *code = current_step->code;
  int64_t indices[MAX_AXES];
  for (int axis = code->rank; axis < current_step->rank; axis++) {
    indices[axis] = 0;
  }
  for (;;) {
    code->run(pointers, sizes, current_step->strides, current_step->immediate);
    const int axis = advance_indices(current_step, sizes, code->rank, indices);
    if (axis < 0) {
      return;
    }
    for (int operand_index = 0; operand_index < current_step->operand_count; operand_index++) {
      pointers[operand_index] =
          (char *)pointers[operand_index] + get_pointer_increment(current_step, sizes, code->rank, axis, operand_index);
    }
  }
}

static void run_step(runner *state, const step *current) {
  void *pointers[MAX_SPECIALIZED_OPERANDS];
  for (int operand_index = 0; operand_index < current->operand_count; operand_index++) {
    const operand *used = &current->operands[operand_index];
    char *base = used->slot < SLOT_TENSORS ? state->slot_bases[used->slot] : state->bases[used->slot - SLOT_TENSORS];
    pointers[operand_index] = used->offset ? base + used->offset : base;
  }
  if (current->specialized) {
    state->status = current->specialized->run(pointers, current->sizes, state->team);
    return;
  }
  int64_t sizes[MAX_AXES];
  for (int axis = 0; axis < current->rank; axis++) {
    sizes[axis] = current->sizes[axis];
  }
  for (int level = 0; level < current->depth; level++) {
    const row_tile_slice *slice = &current->slices[level];
    sizes[slice->axis] = slice->elements_per_row * state->row_counts[level];
    for (int operand_index = 0; operand_index < current->operand_count; operand_index++) {
      pointers[operand_index] =
          (char *)pointers[operand_index] + state->first_rows[level] * slice->row_strides[operand_index];
    }
  }
  run_kernel_loops(current, pointers, sizes);
}

/* NOLINTBEGIN(misc-no-recursion): loops nest at most MAX_LOOP_DEPTH deep. */
static void run_row_tiles(runner *state, const step *steps, int level, int64_t first, int64_t limit) {
  const row_tile_loop *loop = &steps->loops[level];
  for (; first < limit && state->status == OPF_OK; first += loop->tile_row_count) {
    state->first_rows[level] = first;
    state->row_counts[level] = limit - first < loop->tile_row_count ? limit - first : loop->tile_row_count;
    for (const step *current = steps; current < steps + loop->step_count && state->status == OPF_OK;) {
      const row_tile_loop *inner = level + 1 < current->depth ? &current->loops[level + 1] : NULL;
      if (inner) {
        run_row_tiles(state, current, level + 1, 0, inner->row_count);
      } else {
        run_step(state, current);
      }
      current += inner ? inner->step_count : 1;
    }
  }
}
/* NOLINTEND(misc-no-recursion) */

static void run_part(void *context, size_t part) {
  parallel_loop *parallel = context;
  const row_tile_loop *loop = &parallel->steps->loops[0];
  const int64_t tile_count = (loop->row_count + loop->tile_row_count - 1) / loop->tile_row_count;
  const int64_t limit = tile_count * ((int64_t)part + 1) / parallel->part_count * loop->tile_row_count;
  runner worker = *parallel->parent;
  worker.slot_bases[SLOT_SCRATCH] += part * parallel->scratch;
  worker.slot_bases[SLOT_STATUS] = (char *)&worker.status;
  run_row_tiles(&worker, parallel->steps, 0, tile_count * (int64_t)part / parallel->part_count * loop->tile_row_count,
                limit < loop->row_count ? limit : loop->row_count);
  if (worker.status != OPF_OK) {
    atomic_store(&parallel->status, (int)worker.status);
  }
}

static void run_steps(runner *state, const plan *call_plan) {
  for (const step *current = call_plan->steps;
       current < call_plan->steps + call_plan->step_count && state->status == OPF_OK;) {
    if (current->depth == 0) {
      run_step(state, current);
    } else if (!current->loops[0].is_parallel) {
      run_row_tiles(state, current, 0, 0, current->loops[0].row_count);
    } else {
      parallel_loop parallel = {state, current, call_plan->scratch, state->team->threads, OPF_OK};
      state->team->parallel_for(state->team->pool, run_part, &parallel, (size_t)parallel.part_count);
      state->status = atomic_load(&parallel.status);
    }
    current += current->depth == 0 ? 1 : current->loops[0].step_count;
  }
}

/* An inherited pool is leaked, since destroying it would wait for threads that this process does not have. */
static int create_pool(cpu *self) {
  void *pool = self->team.threads > 1 ? pthreadpool_create((size_t)self->team.threads) : nullptr;
  if (self->team.threads > 1 && !pool) {
    return out_of_memory(self->engine.backend.context);
  }
  self->team.pool = pool;
  self->pool_fork_depth = fork_depth;
  return OPF_OK;
}

static int execute_plan(engine *base, const plan *call_plan, const opf_tensor *const *tensors, int source_count,
                        int count, int64_t *bound) {
  cpu *self = (cpu *)base;
  opf_context *context = base->backend.context;
  if ((self->pool_fork_depth != fork_depth && create_pool(self) != OPF_OK) ||
      !grow(context, &context->bases, ((size_t)count + 1) * sizeof(char *), 0) ||
      !grow(context, &context->workspace, call_plan->workspace + call_plan->scratch * (size_t)self->team.threads + 1,
            0)) {
    return OPF_NO_MEMORY;
  }
  char **bases = context->bases.memory;
  for (int index = 0; index < count; index++) {
    storage *tensor_storage = tensors[index] ? tensors[index]->storage : NULL;
    if (tensor_storage && tensor_storage->device) {
      const int status = refresh_host(tensor_storage);
      if (status != OPF_OK) {
        return status;
      }
      tensor_storage->device_is_stale = tensor_storage->device_is_stale || index >= source_count;
    }
    bases[index] = tensor_storage ? tensor_storage->data : (tensors[index] ? tensors[index]->data : NULL);
  }
  char *workspace = context->workspace.memory;
  /* An initializer would zero the entire struct, which is a significant part of a small call's time. */
  runner state;
  state.team = &self->team;
  state.bases = bases;
  state.status = OPF_OK;
  state.slot_bases[SLOT_NONE] = NULL;
  state.slot_bases[SLOT_WORKSPACE] = workspace;
  state.slot_bases[SLOT_SCRATCH] = workspace + call_plan->workspace;
  state.slot_bases[SLOT_CONSTANTS] = call_plan->constants;
  state.slot_bases[SLOT_RANDOM] = (char *)&context->random;
  state.slot_bases[SLOT_LEARNING_RATE] = (char *)&context->learning_rate;
  state.slot_bases[SLOT_STATUS] = (char *)&state.status;
  state.slot_bases[SLOT_SAVED] = context->saved ? context->saved->data : NULL;
  run_steps(&state, call_plan);
  if (bound) {
    memcpy(bound, workspace, sizeof *bound);
  }
  return (int)state.status;
}

static void release_cpu(engine *base) {
  const cpu *self = (cpu *)base;
  if (self->pool_fork_depth == fork_depth) {
    pthreadpool_destroy(self->team.pool);
  }
}

static opf_backend *new_cpu(opf_context *context, const char *name, backend_info info) {
  info.check = &check_code;
  cpu *self = (cpu *)new_engine(context, sizeof *self, name, info);
  if (!self) {
    return NULL;
  }
  self->engine.execute = execute_plan;
  self->engine.release = release_cpu;
  self->team = (team){info.threads, opf_pthreadpool_for};
  return create_pool(self) == OPF_OK ? &self->engine.backend : nullptr;
}

opf_backend *opf_cpu_backend(opf_context *context, const char *instructions, int threads) {
  const kernel_set *const *set = processor_sets;
  while (*set && !((*set)->runs_here() && (!instructions || strcmp(instructions, (*set)->name) == 0))) {
    set++;
  }
  if (context && !*set) {
    fail(context, OPF_NO_TARGET, "opf_cpu_backend: this processor cannot run '%s'", instructions);
  } else if (context && (threads < 1 || threads > MAX_THREADS)) {
    fail(context, OPF_BAD_SIZE, "opf_cpu_backend: it takes from 1 to %d threads, but got %d", MAX_THREADS, threads);
  } else if (context) {
    return new_cpu(context, (*set)->name, (backend_info){.kernels = *set, .threads = threads, .blas = &blas_code});
  }
  return NULL;
}

opf_backend *opf_reference_backend(opf_context *context) {
  return new_cpu(context, "reference", (backend_info){.kernels = &c_set, .threads = 1, .is_reference = true});
}
