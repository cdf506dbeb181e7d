#include "layer.h"
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  const float x[] = {1, 2, -3, 1, 5, 6};
  const float w[] = {10, 1};
  float y[3];
  layer_args a = {.batch = 3, .x = x, .w = w, .y = y};
  a.prepared = aligned_alloc(64, layer_prepared_size());
  a.workspace = aligned_alloc(64, layer_workspace_size(&a));

  int status = layer_prepare(&a);
  if (status == OPF_OK) {
    status = layer_forward(&a);
  }
  if (status == OPF_OK) {
    printf("%g %g %g\n", y[0], y[1], y[2]);
  } else {
    fprintf(stderr, "%s\n", opf_status_text(status));
  }
  free(a.prepared);
  free(a.workspace);
  return status == OPF_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
