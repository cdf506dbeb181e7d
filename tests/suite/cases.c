#include "cases.h"

#include "instance.h"
#include "opf_status.h"
#include "verify.h"
#include <math.h>
#include <stdio.h>

static char problem[1024];

const char *problem_of_case(int number) {
  const kernel_case *test = &cases[number];
  const opf_kernel *kernel = opf_kernels[test->tested];
  bool is_empty = false;
  int length = snprintf(problem, sizeof problem, "%s", kernel->name);
  for (int size = 0; size < kernel->size_count; size++) {
    length += snprintf(problem + length, sizeof problem - (size_t)length, " %lld", (long long)test->sizes[size]);
    is_empty = is_empty || test->sizes[size] == 0;
  }
  const opf_verdict verdict = opf_check(kernel, opf_kernels[test->tested + 1], test->sizes, test->seed);
  snprintf(problem + length, sizeof problem - (size_t)length, ": %s", verdict.message);
  /* No index is in range of an empty axis. */
  return verdict.passed || (is_empty && verdict.refuses_all) ? NULL : problem;
}

static double value_at(const witness *test, int field, int64_t position) {
  return test->fields[field].values[test->fields[field].count == ALL_THE_SAME ? 0 : position];
}

static bool field_is_right(const witness *test, const opf_instance *instance, int field) {
  const opf_field *about = &instance->kernel->fields[field];
  const double tolerance = !opf_is_float(about->type) ? 0 : instance->counts[0] > 1000 ? 2e-5 : 1e-6;
  if (test->fields[field].count != ALL_THE_SAME && test->fields[field].count != instance->counts[field]) {
    snprintf(problem, sizeof problem, "%s: %s has %lld elements", instance->kernel->name, about->name,
             (long long)instance->counts[field]);
    return false;
  }
  for (int64_t position = 0; position < instance->counts[field]; position++) {
    const double got = opf_instance_get(instance, field, position);
    const double wanted = value_at(test, field, position);
    if (!(got == wanted || (isnan(got) && isnan(wanted)) ||
          (isfinite(wanted) && fabs(got - wanted) <= tolerance * fabs(wanted)))) {
      snprintf(problem, sizeof problem, "%s: %s[%lld] is %.9g, not %.9g", instance->kernel->name, about->name,
               (long long)position, got, wanted);
      return false;
    }
  }
  return true;
}

const char *problem_of_witness(int number) {
  const witness *test = &witnesses[number];
  const opf_kernel *kernel = opf_kernels[test->tested];
  opf_instance *instance = opf_instance_new(kernel, NULL, OPF_GUARD_END);
  for (int field = 0; field < kernel->field_count; field++) {
    for (int64_t position = 0; opf_is_given(&kernel->fields[field]) && position < instance->counts[field]; position++) {
      opf_instance_set(instance, field, position, value_at(test, field, position));
    }
  }
  int status = opf_instance_call(instance, OPF_PREPARE);
  status = status ? status : opf_instance_call(instance, OPF_FORWARD);
  status = status || test->status ? status : opf_instance_call(instance, OPF_BACKWARD);
  snprintf(problem, sizeof problem, "%s: %s", kernel->name, opf_status_text(status));
  bool is_right = status == test->status;
  for (int field = 0; field < kernel->field_count && is_right && status == OPF_OK; field++) {
    is_right = opf_is_given(&kernel->fields[field]) || field_is_right(test, instance, field);
  }
  opf_instance_free(instance);
  return is_right ? NULL : problem;
}
