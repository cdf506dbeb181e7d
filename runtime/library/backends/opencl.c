/* Runs plans on an OpenCL device. The queue is in-order, so a buffer can return to the pool once its uses are
   enqueued. */
#include "engine.h"
#include "opf_device_call.h"

enum { MAX_DEVICE_AXES = 4 };

/* Each kernel is a separate program, so that only the kernels in use are compiled. */
typedef struct {
  opf_anchor anchor;
  opf_program program;
  const char *lines[3];
} compiled_kernel;

typedef struct {
  engine engine;
  device_memory memory;
  kernel_set usable;
  compiled_kernel kernels[]; /* by kernel number; 0 is the index check, which also holds the queue */
} opencl;

/* The device memory of one slot of a plan. */
typedef struct {
  cl_mem memory;
  block *borrowed; /* returned to the pool after this run */
} slot_memory;

typedef struct {
  opencl *self;
  opf_context *context;
  opf_call call;
  slot_memory *slots;
} runner;

/* As in cpu.c, the operands are the scaled indices, the indices, the status and the constants. */
static const kernel_code check_code = {
    .source = "#define OPERAND(name) __global uchar *name, long name##_offset\n"
              "#define AXIS(n) long size##n, long scaled##n, long indices##n, long status##n, long constants##n\n"
              "#define AT(type, name) ((__global type *)(name + name##_offset))\n"
              "__kernel void opf_step(OPERAND(scaled), OPERAND(indices), OPERAND(status), OPERAND(constants),\n"
              "                       AXIS(0), AXIS(1), long number) {\n"
              "  const long i = get_global_id(0) % size0, j = get_global_id(0) / size0;\n"
              "  if (j < size1) {\n"
              "    const long index = AT(long, indices)[i * indices0 + j * indices1];\n"
              "    if ((ulong)index >= (ulong)AT(long, constants)[0]) {\n"
              "      atomic_xchg(AT(int, status), (int)AT(long, constants)[2]);\n"
              "    } else {\n"
              "      AT(long, scaled)[i * scaled0 + j * scaled1] = index * AT(long, constants)[1];\n"
              "    }\n"
              "  }\n"
              "}\n",
    .rank = 2,
    .width = 1,
    .spread = OPF_ITEM_EACH,
};

static opencl *get_backend(device_memory *memory) { return (opencl *)((char *)memory - offsetof(opencl, memory)); }

static opf_device *get_device(const opencl *self) { return opf_device_at(&self->kernels[0].anchor); }

/* The fork depth of the process that started the driver, or -1. A child would wait forever for the driver's threads. */
static _Atomic int driver_fork_depth = -1;

static bool is_driver_inherited() { return driver_fork_depth >= 0 && driver_fork_depth != fork_depth; }

static int reject_inherited_driver(opf_context *context) {
  return fail(context, OPF_DEVICE_ERROR, "OpenCL cannot be used after fork, since the parent process has started it");
}

static opf_call begin_call(const opencl *self) {
  return is_driver_inherited() ? (opf_call){.error = CL_INVALID_CONTEXT} : opf_begin(&self->kernels[0].anchor, nullptr);
}

static int end_call(const opencl *self, opf_call *call, int status) {
  if (is_driver_inherited()) {
    return reject_inherited_driver(self->engine.backend.context);
  }
  status = opf_end(call, status);
  return call->error
             ? fail(self->engine.backend.context, status, "an OpenCL call failed with the error %d", call->error)
             : status;
}

static void *allocate_buffer(void *user, size_t bytes) {
  return clCreateBuffer(get_device(user)->context, CL_MEM_READ_WRITE, bytes, NULL, NULL);
}

static void release_buffer(void *user, void *memory) {
  (void)user;
  if (!is_driver_inherited()) {
    clReleaseMemObject(memory);
  }
}

/* `host` must remain valid until the queue finishes. */
static void queue_write(opf_call *call, cl_mem memory, const void *host, size_t bytes) {
  if (!call->error && bytes > 0) {
    call->error = clEnqueueWriteBuffer(call->device->queue, memory, CL_FALSE, 0, bytes, host, 0, NULL, NULL);
  }
}

static void read_blocking(opf_call *call, cl_mem memory, void *host, size_t bytes) {
  if (!call->error) {
    call->error = clEnqueueReadBuffer(call->device->queue, memory, CL_TRUE, 0, bytes, host, 0, NULL, NULL);
  }
}

static int upload_buffer(device_memory *device, void *memory, const void *host, size_t bytes) {
  opf_call call = begin_call(get_backend(device));
  call.uses_host = host != NULL;
  if (host) {
    queue_write(&call, memory, host, bytes);
  } else {
    opf_fill(&call, memory, "", 1, (int64_t)bytes);
  }
  return end_call(get_backend(device), &call, OPF_OK);
}

