#include "sample.h"

#include "opf_kernel.h"

typedef struct {
  double least, most;
} range;

/* Past the normal distribution, ranges on which logarithms, roots and their kin are defined. */
static const range float_domains[] = {{0, 0}, {0.1, 3}, {0.1, 0.9}, {1.1, 2}, {-0.1, 0.1}};
/* Narrower ones are tried when the integers turn out to be indices or divisors. */
static const range integer_domains[] = {{-9, 9}, {0, 9}, {1, 9}, {-3, 2}, {0, 2}, {0, 1}, {1, 1}, {0, 0}};

enum {
  FLOAT_DOMAINS = sizeof float_domains / sizeof *float_domains,
  INTEGER_DOMAINS = sizeof integer_domains / sizeof *integer_domains
};

/* A float64 result beyond this may be infinite in float32. */
static const double largest_safe = 1e30;

static double draw(const opf_sample *sample, const opf_field *about, int field, int64_t position) {
  const double unit = 0.5 + 0.5 * opf_uniform(sample->seed, (uint64_t)field, position);
  if (!opf_is_float(about->type)) {
    const range domain = about->type == OPF_BOOL ? (range){0, 1} : integer_domains[sample->integer_domain];
    const double value = floor(domain.least + unit * (domain.most - domain.least + 1));
    return about->type == OPF_U8 || about->type == OPF_F16 ? fabs(value) : value;
  }
  const range domain = float_domains[about->role == OPF_SEED ? 0 : sample->float_domain];
  const double value = domain.most > domain.least ? domain.least + unit * (domain.most - domain.least)
                                                  : opf_normal(sample->seed, (uint64_t)field, position);
  return (float)(value * about->spread);
}

double opf_sample_direction(const opf_sample *sample, const opf_instance *instance, int field, int64_t position) {
  return instance->kernel->fields[field].spread * opf_uniform(sample->nudge_seed, (uint64_t)field, position);
}

void opf_sample_fill(const opf_sample *sample, opf_instance *instance) {
  for (int field = 0; field < instance->kernel->field_count; field++) {
    const opf_field *about = &instance->kernel->fields[field];
    const bool is_nudged = opf_is_float(about->type) && sample->nudge != 0 &&
                           (sample->nudged_field == field || sample->nudged_field == OPF_ALL_FIELDS);
    memset(instance->tensors[field], 0xff, opf_instance_bytes(instance, field));
    for (int64_t position = 0; opf_is_given(about) && position < instance->counts[field]; position++) {
      const int64_t drawn = sample->period ? position % sample->period : position;
      const double nudge = is_nudged ? sample->nudge * opf_sample_direction(sample, instance, field, drawn) : 0;
      opf_instance_set(instance, field, position, draw(sample, about, field, drawn) + nudge);
    }
  }
}

int opf_sample_load(const opf_sample *sample, opf_instance *instance) {
  opf_sample_fill(sample, instance);
  memset(instance->buffers.optimizer, 0, instance->optimizer_size);
  memset(instance->buffers.workspace, 0xff, instance->buffers.workspace_size);
  instance->kernel->set_pointers(instance->args, instance->tensors, &instance->buffers);
  const int status = opf_instance_call(instance, OPF_PREPARE);
  /* Only `prepare` may read a const. */
  for (int field = 0; field < instance->kernel->field_count; field++) {
    if (instance->kernel->fields[field].role == OPF_CONST && !instance->kernel->reads_in_place) {
      memset(instance->tensors[field], 0xff, opf_instance_bytes(instance, field));
    }
  }
  return status;
}

int opf_sample_run(const opf_sample *sample, opf_instance *instance) {
  int status = opf_sample_load(sample, instance);
  status = status ? status : opf_instance_call(instance, OPF_FORWARD);
  return status ? status : opf_instance_call(instance, OPF_BACKWARD);
}

int opf_sample_train(const opf_sample *sample, opf_instance *instance) {
  int status = opf_sample_load(sample, instance);
  for (int step = 0; step < OPF_TRAINING_STEPS && status == 0; step++) {
    status = opf_instance_call(instance, OPF_TRAIN_STEP);
  }
  return status;
}

static bool results_are_finite(const opf_instance *instance) {
  for (int field = 0; field < instance->kernel->field_count; field++) {
    const bool is_result = !opf_is_given(&instance->kernel->fields[field]);
    for (int64_t position = 0; is_result && position < instance->counts[field]; position++) {
      if (!(fabs(opf_instance_get(instance, field, position)) < largest_safe)) {
        return false;
      }
    }
  }
  return true;
}

static int choose_integers(opf_sample *sample, opf_instance *instance) {
  for (sample->integer_domain = 0;; sample->integer_domain++) {
    const int status = opf_sample_run(sample, instance);
    if (status == 0 || sample->integer_domain == INTEGER_DOMAINS - 1) {
      return status;
    }
  }
}

int opf_sample_choose(opf_sample *sample, opf_instance *instance, bool *is_finite) {
  for (sample->float_domain = 0; sample->float_domain < FLOAT_DOMAINS; sample->float_domain++) {
    *is_finite = choose_integers(sample, instance) == 0 && results_are_finite(instance);
    if (*is_finite) {
      return 0;
    }
  }
  sample->float_domain = 0;
  return choose_integers(sample, instance);
}
