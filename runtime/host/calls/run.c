/* Runs a program behind the interface of a generated kernel. */
#include "program.h"

#include "opf_kernel.h"
#include <stdio.h>
#include <stdlib.h>

typedef struct {
  const program *program;
  const opf_buffers *buffers;
  opf_context *context;
  opf_tensor *tensors; /* one for each slot */
  opf_tensor **arguments;
  void **spares; /* stand in for the gradients that the caller leaves out */
  opf_work *work;
  int64_t seed, step, counter;
} machine;

static void open_program(void *args, const opf_kernel *kernel) {
  machine *self = args;
  self->program = (const program *)kernel;
  self->tensors = allocate((size_t)self->program->slot_count, sizeof *self->tensors);
  self->arguments = (opf_tensor **)allocate((size_t)self->program->widest_call, sizeof(opf_tensor *));
  self->spares = (void **)allocate((size_t)kernel->field_count, sizeof *self->spares);
  self->work = allocate((size_t)kernel->step_count, sizeof *self->work);
}

static int close_program(void *args) {
  machine *self = args;
  for (int step = 0; self->buffers->step_done && step < self->program->kernel.step_count; step++) {
    if (self->work[step].backend) {
      printf("operations %d %lld\nbytes %d %lld\n", step, (long long)self->work[step].operations, step,
             (long long)self->work[step].bytes);
    }
  }
  opf_context_free(self->context);
  for (int field = 0; field < self->program->kernel.field_count; field++) {
    free(self->spares[field]);
  }
  free(self->work);
  free((void *)self->spares);
  free((void *)self->arguments);
  free(self->tensors);
  return OPF_OK;
}

/* A program is written for one set of sizes. */
static void set_sizes(void *args, const int64_t *sizes) { (void)args, (void)sizes; }

static void get_shapes(const void *args, int64_t (*shapes)[OPF_MAX_RANK]) {
  const program *run = ((const machine *)args)->program;
  for (int field = 0; field < run->kernel.field_count; field++) {
    memcpy(shapes[field], run->slots[field].like.shape, sizeof *shapes);
  }
}

static void get_bytes(const void *args, size_t *workspace, size_t *prepared, size_t *optimizer) {
  *workspace = *prepared = 0;
  *optimizer = ((const machine *)args)->program->optimizer_size;
}

static void *memory_of(machine *self, int position, void *const *fields) {
  const slot *about = &self->program->slots[position];
  switch (about->place) {
  case FIELD:
    if (!fields[position] && !self->spares[position]) {
      self->spares[position] = allocate(opf_tensor_bytes(&about->like), 1);
    }
    return fields[position] ? fields[position] : self->spares[position];
  case OPTIMIZER:
    return opf_at(self->buffers->optimizer, about->offset);
  case SEED:
    return &self->seed;
  case STEP:
    return &self->step;
  default:
    return about->like.data;
  }
}

static void set_pointers(void *args, void *const *fields, const opf_buffers *buffers) {
  machine *self = args;
  self->buffers = buffers;
  self->step = 0;
  for (int position = 0; position < self->program->slot_count; position++) {
    if (self->program->slots[position].place != TEMPORARY) {
      self->tensors[position] = self->program->slots[position].like;
      self->tensors[position].data = memory_of(self, position, fields);
    }
  }
}

/* Bad indices and divisors are the caller's to report, as they are for a generated kernel. */
static int reported(const machine *self, int status) {
  if (status != OPF_OK && status != OPF_BAD_INDEX && status != OPF_DIVISION_BY_ZERO) {
    fprintf(stderr, "%s\n", opf_message(self->context));
  }
  return status;
}

static opf_backend *chosen_backend(opf_context *context, int threads) {
  const char *name = getenv("OPFORGE_BACKEND");
  name = name && *name ? name : "cpu";
  if (strcmp(name, "reference") == 0) {
    return opf_reference_backend(context);
  }
  const bool is_opencl = strcmp(name, "opencl") == 0;
  opf_backend *cpu = opf_cpu_backend(context, is_opencl || strcmp(name, "cpu") == 0 ? NULL : name, threads);
  return cpu && is_opencl ? opf_opencl_backend(context, cpu, NULL) : cpu;
}

static void start(machine *self) {
  self->context = opf_context_new(NULL);
  const int threads = self->buffers->threads > 0 ? (int)self->buffers->threads : self->program->threads;
  opf_backend *backend = self->context ? chosen_backend(self->context, threads) : NULL;
  if (!backend || opf_use(self->context, backend) != OPF_OK) {
    fprintf(stderr, "%s\n", self->context ? opf_message(self->context) : "out of memory");
    exit(1);
  }
}

static bool is_as_declared(const opf_tensor *made, const opf_tensor *like) {
  return made->type == like->type && made->rank == like->rank &&
         memcmp(made->shape, like->shape, (size_t)like->rank * sizeof *like->shape) == 0;
}