static int download_buffer(device_memory *device, void *memory, void *host, size_t bytes) {
  opf_call call = begin_call(get_backend(device));
  opf_download(&call, memory, NULL, host, (int64_t)bytes);
  return end_call(get_backend(device), &call, OPF_OK);
}

static int wait_for_queue(device_memory *device) {
  opf_call call = begin_call(get_backend(device));
  call.uses_host = 1;
  return end_call(get_backend(device), &call, OPF_OK);
}

static int compile_kernel(compiled_kernel *kernel, const char *prelude, const char *source, cl_command_queue queue) {
  static const char *const names[] = {"opf_step"};
  kernel->lines[0] = prelude;
  kernel->lines[1] = source;
  kernel->program = (opf_program){kernel->lines, names, .kernel_count = 1, .buffer_count = 1};
  return opf_device_open(&kernel->anchor, &kernel->program, queue);
}

/* All kernels are compiled before the first step runs, so that a failure leaves the outputs unchanged. */
static int compile_steps(opencl *self, const plan *call_plan) {
  for (const step *current = call_plan->steps; current < call_plan->steps + call_plan->step_count; current++) {
    const int status = current->kernel == KERNEL_CHECK ? OPF_OK
                                                       : compile_kernel(&self->kernels[current->kernel], opencl_prelude,
                                                                        current->code->source, get_device(self)->queue);
    if (status != OPF_OK) {
      return fail(self->engine.backend.context, status, "the OpenCL device could not compile kernel %d",
                  current->kernel);
    }
  }
  return OPF_OK;
}

/* Counts work-items or work-groups, according to `code->spread`. A GEMM's axes are its columns, depth and rows. */
static int64_t count_work_items(const step *current, int64_t workgroup_side) {
  const kernel_code *code = current->code;
  int64_t count = 1;
  for (int axis = 0; axis < code->rank; axis++) {
    const int64_t tile = code->spread == OPF_TILE_EACH && axis < 3 ? workgroup_side * code->each[axis / 2] : 1;
    count *= code->summed_axes >> axis & 1 ? 1 : (current->sizes[axis] + tile - 1) / tile;
  }
  return count;
}

static void run_step(runner *state, const step *current) {
  opf_argument arguments[OPERANDS + MAX_DEVICE_AXES * (OPERANDS + 1) + 1];
  const kernel_code *code = current->code;
  int count = 0;
  for (; count < current->operand_count; count++) {
    arguments[count] =
        (opf_argument){1, state->slots[current->operands[count].slot].memory, current->operands[count].offset};
  }
  for (int axis = 0; axis < code->rank; axis++) {
    arguments[count++] = (opf_argument){.value = current->sizes[axis]};
    for (int operand_index = 0; operand_index < current->operand_count; operand_index++) {
      arguments[count++] = (opf_argument){.value = current->strides[axis * OPERANDS + operand_index]};
    }
  }
  arguments[count++] = (opf_argument){.value = current->immediate};
  const compiled_kernel *kernel = &state->self->kernels[current->kernel == KERNEL_CHECK ? 0 : current->kernel];
  opf_call call = {opf_device_at(&kernel->anchor), state->call.error, 0};
  const int64_t work_item_count = count_work_items(current, opf_side(&call));
  int64_t indices[MAX_AXES] = {0};
  for (int axis = 0; axis >= 0 && !call.error;) {
    opf_launch(&call, 0, (opf_spread)code->spread, work_item_count, count, arguments);
    axis = advance_indices(current, current->sizes, code->rank, indices);
    for (int operand_index = 0; axis >= 0 && operand_index < current->operand_count; operand_index++) {
      arguments[operand_index].value += get_pointer_increment(current, current->sizes, code->rank, axis, operand_index);
    }
  }
  state->call.error = call.error;
}

/* The steps after an index check use its indices, so the host waits for its status. */
static int run_steps(runner *state, const plan *call_plan) {
  cl_int status = OPF_OK;
  for (const step *current = call_plan->steps; current < call_plan->steps + call_plan->step_count && status == OPF_OK;
       current++) {
    run_step(state, current);
    if (current->kernel == KERNEL_CHECK) {
      read_blocking(&state->call, state->slots[SLOT_STATUS].memory, &status, sizeof status);
    }
  }
  return status;
}

static int borrow_block(const runner *state, int slot, size_t bytes) {
  block *taken = take_block(state->context, &state->self->memory.pool, bytes);
  state->slots[slot] = (slot_memory){taken ? taken->memory : NULL, taken};
  return taken ? OPF_OK : OPF_NO_MEMORY;
}

