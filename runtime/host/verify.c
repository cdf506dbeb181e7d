#include "verify.h"

#include "opf_status.h"
#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MAX_DRAWS = 8, DIRECTIONS = 2, STEP_SIZES = 4 };

/* About as far as float32 rounding moves the values inside a graph. */
static const double rounding_nudge = 2e-6;
static const double difference_tolerance = 1e-5;

typedef int (*pass)(const opf_sample *sample, opf_instance *instance);

typedef struct {
  opf_instance *tested, *reference, *spare;
  opf_sample sample;
  double *magnitudes; /* for each field, those of the terms that cancel in it; zero until they are measured */
  opf_verdict verdict;
} trial;

typedef struct {
  double share; /* of the bound */
  int field;
  int64_t position;
} error;

typedef enum { AGREES, ON_A_KINK, DIFFERS } outcome;

__attribute__((format(printf, 2, 3))) static outcome differs(trial *t, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(t->verdict.message, sizeof t->verdict.message, format, arguments);
  va_end(arguments);
  return DIFFERS;
}

static double largest_magnitude(const opf_instance *instance, int field) {
  double largest = 0;
  for (int64_t position = 0; position < instance->counts[field]; position++) {
    const double magnitude = fabs(opf_instance_get(instance, field, position));
    largest = isfinite(magnitude) && magnitude > largest ? magnitude : largest;
  }
  return largest;
}

static opf_margin margin_of(const trial *t, int field, pass run) {
  const opf_field *about = &t->tested->kernel->fields[field];
  const opf_bound bound = run == opf_sample_train ? OPF_WHOLE_GRAPH : about->bound;
  const double terms = about->bound == OPF_ONE_SUM ? t->magnitudes[field] : 0;
  return opf_margin_for(bound, largest_magnitude(t->reference, field), terms);
}

static error field_error(const opf_instance *got, const opf_instance *wanted, int field, opf_margin allowed) {
  error worst = {.field = field};
  for (int64_t position = 0; position < wanted->counts[field]; position++) {
    const double value = opf_instance_get(got, field, position);
    const double expected = opf_instance_get(wanted, field, position);
    const double share =
        opf_share_of_margin(value, expected, allowed, opf_is_float(wanted->kernel->fields[field].type));
    worst = share > worst.share ? (error){share, field, position} : worst;
  }
  return worst;
}

static error worst_error(const trial *t, const opf_instance *got, pass run) {
  error worst = {0};
  for (int field = 0; field < got->kernel->field_count; field++) {
    const opf_field *about = &t->tested->kernel->fields[field];
    if (about->role == OPF_OUTPUT || about->role == OPF_STATE ||
        about->role == (run == opf_sample_train ? OPF_PARAM : OPF_GRADIENT)) {
      const error found = field_error(got, t->reference, field, margin_of(t, field, run));
      worst = found.share > worst.share ? found : worst;
    }
  }
  return worst;
}

/* The draw is to blame if the reference itself moves as much when its input moves by a rounding error. */
static bool is_on_a_kink(trial *t, pass run, double share) {
  opf_sample nudged = t->sample;
  nudged.nudged_field = OPF_ALL_FIELDS;
  for (int attempt = 0; attempt < 2 * DIRECTIONS; attempt++) {
    nudged.nudge_seed = t->sample.seed + 1 + (uint64_t)(attempt / 2);
    nudged.nudge = attempt % 2 ? rounding_nudge : -rounding_nudge;
    if (run(&nudged, t->spare) != 0 || worst_error(t, t->spare, run).share >= share / 2) {
      return true;
    }
  }
  return false;
}

/* Where terms cancel, a change in the last bit of the input changes the result by the last bit of those terms. */
static void measure_magnitudes(trial *t) {
  opf_sample nudged = t->sample;
  nudged.nudged_field = OPF_ALL_FIELDS;
  nudged.nudge = 2 * DBL_EPSILON;
  for (int attempt = 0; attempt < 2 * DIRECTIONS; attempt++) {
    nudged.nudge_seed = t->sample.seed + 1 + (uint64_t)attempt;
    opf_sample_run(&nudged, t->spare);
    for (int field = 0; field < t->spare->kernel->field_count; field++) {
      for (int64_t i = 0; i < t->spare->counts[field]; i++) {
        const double moved = fabs(opf_instance_get(t->spare, field, i) - opf_instance_get(t->reference, field, i));
        t->magnitudes[field] = moved < 1e-9 ? fmax(t->magnitudes[field], moved / nudged.nudge) : t->magnitudes[field];
      }
    }
  }
}

