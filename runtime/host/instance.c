#include "instance.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef OPF_THREADS
#include "opf_pthreadpool.h"
#endif

struct opf_mapping {
  opf_mapping *next;
  void *start;
  size_t bytes;
};

static void *must_have(void *memory, size_t bytes) {
  if (memory == NULL || memory == MAP_FAILED) {
    fprintf(stderr, "out of memory: cannot allocate %zu bytes\n", bytes);
    exit(1);
  }
  return memory;
}

static void *zeroed(size_t bytes) { return must_have(calloc(1, bytes + 1), bytes); }

void *opf_instance_allocate(opf_instance *instance, size_t bytes) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  const size_t usable = (bytes + page - 1) / page * page;
  opf_mapping *mapping = zeroed(sizeof *mapping);
  mapping->bytes = usable + 2 * page;
  mapping->start = must_have(mmap(NULL, mapping->bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), bytes);
  mapping->next = instance->mappings;
  instance->mappings = mapping;
  unsigned char *first = (unsigned char *)mapping->start + page;
  must_have(usable == 0 || mprotect(first, usable, PROT_READ | PROT_WRITE) == 0 ? first : NULL, bytes);
  memset(first, 0xff, usable);
  return instance->guard == OPF_GUARD_START ? first : first + usable - bytes;
}

opf_instance *opf_instance_new(const opf_kernel *kernel, const int64_t *sizes, opf_guard guard) {
  const size_t fields = (size_t)kernel->field_count;
  opf_instance *instance = zeroed(sizeof *instance);
  instance->kernel = kernel;
  instance->guard = guard;
  instance->args = zeroed(kernel->args_size);
  instance->tensors = zeroed(fields * sizeof *instance->tensors);
  instance->shapes = zeroed(fields * sizeof *instance->shapes);
  instance->counts = zeroed(fields * sizeof *instance->counts);
  if (kernel->open) {
    kernel->open(instance->args, kernel);
  }
  kernel->set_sizes(instance->args, sizes);
  kernel->get_shapes(instance->args, instance->shapes);
  for (int field = 0; field < kernel->field_count; field++) {
    instance->counts[field] = 1;
    for (int axis = 0; axis < kernel->fields[field].rank; axis++) {
      instance->counts[field] *= instance->shapes[field][axis];
    }
    instance->tensors[field] = opf_instance_allocate(instance, opf_instance_bytes(instance, field));
  }
  opf_buffers *buffers = &instance->buffers;
  size_t prepared_size = 0;
  kernel->get_bytes(instance->args, &buffers->workspace_size, &prepared_size, &instance->optimizer_size);
  buffers->prepared = opf_instance_allocate(instance, prepared_size);
  buffers->optimizer = memset(opf_instance_allocate(instance, instance->optimizer_size), 0, instance->optimizer_size);
#ifdef OPF_THREADS
  static pthreadpool_t pool;
  pool = pool ? pool : must_have(pthreadpool_create(OPF_THREADS), 0);
  opf_instance_lend(instance, OPF_THREADS, opf_pthreadpool_for, pool);
#else
  opf_instance_lend(instance, 0, NULL, NULL);
#endif
  return instance;
}

void opf_instance_lend(opf_instance *instance, int64_t threads, opf_parallel_for parallel_for, void *pool) {
  opf_buffers *buffers = &instance->buffers;
  size_t unchanged = 0;
  buffers->threads = threads;
  buffers->parallel_for = parallel_for;
  buffers->pool = pool;
  instance->kernel->set_pointers(instance->args, instance->tensors, buffers);
  instance->kernel->get_bytes(instance->args, &buffers->workspace_size, &unchanged, &unchanged);
  buffers->workspace = opf_instance_allocate(instance, buffers->workspace_size);
  instance->kernel->set_pointers(instance->args, instance->tensors, buffers);
}

void opf_instance_free(opf_instance *instance) {
  opf_instance_call(instance, OPF_RELEASE);
  while (instance->mappings) {
    opf_mapping *mapping = instance->mappings;
    instance->mappings = mapping->next;
    munmap(mapping->start, mapping->bytes);
    free(mapping);
  }
  free(instance->counts);
  free(instance->shapes);
  free(instance->tensors);
  free(instance->args);
  free(instance);
}

int opf_instance_call(opf_instance *instance, opf_entry entry) {
  int (*const function)(void *) = instance->kernel->entries[entry];
  return function ? function(instance->args) : 0;
}

size_t opf_instance_bytes(const opf_instance *instance, int field) {
  return (size_t)instance->counts[field] * opf_type_bytes(instance->kernel->fields[field].type);
}

#define FOR_EACH_TYPE(CASE)                                                                                            \
  CASE(OPF_F32, float)                                                                                                 \
  CASE(OPF_F64, double)                                                                                                \
  CASE(OPF_F16, uint16_t)                                                                                              \
  CASE(OPF_I64, int64_t)                                                                                               \
  CASE(OPF_I32, int32_t)                                                                                               \
  CASE(OPF_I8, int8_t)                                                                                                 \
  CASE(OPF_U8, uint8_t)                                                                                                \
  CASE(OPF_BOOL, uint8_t)

#define BYTES(name, type) [name] = sizeof(type),
#define GET(name, type)                                                                                                \
  if (kind == (name)) {                                                                                                \
    return (double)((const type *)tensor)[position];                                                                   \
  }
#define SET(name, type)                                                                                                \
  if (kind == (name)) {                                                                                                \
    ((type *)tensor)[position] = (type)value;                                                                          \
  }

size_t opf_type_bytes(opf_type type) {
  static const size_t bytes[] = {FOR_EACH_TYPE(BYTES)};
  return bytes[type];
}

double opf_instance_get(const opf_instance *instance, int field, int64_t position) {
  const opf_type kind = instance->kernel->fields[field].type;
  const void *tensor = instance->tensors[field];
  FOR_EACH_TYPE(GET)
  return 0;
}

void opf_instance_set(opf_instance *instance, int field, int64_t position, double value) {
  const opf_type kind = instance->kernel->fields[field].type;
  void *tensor = instance->tensors[field];
  FOR_EACH_TYPE(SET)
}

bool opf_is_float(opf_type type) { return type == OPF_F32 || type == OPF_F64; }

bool opf_is_given(const opf_field *field) { return field->role != OPF_OUTPUT && field->role != OPF_GRADIENT; }

int64_t *opf_parse_sizes(const opf_kernel *kernel, char *const *words) {
  int64_t *sizes = zeroed((size_t)kernel->size_count * sizeof *sizes);
  for (int size = 0; size < kernel->size_count; size++) {
    sizes[size] = strtoll(words[size], NULL, 10);
  }
  return sizes;
}