static bool is_pinned(const runner *state, const opf_tensor *tensor) {
  return tensor->storage && tensor->storage->device == &state->self->memory;
}

static void *get_host_memory(const opf_tensor *tensor) {
  return tensor->storage ? tensor->storage->data : tensor->data;
}

/* A target that overwrites a source must share its buffer, because the plan treats them as aliases. */
static int assign_tensor_memory(const runner *state, const opf_tensor *const *tensors, int source_count, int index) {
  const opf_tensor *tensor = tensors[index];
  const bool is_source = index < source_count;
  const int status = !tensor->storage           ? OPF_OK
                     : is_pinned(state, tensor) ? (is_source ? refresh_device(tensor->storage) : OPF_OK)
                                                : refresh_host(tensor->storage);
  slot_memory *slot = &state->slots[SLOT_TENSORS + index];
  for (int source = 0; !is_source && source < source_count && !slot->memory; source++) {
    if (tensors[source] && classify_overlap(tensor, tensor_bytes(tensor), tensors[source]) > 0) {
      slot->memory = state->slots[SLOT_TENSORS + source].memory;
    }
  }
  if (status != OPF_OK || slot->memory) {
    return status;
  }
  slot->memory = is_pinned(state, tensor) ? tensor->storage->on_device->memory : NULL;
  return slot->memory ? OPF_OK : borrow_block(state, SLOT_TENSORS + index, tensor_bytes(tensor));
}

static int assign_slot_memory(const runner *state, const plan *call_plan, const opf_tensor *const *tensors,
                              int source_count, int count) {
  const size_t bytes[SLOT_TENSORS] = {
      [SLOT_WORKSPACE] = call_plan->workspace,
      [SLOT_CONSTANTS] = call_plan->constants_size,
      [SLOT_RANDOM] = call_plan->draw_count > 0 ? sizeof(opf_random) : 0,
      [SLOT_LEARNING_RATE] = call_plan->reads_learning_rate ? sizeof(rate_slot) : 0,
      [SLOT_STATUS] = call_plan->may_fail ? sizeof(cl_int) : 0,
  };
  int status = OPF_OK;
  for (int slot = 0; slot < SLOT_TENSORS && status == OPF_OK; slot++) {
    status = bytes[slot] > 0 ? borrow_block(state, slot, bytes[slot]) : OPF_OK;
  }
  for (int index = 0; index < count && status == OPF_OK; index++) {
    status = tensors[index] ? assign_tensor_memory(state, tensors, source_count, index) : OPF_OK;
  }
  return status;
}

/* The constants need no wait, because a plan is freed only after the queue finishes. A fill copies its pattern. */
static void upload_sources(runner *state, const plan *call_plan, const opf_tensor *const *sources, int count) {
  const int64_t random_bytes = call_plan->draw_count > 0 ? sizeof(opf_random) : 0;
  queue_write(&state->call, state->slots[SLOT_CONSTANTS].memory, call_plan->constants, call_plan->constants_size);
  opf_fill(&state->call, state->slots[SLOT_RANDOM].memory, &state->context->random, sizeof(opf_random), random_bytes);
  opf_fill(&state->call, state->slots[SLOT_LEARNING_RATE].memory, &state->context->learning_rate, sizeof(rate_slot),
           call_plan->reads_learning_rate ? sizeof(rate_slot) : 0);
  opf_fill(&state->call, state->slots[SLOT_STATUS].memory, "", 1, call_plan->may_fail ? sizeof(cl_int) : 0);
  for (int index = 0; index < count; index++) {
    const slot_memory *staged = &state->slots[SLOT_TENSORS + index];
    if (staged->borrowed) {
      queue_write(&state->call, staged->memory, get_host_memory(sources[index]), tensor_bytes(sources[index]));
      state->call.uses_host = 1;
    }
  }
}

static void download_target(runner *state, const opf_tensor *target, cl_mem memory) {
  const bool stays_on_device = is_pinned(state, target) && target->storage->on_device->memory == memory;
  if (!stays_on_device) {
    opf_download(&state->call, memory, NULL, get_host_memory(target), (int64_t)tensor_bytes(target));
  }
  if (target->storage && target->storage->device) {
    target->storage->host_is_stale = stays_on_device;
    target->storage->device_is_stale = !stays_on_device;
  }
}