/* The reference shares its loops with the kernel, so both could miss the same element, and agree on NaN. */
static int unwritten_output(const opf_instance *reference) {
  for (int field = 0; field < reference->kernel->field_count; field++) {
    const opf_field *about = &reference->kernel->fields[field];
    for (int64_t i = 0; about->role == OPF_OUTPUT && about->type == OPF_F64 && i < reference->counts[field]; i++) {
      uint64_t bits = 0;
      memcpy(&bits, (const double *)reference->tensors[field] + i, sizeof bits);
      if (bits == UINT64_MAX) {
        return field;
      }
    }
  }
  return -1;
}

static outcome compare(trial *t, pass run) {
  const int expected_status = run(&t->sample, t->reference);
  const int status = run(&t->sample, t->tested);
  if (status != expected_status) {
    return differs(t, "it ends with '%s', but the reference with '%s'", opf_status_text(status),
                   opf_status_text(expected_status));
  }
  const int unwritten = status == 0 ? unwritten_output(t->reference) : -1;
  if (unwritten >= 0) {
    return differs(t, "the reference leaves part of '%s' unwritten", t->reference->kernel->fields[unwritten].name);
  }
  memset(t->magnitudes, 0, (size_t)t->tested->kernel->field_count * sizeof *t->magnitudes);
  error worst = worst_error(t, t->tested, run);
  if (worst.share > 1 && run != opf_sample_train) {
    measure_magnitudes(t);
    worst = worst_error(t, t->tested, run);
  }
  if (worst.share <= 1) {
    t->verdict.worst = fmax(t->verdict.worst, worst.share);
    return AGREES;
  }
  const opf_field *about = &t->tested->kernel->fields[worst.field];
  const double value = opf_instance_get(t->tested, worst.field, worst.position);
  const double expected = opf_instance_get(t->reference, worst.field, worst.position);
  differs(t, "%selement %lld of '%s' is %.9g, but the reference has %.9g: %.3g times the bound",
          run == opf_sample_train ? "after training, " : "", (long long)worst.position, about->name, value, expected,
          worst.share);
  if (run != opf_sample_train && about->bound == OPF_ELEMENTWISE) {
    return DIFFERS;
  }
  /* A result that has all but cancelled, such as a lone loss near zero, says nothing either way. */
  const double terms = t->tested->counts[worst.field] == 1 ? 1 : t->magnitudes[worst.field];
  const bool has_cancelled = fabs(value - expected) < opf_bounds[OPF_ELEMENTWISE] * terms;
  return has_cancelled || is_on_a_kink(t, run, worst.share) ? ON_A_KINK : DIFFERS;
}

/* `backward` may be repeated, and must give each gradient the same bits when it is asked for alone. */
static outcome compare_single_gradients(trial *t) {
  opf_instance *instance = t->tested;
  const opf_kernel *kernel = instance->kernel;
  void **tensors = opf_instance_allocate(instance, (size_t)kernel->field_count * sizeof *tensors);
  outcome result = AGREES;
  for (int wanted = 0; wanted < kernel->field_count && result == AGREES; wanted++) {
    if (kernel->fields[wanted].role != OPF_GRADIENT) {
      continue;
    }
    const size_t bytes = opf_instance_bytes(instance, wanted);
    for (int field = 0; field < kernel->field_count; field++) {
      tensors[field] = kernel->fields[field].role == OPF_GRADIENT ? NULL : instance->tensors[field];
    }
    tensors[wanted] = opf_instance_allocate(instance, bytes);
    kernel->set_pointers(instance->args, tensors, &instance->buffers);
    if (opf_instance_call(instance, OPF_BACKWARD) != 0 ||
        memcmp(tensors[wanted], instance->tensors[wanted], bytes) != 0) {
      result = differs(t, "'%s' changes when backward is repeated for it alone", kernel->fields[wanted].name);
    }
  }
  kernel->set_pointers(instance->args, instance->tensors, &instance->buffers);
  return result;
}

