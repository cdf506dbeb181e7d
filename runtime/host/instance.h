/* A kernel with memory for all its arguments. Each buffer touches an unmapped page, so that a
   stray access faults, and starts as all ones, which is NaN, so that a missing write shows. */
#ifndef OPF_HOST_INSTANCE_H
#define OPF_HOST_INSTANCE_H

#include "opf_host.h"
#include <stdbool.h>

typedef enum { OPF_GUARD_END, OPF_GUARD_START } opf_guard;

typedef struct opf_mapping opf_mapping;

typedef struct {
  const opf_kernel *kernel;
  void *args;
  void **tensors;
  int64_t (*shapes)[OPF_MAX_RANK];
  int64_t *counts;
  opf_buffers buffers;
  size_t optimizer_size;
  opf_guard guard;
  opf_mapping *mappings;
} opf_instance;

opf_instance *opf_instance_new(const opf_kernel *kernel, const int64_t *sizes, opf_guard guard);
void opf_instance_free(opf_instance *instance);

/* Gives it these threads, and a new workspace for them. */
void opf_instance_lend(opf_instance *instance, int64_t threads, opf_parallel_for parallel_for, void *pool);

/* Memory that lives as long as the instance. The program ends if there is none. */
void *opf_instance_allocate(opf_instance *instance, size_t bytes);

int opf_instance_call(opf_instance *instance, opf_entry entry);
size_t opf_instance_bytes(const opf_instance *instance, int field);
double opf_instance_get(const opf_instance *instance, int field, int64_t position);
void opf_instance_set(opf_instance *instance, int field, int64_t position, double value);

size_t opf_type_bytes(opf_type type);
bool opf_is_float(opf_type type);

/* Whether the caller gives it values, as opposed to only receiving them. */
bool opf_is_given(const opf_field *field);

/* Reads the run-time sizes from a command line. */
int64_t *opf_parse_sizes(const opf_kernel *kernel, char *const *words);

#endif