static int run_on_device(runner *state, const plan *call_plan, const opf_tensor *const *tensors, int source_count,
                         int count, int64_t *bound) {
  state->call = begin_call(state->self);
  upload_sources(state, call_plan, tensors, source_count);
  const int status = run_steps(state, call_plan);
  if (bound && status == OPF_OK) {
    read_blocking(&state->call, state->slots[SLOT_WORKSPACE].memory, bound, sizeof *bound);
  }
  for (int index = source_count; index < count && status == OPF_OK && !state->call.error; index++) {
    if (tensors[index]) {
      download_target(state, tensors[index], state->slots[SLOT_TENSORS + index].memory);
    }
  }
  return end_call(state->self, &state->call, status);
}

static int execute_plan(engine *base, const plan *call_plan, const opf_tensor *const *tensors, int source_count,
                        int count, int64_t *bound) {
  runner state = {.self = (opencl *)base, .context = base->backend.context};
  if (is_driver_inherited()) {
    return reject_inherited_driver(state.context);
  }
  const size_t bytes = (size_t)(SLOT_TENSORS + count) * sizeof(slot_memory);
  if (!grow(state.context, &state.context->bases, bytes, 0)) {
    return OPF_NO_MEMORY;
  }
  state.slots = memset(state.context->bases.memory, 0, bytes);
  int status = compile_steps(state.self, call_plan);
  status = status ? status : assign_slot_memory(&state, call_plan, tensors, source_count, count);
  status = status ? status : run_on_device(&state, call_plan, tensors, source_count, count, bound);
  for (int slot = 0; slot < SLOT_TENSORS + count; slot++) {
    return_block(state.context, &state.self->memory.pool, state.slots[slot].borrowed);
  }
  return status;
}

static void release_opencl(engine *base) {
  opencl *self = (opencl *)base;
  for (int kernel_index = 0; kernel_index < kernel_count && !is_driver_inherited(); kernel_index++) {
    opf_device_release(&self->kernels[kernel_index].anchor);
  }
  give_back(base->backend.context, (void *)self->usable.kernels);
}

/* On a device without double precision, the planner then rejects the calls that need those kernels. */
static int drop_kernels_with_doubles(opencl *self) {
  cl_device_fp_config double_support = 0;
  clGetDeviceInfo(get_device(self)->id, CL_DEVICE_DOUBLE_FP_CONFIG, sizeof double_support, &double_support, NULL);
  kernel_code *usable_kernels =
      double_support ? NULL : take_zeros(self->engine.backend.context, (size_t)kernel_count * sizeof *usable_kernels);
  if (usable_kernels) {
    for (int kernel_index = 0; kernel_index < kernel_count; kernel_index++) {
      const kernel_code *code = &opencl_set.kernels[kernel_index];
      usable_kernels[kernel_index] = code->source && !strstr(code->source, "double") ? *code : (kernel_code){0};
    }
    self->usable = (kernel_set){.name = opencl_set.name, .kernels = usable_kernels};
    self->engine.info.kernels = &self->usable;
  }
  return double_support || usable_kernels ? OPF_OK : OPF_NO_MEMORY;
}

opf_backend *opf_opencl_backend(opf_context *context, opf_backend *fallback, void *queue) {
  if (context && fallback && fallback->context != context) {
    fail(context, OPF_NULL_POINTER, "opf_opencl_backend: the fallback belongs to another context");
    return NULL;
  }
  if (context && is_driver_inherited()) {
    reject_inherited_driver(context);
    return fallback;
  }
  const backend_info info = {.kernels = &opencl_set, .threads = 1, .is_device = true, .check = &check_code};
  const size_t bytes = sizeof(opencl) + (size_t)kernel_count * sizeof(compiled_kernel);
  opencl *self = context ? (opencl *)new_engine(context, bytes, "opencl", info) : NULL;
  if (!self) {
    return NULL;
  }
  self->engine.execute = execute_plan;
  self->engine.release = release_opencl;
  driver_fork_depth = fork_depth;
  int status = compile_kernel(&self->kernels[0], "\n", check_code.source, queue);
  status = status ? status : drop_kernels_with_doubles(self);
  if (status != OPF_OK) {
    fail(context, status, "opf_opencl_backend: %s",
         status == OPF_DEVICE_ERROR ? "an OpenCL call failed, or the queue is out of order" : opf_status_text(status));
    return status == OPF_NO_DEVICE ? fallback : NULL;
  }
  self->memory = (device_memory){
      .pool = {.source = {allocate_buffer, release_buffer, self}, .next = context->host.next},
      .upload = upload_buffer,
      .download = download_buffer,
      .wait = wait_for_queue,
  };
  context->host.next = &self->memory.pool;
  self->engine.backend.inner = fallback;
  self->engine.backend.device = &self->memory;
  return &self->engine.backend;
}
