/* Prints a line for each call. */
#include "wrapper.h"

/* The message starts with the call too, unless memory or the device has failed. */
static const char *get_error_reason(const char *message, const text *call, int status) {
  const bool starts_with_call = strncmp(message, call->at, call->length) == 0 && message[call->length] == ':';
  return starts_with_call ? message + call->length + strlen(": ") : opf_status_text(status);
}

static int run_request(opf_backend *backend, const opf_request *request) {
  const wrapper *self = (wrapper *)backend;
  char buffer[LINE_SIZE];
  text line = format_call(buffer, request);
  const int status = opf_backend_run(backend->inner, request);
  if (status == OPF_OK) {
    for (int index = 0; index < request->target_count; index++) {
      append(&line, "%s", index ? ", " : " -> ");
      append_tensor(&line, request->targets[index]);
    }
    append(&line, " on %s", backend->context->last.backend);
  } else {
    append(&line, " failed: %s", get_error_reason(backend->context->message, &line, status));
  }
  print_line(self->print, self->user, buffer);
  return status;
}

opf_backend *opf_trace_backend(opf_backend *inner, opf_printer print, void *user) {
  wrapper *self = new_wrapper(inner, sizeof *self, "trace", run_request);
  if (!self) {
    return NULL;
  }
  self->print = print;
  self->user = user;
  return &self->backend;
}
