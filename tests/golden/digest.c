/* Prints a line for each kernel, with two numbers for each result over several inputs: a sum with random weights,
   and the sum of the magnitudes. Params count as results, after training. */
#include "opf_kernel.h"
#include "sample.h"
#include <stdio.h>

/* Whole numbers fall on ties and kinks, and wide ones pass the thresholds of formulas. */
typedef enum { AS_DRAWN, WHOLE, WIDE, SPECIAL } variation;

static double varied(variation kind, double value, int field, int64_t position) {
  static const double specials[] = {0,  1, -1, INFINITY, -INFINITY, NAN,  0.5, -0.5, 2,
                                    -2, 3, -3, 6,        2.5,       -2.5, 20,  1e-9};
  if (kind == SPECIAL) {
    return specials[(size_t)(position + position / 7 * field) % (sizeof specials / sizeof *specials)];
  }
  return kind == WHOLE ? round(2 * value) : 16 * value;
}

static int run(const opf_sample *sample, opf_instance *instance, variation kind) {
  int status = opf_sample_load(sample, instance);
  for (int field = 0; kind != AS_DRAWN && field < instance->kernel->field_count; field++) {
    const opf_field *about = &instance->kernel->fields[field];
    for (int64_t i = 0; about->role == OPF_INPUT && opf_is_float(about->type) && i < instance->counts[field]; i++) {
      opf_instance_set(instance, field, i, varied(kind, opf_instance_get(instance, field, i), field, i));
    }
  }
  status = status ? status : opf_instance_call(instance, OPF_FORWARD);
  return status ? status : opf_instance_call(instance, OPF_BACKWARD);
}

static void print_digest(const opf_sample *sample, opf_instance *instance, int field) {
  const bool trains = instance->kernel->entries[OPF_TRAIN_STEP] != NULL;
  const variation last = instance->kernel->fields[field].bound == OPF_ELEMENTWISE ? SPECIAL : WIDE;
  double sum = 0;
  double magnitudes = 0;
  for (variation kind = AS_DRAWN; kind <= (trains ? AS_DRAWN : last); kind++) {
    const int status = trains ? opf_sample_train(sample, instance) : run(sample, instance, kind);
    sum += status;
    for (int64_t position = 0; status == 0 && position < instance->counts[field]; position++) {
      const double exact = opf_instance_get(instance, field, position);
      /* Huge values, infinities and NaN become numbers that leave the others visible. */
      const double value = isnan(exact) ? 3.21 : asinh(fmax(-1e9, fmin(exact, 1e9)));
      sum += value * opf_uniform(0, kind, position);
      magnitudes += fabs(value);
    }
  }
  printf(" %.9g %.9g", sum, magnitudes);
}

int main(void) {
  for (const opf_kernel *const *kernel = opf_kernels; *kernel; kernel++) {
    opf_instance *instance = opf_instance_new(*kernel, NULL, OPF_GUARD_END);
    opf_sample sample = {.seed = 1};
    bool is_finite = false;
    opf_sample_choose(&sample, instance, &is_finite);
    for (int field = 0; field < (*kernel)->field_count; field++) {
      if (!opf_is_given(&(*kernel)->fields[field]) || (*kernel)->fields[field].role == OPF_PARAM) {
        print_digest(&sample, instance, field);
      }
    }
    printf("\n");
    opf_instance_free(instance);
  }
  return 0;
}
