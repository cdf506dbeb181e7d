/* Runs each call on two backends. `other` gets copies, so that only the inner backend accesses the caller's tensors. */
#include "../../host/tolerance.h"
#include "builder.h"
#include "opf_scalar.h"
#include "wrapper.h"

enum { PERTURBATION_COUNT = 4 };

/* Well above the rounding error of float32, and small enough for results to change linearly. */
static const double perturbation = 0x1p-12;

typedef struct {
  wrapper wrapper;
  opf_backend *other;
  int64_t mismatches;
} compare_backend;

typedef struct {
  compare_backend *self;
  opf_context *context;
  const opf_request *request;
  opf_random random; /* the state before the call */
  block *memory;
  opf_tensor *sources, *expected, *perturbed;
  double *cancellation; /* for each target, the magnitude of the summands that cancel */
  const opf_tensor **source_list;
  opf_tensor **target_list;
} comparison;

typedef struct {
  double error_ratio; /* the error divided by the tolerance */
  int64_t index;
} difference;

static int64_t count_tensor_elements(const opf_tensor *input) {
  return (int64_t)tensor_bytes(input) / type_bytes[input->type];
}

static bool is_floating_point(opf_element type) {
  return type == OPF_TYPE_F32 || type == OPF_TYPE_F64 || type == OPF_TYPE_F16;
}

static int start_comparison(comparison *state) {
  const size_t source_count = (size_t)state->request->source_count;
  const size_t target_count = (size_t)state->request->target_count;
  const size_t bytes = (source_count + 2 * target_count) * (sizeof(opf_tensor) + sizeof(double));
  state->memory = take_block(state->context, &state->context->host, bytes);
  if (!state->memory) {
    return OPF_NO_MEMORY;
  }
  state->sources = memset(state->memory->memory, 0, bytes);
  state->expected = state->sources + source_count;
  state->perturbed = state->expected + target_count;
  state->cancellation = (double *)(state->perturbed + target_count);
  state->source_list = (const opf_tensor **)(state->cancellation + target_count);
  state->target_list = (opf_tensor **)(state->source_list + source_count);
  int status = OPF_OK;
  for (size_t index = 0; index < source_count && status == OPF_OK; index++) {
    if (state->request->sources[index]) {
      state->source_list[index] = &state->sources[index];
      status = copy_tensor(state->context, state->request->sources[index], &state->sources[index]);
    }
  }
  return status;
}

static void end_comparison(const comparison *state) {
  for (int index = 0; state->memory && index < state->request->source_count + 2 * state->request->target_count;
       index++) {
    opf_tensor_release(&state->sources[index]);
  }
  return_block(state->context, &state->context->host, state->memory);
}

/* Uses the same random state as the inner backend, and restores the context afterwards. */
static int run_other(const comparison *state, opf_tensor *results) {
  const opf_random random = state->context->random;
  const opf_work last = state->context->last;
  opf_request request = *state->request;
  request.sources = state->source_list;
  request.targets = state->target_list;
  for (int index = 0; index < request.target_count; index++) {
    state->target_list[index] = state->request->targets[index] ? &results[index] : NULL;
  }
  state->context->random = state->random;
  int status = opf_backend_run(state->self->other, &request);
  for (int index = 0; index < request.target_count && status == OPF_OK; index++) {
    status = state->target_list[index] ? opf_copy_back(state->context, &results[index]) : OPF_OK;
  }
  state->context->random = random;
  state->context->last = last;
  return status;
}

static void perturb_source(const opf_tensor *source, uint64_t *state) {
  for (int64_t index = 0; source->data && index < count_tensor_elements(source); index++) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    const double perturbed = read_element(source, index) * (*state >> 63 ? 1 + perturbation : 1 - perturbation);
    if (source->type == OPF_TYPE_F32) {
      ((float *)source->data)[index] = (float)perturbed;
    } else if (source->type == OPF_TYPE_F64) {
      ((double *)source->data)[index] = perturbed;
    }
  }
}

/* A relative perturbation of the inputs changes a result in proportion to the magnitude of its cancelling summands. */
static void measure_cancellation(const comparison *state, uint64_t seed) {
  for (int index = 0; index < state->request->source_count; index++) {
    perturb_source(&state->sources[index], &seed);
  }
  const bool has_run = run_other(state, state->perturbed) == OPF_OK;
  for (int target = 0; has_run && target < state->request->target_count; target++) {
    const opf_tensor *expected = &state->expected[target];
    const bool is_comparable = expected->data && is_alike(expected, &state->perturbed[target]);
    for (int64_t index = 0; is_comparable && index < count_tensor_elements(expected); index++) {
      const double change = fabs(read_element(&state->perturbed[target], index) - read_element(expected, index));
      state->cancellation[target] =
          isfinite(change) ? fmax(state->cancellation[target], change / perturbation) : state->cancellation[target];
    }
  }
}

/* The gradient of an operand that was broadcast is a sum. */
static opf_bound get_error_bound(const comparison *state, int target) {
  const struct opf_rules *rules = state->request->op->rules;
  bool is_elementwise = rules && rules->is_elementwise;
  for (int index = 0; is_elementwise && state->request->is_backward && index < state->request->source_count; index++) {
    is_elementwise = count_tensor_elements(&state->sources[index]) <= count_tensor_elements(&state->expected[target]);
  }
  return is_elementwise ? OPF_ELEMENTWISE : OPF_ONE_SUM;
}

