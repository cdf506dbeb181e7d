/* Runs one generated shard of ONNX's test cases. The argument is the folder with their data. */
#include "instance.h"
#include "opf_scalar.h"
#include "opf_status.h"
#include "run_suite.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const char *folder;

static bool read_field(opf_instance *instance, int field) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s.%d", folder, instance->kernel->name, field);
  FILE *file = fopen(path, "rb");
  if (file) {
    const size_t bytes = opf_instance_bytes(instance, field);
    ck_assert(fread(instance->tensors[field], 1, bytes, file) == bytes && fclose(file) == 0);
  }
  return file != NULL;
}

static double value_of(const opf_instance *instance, int field, int64_t position) {
  const double stored = opf_instance_get(instance, field, position);
  return instance->kernel->fields[field].type == OPF_F16 ? opf_from_half((uint16_t)stored) : stored;
}

START_TEST(gives_what_onnx_expects) {
  const opf_kernel *kernel = opf_kernels[_i];
  opf_instance *got = opf_instance_new(kernel, NULL, OPF_GUARD_END);
  opf_instance *wanted = opf_instance_new(kernel, NULL, OPF_GUARD_END);
  for (int field = 0; field < kernel->field_count; field++) {
    ck_assert(kernel->fields[field].role != OPF_INPUT || read_field(got, field));
  }
  int status = opf_instance_call(got, OPF_PREPARE);
  status = status ? status : opf_instance_call(got, OPF_FORWARD);
  ck_assert_msg(status == OPF_OK, "%s: %s", kernel->name, opf_status_text(status));
  for (int field = 0; field < kernel->field_count; field++) {
    const bool is_expected = kernel->fields[field].role == OPF_OUTPUT && read_field(wanted, field);
    for (int64_t position = 0; is_expected && position < got->counts[field]; position++) {
      const double value = value_of(got, field, position);
      const double expected = value_of(wanted, field, position);
      /* The tolerance of ONNX's own runner. */
      const bool is_near = kernel->fields[field].type <= OPF_F16 && isfinite(expected) &&
                           fabs(value - expected) <= 1e-7 + 1e-3 * fabs(expected);
      if (!(is_near || value == expected || (isnan(value) && isnan(expected)))) {
        ck_abort_msg("%s: %s[%lld] is %.9g, not %.9g", kernel->name, kernel->fields[field].name, (long long)position,
                     value, expected);
      }
    }
  }
  opf_instance_free(got);
  opf_instance_free(wanted);
}
END_TEST

int main(int argc, char **argv) {
  int count = 0;
  while (opf_kernels[count]) {
    count++;
  }
  folder = argv[argc - 1];
  TCase *tests = tcase_create("cases");
  tcase_add_loop_test(tests, gives_what_onnx_expects, 0, count);
  return run_suite("onnx", tests);
}
