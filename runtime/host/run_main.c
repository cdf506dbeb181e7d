/* The program behind `opforge run`. Its arguments are a folder, what to do (`forward`, `backward` or a
   number of training steps) and the run-time sizes. Field N is read from the folder's file N if that
   exists, and every field is written there afterwards, as raw bytes. */
#include "instance.h"
#include "opf_status.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *open_field(const char *folder, int field, const char *mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%d", folder, field);
  return fopen(path, mode);
}

static bool read_fields(opf_instance *instance, const char *folder) {
  bool is_whole = true;
  for (int field = 0; field < instance->kernel->field_count; field++) {
    const size_t bytes = opf_instance_bytes(instance, field);
    FILE *file = open_field(folder, field, "rb");
    if (file) {
      is_whole = fread(instance->tensors[field], 1, bytes, file) == bytes && is_whole;
      fclose(file);
    } else if (instance->kernel->fields[field].role == OPF_SEED) {
      memset(instance->tensors[field], 0, bytes);
    }
  }
  return is_whole;
}

static bool write_fields(const opf_instance *instance, const char *folder) {
  bool is_whole = true;
  for (int field = 0; field < instance->kernel->field_count && is_whole; field++) {
    const size_t bytes = opf_instance_bytes(instance, field);
    FILE *file = open_field(folder, field, "wb");
    is_whole = file && fwrite(instance->tensors[field], 1, bytes, file) == bytes;
    is_whole = file && fclose(file) == 0 && is_whole;
  }
  return is_whole;
}

static int perform(opf_instance *instance, const char *task) {
  const long steps = strtol(task, NULL, 10);
  int status = opf_instance_call(instance, OPF_PREPARE);
  for (long step = 0; status == 0 && step < (steps > 0 ? steps : 1); step++) {
    status = opf_instance_call(instance, steps > 0 ? OPF_TRAIN_STEP : OPF_FORWARD);
  }
  return status == 0 && strcmp(task, "backward") == 0 ? opf_instance_call(instance, OPF_BACKWARD) : status;
}

static const char *run(opf_instance *instance, const char *folder, const char *task) {
  int status = opf_instance_call(instance, OPF_INIT);
  if (status == 0 && !read_fields(instance, folder)) {
    return "cannot read its temporary files";
  }
  status = status ? status : perform(instance, task);
  if (status != 0) {
    return opf_status_text(status);
  }
  return write_fields(instance, folder) ? NULL : "cannot write its temporary files";
}

int main(int argc, char **argv) {
  if (argc != 3 + opf_kernels[0]->size_count) {
    return 2;
  }
  int64_t *sizes = opf_parse_sizes(opf_kernels[0], argv + 3);
  opf_instance *instance = opf_instance_new(opf_kernels[0], sizes, OPF_GUARD_END);
  const char *problem = run(instance, argv[1], argv[2]);
  opf_instance_free(instance);
  free(sizes);
  if (problem) {
    printf("%s\n", problem);
  }
  return problem != NULL;
}