/* Two results within the tolerance may round to adjacent f16 values, and a double cannot represent every i64. */
static double get_error_ratio(const opf_tensor *actual, const opf_tensor *expected, int64_t index,
                              opf_margin tolerance) {
  if (actual->type == OPF_TYPE_I64) {
    return ((const int64_t *)actual->data)[index] == ((const int64_t *)expected->data)[index] ? 0 : INFINITY;
  }
  const double actual_value = read_element(actual, index);
  const double expected_value = read_element(expected, index);
  const bool is_neighbour =
      actual->type == OPF_TYPE_F16 &&
      fabs(actual_value - expected_value) <= 0x1p-10 * fmin(fabs(actual_value), fabs(expected_value));
  return is_neighbour ? 0
                      : opf_share_of_margin(actual_value, expected_value, tolerance, is_floating_point(actual->type));
}

static difference find_max_difference(const comparison *state, int target, const opf_tensor *actual) {
  const opf_tensor *expected = &state->expected[target];
  const int64_t count = count_tensor_elements(expected);
  double max_magnitude = 0;
  for (int64_t index = 0; index < count; index++) {
    const double magnitude = fabs(read_element(expected, index));
    max_magnitude = isfinite(magnitude) ? fmax(max_magnitude, magnitude) : max_magnitude;
  }
  const opf_margin tolerance =
      opf_margin_for(get_error_bound(state, target), max_magnitude, state->cancellation[target]);
  difference max_difference = {0};
  for (int64_t index = 0; index < count; index++) {
    const double error_ratio = get_error_ratio(actual, expected, index, tolerance);
    max_difference = error_ratio > max_difference.error_ratio ? (difference){error_ratio, index} : max_difference;
  }
  return max_difference;
}

static void append_element(text *output, const opf_tensor *source, int64_t index) {
  if (source->type == OPF_TYPE_I64) {
    append(output, "%lld", (long long)((const int64_t *)source->data)[index]);
  } else {
    append(output, "%.9g", read_element(source, index));
  }
}

static void report_line(const comparison *state, const text *line, bool is_mismatch) {
  state->self->mismatches += is_mismatch;
  print_line(state->self->wrapper.print, state->self->wrapper.user, line->at);
}

static int compare_target(const comparison *state, int target, text line) {
  const opf_tensor *expected = &state->expected[target];
  opf_tensor actual = *state->request->targets[target];
  const int status = opf_copy_back(state->context, &actual);
  if (status != OPF_OK) {
    return status;
  }
  if (!is_alike(&actual, expected)) {
    append(&line, ": output %d is ", target);
    append_tensor(&line, &actual);
    append(&line, ", but %s gives ", state->self->other->name);
    append_tensor(&line, expected);
    report_line(state, &line, true);
    return OPF_OK;
  }
  difference max_difference = find_max_difference(state, target, &actual);
  const struct opf_rules *rules = state->request->op->rules;
  const bool may_cancel = get_error_bound(state, target) != OPF_ELEMENTWISE && !(rules && rules->aliases);
  for (int iteration = 0; may_cancel && iteration < PERTURBATION_COUNT && max_difference.error_ratio > 1 &&
                          isfinite(max_difference.error_ratio);
       iteration++) {
    measure_cancellation(state, (uint64_t)target * PERTURBATION_COUNT + (uint64_t)iteration);
    max_difference = find_max_difference(state, target, &actual);
  }
  if (max_difference.error_ratio > 1) {
    append(&line, ": element %lld of output %d is ", (long long)max_difference.index, target);
    append_element(&line, &actual, max_difference.index);
    append(&line, ", but %s gives ", state->self->other->name);
    append_element(&line, expected, max_difference.index);
    append(&line, ": %.3g times the bound", max_difference.error_ratio);
    report_line(state, &line, true);
  }
  return OPF_OK;
}

/* Only the inner backend's data-dependent failures are compared, because `other` never sees the caller's outputs. */
static int compare_outcomes(const comparison *state, int status, int other_status, text line) {
  const bool is_from_values = status == OPF_BAD_INDEX || status == OPF_DIVISION_BY_ZERO;
  if (status != other_status && (status == OPF_OK || is_from_values)) {
    const char *other = state->self->other->name;
    if (other_status == OPF_NO_TARGET) {
      append(&line, ": %s cannot run it", other);
    } else {
      append(&line, ": it ends with '%s', but %s with '%s'", opf_status_text(status), other,
             opf_status_text(other_status));
    }
    report_line(state, &line, other_status != OPF_NO_TARGET);
  }
  for (int target = 0; target < state->request->target_count && status == OPF_OK && other_status == OPF_OK; target++) {
    status = state->request->targets[target] ? compare_target(state, target, line) : OPF_OK;
  }
  return status;
}

static int run_request(opf_backend *backend, const opf_request *request) {
  comparison state = {(compare_backend *)backend, backend->context, request, backend->context->random};
  char buffer[LINE_SIZE];
  const text line = format_call(buffer, request);
  int other_status = start_comparison(&state);
  other_status = other_status ? other_status : run_other(&state, state.expected);
  const int status = other_status == OPF_NO_MEMORY
                         ? other_status
                         : compare_outcomes(&state, opf_backend_run(backend->inner, request), other_status, line);
  end_comparison(&state);
  return status;
}

opf_backend *opf_compare_backend(opf_backend *inner, opf_backend *other, opf_printer print, void *user) {
  if (inner && other && inner->context && other->context != inner->context) {
    fail(inner->context, OPF_NULL_POINTER, "opf_compare_backend: the backends belong to different contexts");
    return NULL;
  }
  compare_backend *backend =
      other ? (compare_backend *)new_wrapper(inner, sizeof *backend, "compare", run_request) : NULL;
  if (!backend) {
    return NULL;
  }
  backend->wrapper.print = print;
  backend->wrapper.user = user;
  backend->other = other;
  return &backend->wrapper.backend;
}

int64_t opf_mismatches(const opf_backend *compare) {
  return compare && compare->run == run_request ? ((const compare_backend *)compare)->mismatches : 0;
}
