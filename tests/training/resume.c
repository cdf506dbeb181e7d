/* On a microcontroller: trains, saves to memory, and takes the same steps again from there. */
#include "mixed.h"
#include "opf_load.h"
#include "opf_save.h"

enum { ROOM = 2048, ROLES = OPF_MODEL | OPF_ROLE_OUTPUT };

typedef struct {
  unsigned char bytes[ROOM];
  size_t size;
} flash;

_Alignas(64) static unsigned char memory[ROOM], workspace[ROOM], optimizer[MIXED_OPTIMIZER_SIZE];
static opf_tensor_info list[MIXED_TENSOR_COUNT];
static mixed_args a = {.n = 1, .x = (const float[]){1, 2, 3}, .workspace = workspace, .optimizer = optimizer};
static char message[OPF_MESSAGE_SIZE];

static int program(void *context, const void *bytes, size_t size) {
  flash *page = context;
  if (size > ROOM - page->size) {
    return 1;
  }
  memcpy(page->bytes + page->size, bytes, size);
  page->size += size;
  return 0;
}

static int step_and_save(flash *page) {
  return mixed_train_step(&a) || opf_save_to(program, page, list, MIXED_TENSOR_COUNT, OPF_CHECKPOINT, message);
}

int main(void) {
  static flash first;
  static flash second;
  static flash again;
  const int failed = mixed_tensors(&a, list) || opf_place(list, MIXED_TENSOR_COUNT, ROLES, memory) > ROOM ||
                     mixed_init(&a) || step_and_save(&first) || step_and_save(&second) ||
                     opf_load_from(first.bytes, first.size, list, MIXED_TENSOR_COUNT, OPF_CHECKPOINT, message) ||
                     step_and_save(&again) || memcmp(again.bytes, second.bytes, ROOM) != 0 ||
                     memcmp(first.bytes, second.bytes, ROOM) == 0;
  printf("Resuming on a microcontroller %s: %s\n", failed ? "failed" : "gives the same bits", message);
  return failed;
}
