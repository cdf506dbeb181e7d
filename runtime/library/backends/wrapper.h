/* The common part of the backends that wrap another backend. */
#ifndef OPF_WRAPPER_H
#define OPF_WRAPPER_H

#include "context.h"

enum { LINE_SIZE = 2 * MESSAGE_SIZE };

typedef int backend_function(opf_backend *self, const opf_request *request);

typedef struct {
  opf_backend backend;
  owned owned;
  arena memory;
  opf_printer print;
  void *user;
} wrapper;

/* `bytes` is the size of a struct that starts with the wrapper. */
wrapper *new_wrapper(opf_backend *inner, size_t bytes, const char *name, backend_function *run);

static inline wrapper *get_wrapper(owned *resource) { return (wrapper *)((char *)resource - offsetof(wrapper, owned)); }

/* Formats `request`, before it modifies its tensors, into at most half of `buffer`, which has LINE_SIZE bytes. */
text format_call(char *buffer, const opf_request *request);

#endif
