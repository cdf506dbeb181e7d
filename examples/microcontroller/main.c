/* Runs a model of one input and one output on a Cortex-M4, with no heap. Its weights stay in flash. */
#include "model.h"
#include <stdio.h>

_Alignas(64) static unsigned char prepared[MODEL_PREPARED_SIZE];
_Alignas(64) static unsigned char workspace[MODEL_FORWARD_WORKSPACE_SIZE];
static float input[INPUT_COUNT];
static float output[OUTPUT_COUNT];

int main(void) {
  for (int i = 0; i < INPUT_COUNT; i++) {
    input[i] = (float)(i % 7 - 3) / 4;
  }
  const model_args a = {input, output, .prepared = prepared, .workspace = workspace};
  int status = model_prepare(&a);
  status = status ? status : model_forward(&a);
  for (int i = 0; status == OPF_OK && i < OUTPUT_COUNT; i++) {
    printf("%.6g\n", (double)output[i]);
  }
  if (status != OPF_OK) {
    puts(opf_status_text(status));
  }
  return status;
}
