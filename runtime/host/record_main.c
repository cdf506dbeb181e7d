/* The program behind `opforge golden record`. Its arguments are a folder, a seed, the period of large inputs and the
   run-time sizes. It writes field N as raw bytes to the folder's files given-N, result-N and trained-N, and prints
   whether the sample is steady, the steps of training, and the margins. */
#include "opf_status.h"
#include "verify.h"
#include <stdio.h>
#include <stdlib.h>

static void stop_if(bool has_failed, const char *problem) {
  if (has_failed) {
    printf("%s\n", problem);
    exit(1);
  }
}

static void save(const opf_instance *instance, int status, const char *folder, const char *stage) {
  stop_if(status != 0, opf_status_text(status));
  for (int field = 0; field < instance->kernel->field_count; field++) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s-%d", folder, stage, field);
    const size_t bytes = opf_instance_bytes(instance, field);
    FILE *file = fopen(path, "wb");
    stop_if(!file || fwrite(instance->tensors[field], 1, bytes, file) != bytes || fclose(file) != 0,
            "cannot write its temporary files");
  }
}

int main(int argc, char **argv) {
  const opf_kernel *kernel = opf_kernels[0];
  if (argc != 4 + kernel->size_count) {
    return 2;
  }
  int64_t *sizes = opf_parse_sizes(kernel, argv + 4);
  opf_instance *instance = opf_instance_new(kernel, sizes, OPF_GUARD_END);
  opf_margin *margins = opf_instance_allocate(instance, 2 * (size_t)kernel->field_count * sizeof *margins);
  const opf_choice choice = opf_choose_steady(kernel, opf_kernels[1], sizes, strtoull(argv[2], NULL, 10),
                                              strtoll(argv[3], NULL, 10), margins);
  free(sizes);
  stop_if(!choice.verdict.passed, choice.verdict.message);
  opf_sample_fill(&choice.sample, instance);
  save(instance, 0, argv[1], "given");
  save(instance, opf_sample_run(&choice.sample, instance), argv[1], "result");
  if (choice.trains) {
    save(instance, opf_sample_train(&choice.sample, instance), argv[1], "trained");
  }
  printf("steady %d steps %d\n", choice.is_steady, choice.trains ? OPF_TRAINING_STEPS : 0);
  for (int position = 0; position < 2 * kernel->field_count; position++) {
    printf("margin %.2e %d\n", margins[position].margin, margins[position].is_scaled);
  }
  opf_instance_free(instance);
  return 0;
}