static int call(machine *self, const instruction *run) {
  opf_request request = run->request;
  opf_tensor **targets = self->arguments + request.source_count;
  for (int position = 0; position < request.source_count + request.target_count; position++) {
    const int given =
        position < request.source_count ? run->sources[position] : run->targets[position - request.source_count];
    self->arguments[position] = given < 0 ? NULL : &self->tensors[given];
  }
  request.sources = (const opf_tensor *const *)self->arguments;
  request.targets = targets;
  *opf_random_state(self->context) =
      (opf_random){.seed = (uint64_t)self->seed, .step = self->step, .draws = run->number};
  const int status = opf_apply(self->context, &request);
  for (int position = 0; status == OPF_OK && position < request.target_count; position++) {
    if (targets[position] && !is_as_declared(targets[position], &self->program->slots[run->targets[position]].like)) {
      fprintf(stderr, "%s: the library gives result %d another type or shape than the spec\n", request.op->name,
              position);
      exit(1);
    }
  }
  self->work[run->step] = opf_last_call(self->context);
  return status;
}

static int fetch(machine *self, int64_t slot) {
  opf_tensor *tensor = &self->tensors[slot];
  return opf_tensor_location(tensor) == OPF_ON_HOST ? OPF_OK : opf_copy_back(self->context, tensor);
}

static int formula(machine *self, const statement *run) {
  int status = OPF_OK;
  for (const node *one = run->nodes; one < run->nodes + run->node_count && status == OPF_OK; one++) {
    status = one->kind == LOAD ? fetch(self, one->literal.whole) : OPF_OK;
  }
  if (status == OPF_OK) {
    run_statement(run, self->tensors, self->counter);
  }
  return status;
}

static int copy(machine *self, const instruction *run) {
  const size_t bytes = opf_tensor_bytes(&self->tensors[run->slot]);
  const int status = fetch(self, run->number);
  if (status == OPF_OK && bytes > 0) {
    memmove(self->tensors[run->slot].data, self->tensors[run->number].data, bytes);
  }
  return status;
}

static void draw(machine *self, const instruction *run) {
  const opf_tensor *target = &self->tensors[run->slot];
  const bool is_single = target->type == OPF_TYPE_F32;
  const int64_t count = (int64_t)(opf_tensor_bytes(target) / (is_single ? sizeof(float) : sizeof(double)));
  for (int64_t i = 0; i < count; i++) {
    const double unit =
        (run->number == NORMAL ? opf_normal : opf_uniform)((uint64_t)self->seed, (uint64_t)run->slot + 1, i);
    if (is_single) {
      ((float *)target->data)[i] = (float)(run->spread * unit);
    } else {
      ((double *)target->data)[i] = run->spread * unit;
    }
  }
}

static int perform(machine *self, const instruction *run) {
  switch (run->action) {
  case CALL:
    return call(self, run);
  case FORMULA:
    return formula(self, &run->statement);
  case COPY:
    return copy(self, run);
  case CHECK:
    return *(const int32_t *)self->tensors[run->slot].data > 0 ? (int)run->number : OPF_OK;
  case DRAW:
    draw(self, run);
    return OPF_OK;
  default:
    opf_tensor_release(&self->tensors[run->slot]);
    return run->action == NEW
               ? opf_tensor_new_like(self->context, &self->program->slots[run->slot].like, &self->tensors[run->slot])
               : OPF_OK;
  }
}

/* NOLINTNEXTLINE(misc-no-recursion): no scan stands inside another. */
static int run_block(machine *self, block all) {
  int status = OPF_OK;
  for (const instruction *run = all.at; run < all.at + all.count && status == OPF_OK; run++) {
    for (int64_t round = 0; run->action == SCAN && round < run->number && status == OPF_OK; round++) {
      self->counter = round;
      status = run_block(self, run->body);
    }
    status = run->action == SCAN ? status : perform(self, run);
    if (run->step >= 0 && self->buffers->step_done && status == OPF_OK) {
      status = opf_wait(self->context);
      self->buffers->step_done(run->step);
    }
  }
  return status;
}

static int enter(machine *self, opf_entry entry) {
  if (!self->context) {
    start(self);
  }
  const int status = reported(self, run_block(self, self->program->entries[entry]));
  self->step += entry == OPF_TRAIN_STEP && status == OPF_OK;
  return status;
}

static int init(void *args) { return enter(args, OPF_INIT); }
static int prepare(void *args) { return enter(args, OPF_PREPARE); }
static int forward(void *args) { return enter(args, OPF_FORWARD); }
static int backward(void *args) { return enter(args, OPF_BACKWARD); }
static int train_step(void *args) { return enter(args, OPF_TRAIN_STEP); }

void make_runnable(program *read) {
  static int (*const functions[OPF_RELEASE])(void *) = {init, prepare, forward, backward, train_step};
  opf_kernel *kernel = &read->kernel;
  kernel->args_size = sizeof(machine);
  kernel->reads_in_place = 1;
  kernel->open = open_program;
  kernel->set_sizes = set_sizes;
  kernel->set_pointers = set_pointers;
  kernel->get_shapes = get_shapes;
  kernel->get_bytes = get_bytes;
  for (opf_entry entry = OPF_INIT; entry < OPF_RELEASE; entry++) {
    kernel->entries[entry] = read->entries[entry].at ? functions[entry] : NULL;
  }
  kernel->entries[OPF_RELEASE] = close_program;
}