/* The outputs weighted by their gradients, less the same for the sample as it is. */
static double objective_change(trial *t, const opf_sample *nudged) {
  if (opf_sample_load(nudged, t->spare) != 0 || opf_instance_call(t->spare, OPF_FORWARD) != 0) {
    return NAN;
  }
  double change = 0;
  for (int field = 0; field < t->spare->kernel->field_count; field++) {
    const opf_field *about = &t->spare->kernel->fields[field];
    for (int64_t position = 0; about->role == OPF_SEED && position < t->spare->counts[field]; position++) {
      const double moved =
          opf_instance_get(t->spare, about->of, position) - opf_instance_get(t->reference, about->of, position);
      change += opf_instance_get(t->spare, field, position) * moved;
    }
  }
  return change;
}

/* A step that crosses a kink spoils a difference, so smaller steps get their turn. */
static outcome compare_with_differences(trial *t, int gradient, uint64_t direction) {
  opf_sample nudged = t->sample;
  nudged.nudged_field = t->reference->kernel->fields[gradient].of;
  nudged.nudge_seed = t->sample.seed + 1 + direction;
  double slope = 0;
  double squares = 0;
  for (int64_t position = 0; position < t->reference->counts[gradient]; position++) {
    const double term = opf_instance_get(t->reference, gradient, position) *
                        opf_sample_direction(&nudged, t->reference, nudged.nudged_field, position);
    slope += term;
    squares += term * term;
  }
  bool is_smooth = false;
  double previous = NAN;
  for (int attempt = 0; attempt < STEP_SIZES; attempt++) {
    const double step = 1e-5 / pow(8, attempt);
    nudged.nudge = step;
    const double ahead = objective_change(t, &nudged);
    nudged.nudge = -step;
    const double measured = (ahead - objective_change(t, &nudged)) / (2 * step);
    const double allowed = difference_tolerance * sqrt(squares) + 1e-13 / step;
    if (fabs(measured - slope) <= allowed) {
      return AGREES;
    }
    if (!is_smooth) {
      differs(t, "along a random direction '%s' gives a slope of %.9g, but finite differences give %.9g",
              t->reference->kernel->fields[gradient].name, slope, measured);
    }
    /* Steps that cross many jumps of a sawtooth give alike slopes too, but not as alike as a smooth function's. */
    const double steady = fmin(fabs(measured - slope) / 100, fabs(measured) / 1e4 + allowed);
    is_smooth = is_smooth || fabs(measured - previous) <= steady;
    previous = measured;
  }
  return is_smooth ? DIFFERS : ON_A_KINK;
}

static outcome draw_and_compare(trial *t, uint64_t seed, uint64_t draw, bool *is_finite) {
  t->sample = (opf_sample){.seed = (seed * MAX_DRAWS + draw) << 8, .period = t->sample.period};
  const int status = opf_sample_choose(&t->sample, t->reference, is_finite);
  if (status != 0) {
    t->verdict.refuses_all = opf_sample_run(&t->sample, t->tested) == status;
    return differs(t, "no input could be drawn that it accepts: %s", opf_status_text(status));
  }
  return compare(t, opf_sample_run);
}

static outcome try_draw(trial *t, uint64_t seed, uint64_t draw) {
  const opf_kernel *kernel = t->tested->kernel;
  bool is_finite = false;
  outcome result = draw_and_compare(t, seed, draw, &is_finite);
  result = result == AGREES ? compare_single_gradients(t) : result;
  for (int field = 0; is_finite && field < kernel->field_count; field++) {
    const opf_field *about = &kernel->fields[field];
    const bool is_slope = about->role == OPF_GRADIENT && !kernel->fields[about->of].is_stopped;
    for (uint64_t direction = 0; is_slope && direction < DIRECTIONS; direction++) {
      result = result == AGREES ? compare_with_differences(t, field, direction) : result;
    }
  }
  return result == AGREES && kernel->entries[OPF_TRAIN_STEP] ? compare(t, opf_sample_train) : result;
}

static void last_part_first(void *pool, opf_task task, void *context, size_t parts) {
  (void)pool;
  while (parts > 0) {
    task(context, --parts);
  }
}

static outcome compare_bits(trial *t, opf_instance *other, pass run) {
  if (run(&t->sample, t->tested) != run(&t->sample, other)) {
    return differs(t, "its status changes with the number of threads");
  }
  for (int field = 0; field < other->kernel->field_count; field++) {
    if (memcmp(t->tested->tensors[field], other->tensors[field], opf_instance_bytes(other, field)) != 0) {
      return differs(t, "'%s' changes with the number of threads, or with where it lies",
                     other->kernel->fields[field].name);
    }
  }
  return AGREES;
}

