#include "wrapper.h"

static void release_wrapper(owned *resource) {
  wrapper *self = get_wrapper(resource);
  arena_free(&self->memory);
  give_back(self->backend.context, self);
}

wrapper *new_wrapper(opf_backend *inner, size_t bytes, const char *name, backend_function *run) {
  wrapper *self = inner && inner->context ? take_zeros(inner->context, bytes) : NULL;
  if (self) {
    self->backend = (opf_backend){name, inner->context, run, inner, .runs_inner = true};
    self->owned.release = release_wrapper;
    self->memory.context = inner->context;
    own(inner->context, &self->owned);
  }
  return self;
}

text format_call(char *buffer, const opf_request *request) {
  append_request(&(text){buffer, LINE_SIZE / 2, 0}, request);
  return (text){buffer, LINE_SIZE, strlen(buffer)};
}
