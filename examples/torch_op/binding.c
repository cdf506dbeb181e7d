/* Plain functions for Python to call, so that it need not know the layout of the struct. */
#include "activation.h"

static activation_args sized(const int64_t *shape) {
  return (activation_args){.batch = shape[0], .channels = shape[1], .time = shape[2]};
}

size_t workspace_size(const int64_t *shape) {
  const activation_args a = sized(shape);
  return activation_workspace_size(&a);
}

const char *forward(const int64_t *shape, const float *x, const float *alpha, float *y, void *workspace) {
  activation_args a = sized(shape);
  a.x = x, a.alpha = alpha, a.y = y, a.workspace = workspace;
  const int status = activation_forward(&a);
  return status ? opf_status_text(status) : NULL;
}

const char *backward(const int64_t *shape, const float *x, const float *alpha, float *y, void *workspace,
                     const float *grad_y, float *grad_x, float *grad_alpha) {
  activation_args a = sized(shape);
  a.x = x, a.alpha = alpha, a.y = y, a.workspace = workspace;
  a.grad_y = grad_y, a.grad_x = grad_x, a.grad_alpha = grad_alpha;
  const int status = activation_backward(&a);
  return status ? opf_status_text(status) : NULL;
}