static trial start_trial(const opf_kernel *kernel, const opf_kernel *reference, const int64_t *sizes) {
  trial t = {
      .tested = opf_instance_new(kernel, sizes, OPF_GUARD_END),
      .reference = opf_instance_new(reference, sizes, OPF_GUARD_END),
      .spare = opf_instance_new(reference, sizes, OPF_GUARD_START),
  };
  t.magnitudes = opf_instance_allocate(t.reference, (size_t)kernel->field_count * sizeof *t.magnitudes);
  return t;
}

static void end_trial(trial *t) {
  opf_instance_free(t->tested);
  opf_instance_free(t->reference);
  opf_instance_free(t->spare);
}

opf_verdict opf_check(const opf_kernel *kernel, const opf_kernel *reference, const int64_t *sizes, uint64_t seed) {
  trial t = start_trial(kernel, reference, sizes);
  outcome result = ON_A_KINK;
  for (uint64_t draw = 0; draw < MAX_DRAWS && result == ON_A_KINK; draw++) {
    result = try_draw(&t, seed, draw);
  }
  if (result == AGREES) {
    opf_instance *other = opf_instance_new(kernel, sizes, OPF_GUARD_START);
    opf_instance_lend(other, 2 + (int64_t)(seed % 4), last_part_first, NULL);
    result = compare_bits(&t, other, opf_sample_run);
    result = result == AGREES && kernel->entries[OPF_TRAIN_STEP] ? compare_bits(&t, other, opf_sample_train) : result;
    opf_instance_free(other);
  }
  t.verdict.passed = result == AGREES;
  end_trial(&t);
  return t.verdict;
}

/* Follows a `compare` that agreed, and returns whether its sample is steady. An elementwise op sees its input
   unrounded, so it always is. */
static bool find_margins(trial *t, pass run, opf_margin *margins) {
  const opf_kernel *kernel = t->tested->kernel;
  bool has_one_sum = false;
  bool is_elementwise = false;
  for (int field = 0; field < kernel->field_count; field++) {
    has_one_sum = has_one_sum || kernel->fields[field].bound == OPF_ONE_SUM;
    is_elementwise = is_elementwise || kernel->fields[field].bound == OPF_ELEMENTWISE;
  }
  if (has_one_sum && run != opf_sample_train) {
    measure_magnitudes(t);
  }
  for (int field = 0; field < kernel->field_count; field++) {
    margins[field] = margin_of(t, field, run);
    margins[field].margin *= 1 + fmin(1, field_error(t->tested, t->reference, field, margins[field]).share);
  }
  return (is_elementwise && run != opf_sample_train) || !is_on_a_kink(t, run, 2);
}

opf_choice opf_choose_steady(const opf_kernel *kernel, const opf_kernel *reference, const int64_t *sizes, uint64_t seed,
                             int64_t period, opf_margin *margins) {
  enum { AGREEING = 1, STEADY = 1, TRAINING = 2, BEST = AGREEING + STEADY + TRAINING };
  const size_t bytes = 2 * (size_t)kernel->field_count * sizeof *margins;
  trial t = start_trial(kernel, reference, sizes);
  t.sample.period = period;
  opf_margin *found = memset(opf_instance_allocate(t.reference, bytes), 0, bytes);
  opf_choice best = {0};
  int best_merit = 0;
  outcome result = AGREES;
  for (uint64_t draw = 0; draw < MAX_DRAWS && result != DIFFERS && best_merit < BEST; draw++) {
    bool is_finite = false;
    result = draw_and_compare(&t, seed, draw, &is_finite);
    if (result != AGREES) {
      continue;
    }
    opf_choice choice = {.sample = t.sample, .is_steady = find_margins(&t, opf_sample_run, found)};
    if (kernel->entries[OPF_TRAIN_STEP]) {
      result = compare(&t, opf_sample_train);
      choice.trains = result == AGREES;
      choice.is_steady =
          (!choice.trains || find_margins(&t, opf_sample_train, found + kernel->field_count)) && choice.is_steady;
    }
    const int merit = AGREEING + (choice.is_steady ? STEADY : 0) + (result == AGREES ? TRAINING : 0);
    if (merit > best_merit) {
      best = choice;
      best_merit = merit;
      memcpy(margins, found, bytes);
    }
  }
  best.verdict = t.verdict;
  best.verdict.passed = best_merit > 0 && result != DIFFERS;
  end_trial(&t);
  return best;
}
