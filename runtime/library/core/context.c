#include "context.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static void *allocate_aligned(void *user, size_t bytes) {
  (void)user;
  return aligned_alloc(ALIGNMENT, (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT);
}

static void release_aligned(void *user, void *memory) {
  (void)user;
  free(memory);
}

opf_context *opf_context_new(const opf_allocator *allocator) {
  opf_allocator source = allocator ? *allocator : (opf_allocator){0};
  if (!source.allocate || !source.release) {
    source.allocate = allocate_aligned;
    source.release = release_aligned;
  }
  opf_context *context = source.allocate(source.user, sizeof *context);
  if (!context) {
    return NULL;
  }
  *context = (opf_context){.host.source = source};
  if (opf_use(context, opf_cpu_backend(context, NULL, 1)) != OPF_OK) {
    opf_context_free(context);
    return NULL;
  }
  return context;
}

void opf_context_free(opf_context *context) {
  if (context) {
    context->is_closed = true;
    end_if_unused(context);
  }
}

void end_if_unused(opf_context *context) {
  if (!context->is_closed) {
    return;
  }
  for (storage *record = context->storages; record; record = record->next) {
    record->is_held = false;
  }
  /* Releasing an import may release one of this context's own exports, which reenters this function. */
  context->exports++;
  opf_memory_reset(context, false);
  if (--context->exports > 0) {
    return;
  }
  while (context->owned) {
    owned *resource = context->owned;
    context->owned = resource->next;
    resource->release(resource);
  }
  while (context->storages) {
    storage *record = context->storages;
    context->storages = record->next;
    give_back(context, record);
  }
  give_back(context, context->key.memory);
  give_back(context, context->results.memory);
  give_back(context, context->bases.memory);
  give_back(context, context->sources.memory);
  give_back(context, context);
}

void own(opf_context *context, owned *thing) {
  thing->next = context->owned;
  context->owned = thing;
}

int fail(opf_context *context, int status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(context->message, sizeof context->message, format, arguments);
  va_end(arguments);
  return status;
}

int out_of_memory(opf_context *context) { return fail(context, OPF_NO_MEMORY, "%s", opf_status_text(OPF_NO_MEMORY)); }

const char *opf_message(const opf_context *context) { return context ? context->message : "there is no context"; }

opf_random *opf_random_state(opf_context *context) { return context ? &context->random : NULL; }

opf_work opf_last_call(const opf_context *context) { return context ? context->last : (opf_work){.backend = ""}; }

opf_backend *opf_backend_in_use(const opf_context *context) { return context ? context->backend : NULL; }

int opf_use(opf_context *context, opf_backend *backend) {
  if (!context || !backend) {
    return OPF_NULL_POINTER;
  }
  if (backend->context != context) {
    return fail(context, OPF_NULL_POINTER, "opf_use: the backend belongs to another context");
  }
  context->backend = backend;
  return OPF_OK;
}

int opf_backend_run(opf_backend *backend, const opf_request *request) {
  const int check_status = backend ? check_request(backend->context, request) : OPF_NULL_POINTER;
  if (check_status != OPF_OK) {
    return check_status;
  }
  for (;; backend = backend->inner) {
    /* The default statistics, for a user-defined backend, which cannot set them. */
    backend->context->last = (opf_work){backend->name, 0, 0, request->target_count};
    const int status = backend->run(backend, request);
    if (status != OPF_NO_TARGET || backend->runs_inner) {
      return status;
    }
    if (!backend->inner) {
      return refuse_request(backend->context, request, status, "%s cannot run it", backend->name);
    }
  }
}

int apply_saving(opf_context *context, const opf_request *request, opf_tensor *saved) {
  if (saved && (!is_live(context, saved) || (has_memory(saved) && !(saved->storage && saved->storage->is_saved)))) {
    return fail(context, OPF_NULL_POINTER, "opf_saving: its tensor must be all zero, or one that this context saved");
  }
  if (saved && saved->storage && request && !request->is_backward) {
    saved->storage->saver = 0;
  }
  context->saved = saved;
  context->saved_request = request;
  const int status = opf_backend_run(context->backend, request);
  context->saved = NULL;
  return status;
}

opf_context *opf_saving(opf_context *context, opf_tensor *saved) {
  if (context) {
    context->next_saved = saved;
  }
  return context;
}

static opf_tensor *take_next_saved(opf_context *context) {
  opf_tensor *saved = context ? context->next_saved : NULL;
  opf_saving(context, NULL);
  return saved;
}

int opf_apply(opf_context *context, const opf_request *request) {
  return context ? apply_saving(context, request, take_next_saved(context)) : OPF_NULL_POINTER;
}

int apply_backward(opf_context *context, opf_request request, int result_count, const opf_tensor *const *results,
                   const opf_tensor *const *gradients) {
  const int source_count = request.source_count;
  opf_tensor *saved = take_next_saved(context);
  if (!context || (unsigned)source_count > MOST_TENSORS || (unsigned)result_count > MOST_TENSORS || !request.sources ||
      !gradients) {
    return context ? fail(context, OPF_BAD_SIZE, "%s: it needs lists of 0 to 65536 tensors", request.op->name)
                   : OPF_NULL_POINTER;
  }
  request.source_count += 2 * result_count;
  if (!grow(context, &context->sources, ((size_t)request.source_count + 1) * sizeof(void *), 0)) {
    return OPF_NO_MEMORY;
  }
  const opf_tensor **sources = context->sources.memory;
  for (int index = 0; index < source_count; index++) {
    sources[index] = request.sources[index];
  }
  for (int index = 0; index < result_count; index++) {
    sources[source_count + index] = results ? results[index] : NULL;
    sources[source_count + result_count + index] = gradients[index];
  }
  request.sources = sources;
  return apply_saving(context, &request, saved);
}

const opf_op *opf_op_at(int position) {
  return position >= 0 && position < public_op_count ? public_ops[position] : NULL;
}

const opf_op *opf_op_named(const char *name) {
  for (int index = 0; name && index < public_op_count; index++) {
    if (strcmp(public_ops[index]->name, name) == 0) {
      return public_ops[index];
    }
  }
  return NULL;
}
