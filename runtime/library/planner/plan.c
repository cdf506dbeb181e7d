/* Builds the steps that compute a request's targets. */
#include "builder.h"

#include <math.h>

/* An integral `number` of magnitude up to 2^53 becomes an integer, like a literal. */
static value convert_number(builder *b, const opf_attribute *attribute, double number) {
  if (isnan(number) && !b->plan_request->request->op->rules->accepts_nan) {
    raise_error(b, "'%s' cannot be NaN", attribute->name);
  }
  const bool is_integer = fabs(number) <= 0x1p53 && number == floor(number) && (number != 0 || !signbit(number));
  return is_integer ? whole(b, (int64_t)number) : real(b, number);
}

static value read_list_option(builder *b, const opf_attribute *attribute, const void *member) {
  const opf_attribute_kind kind = attribute->kind;
  opf_ints integers;
  memcpy(&integers, member, sizeof integers);
  if ((unsigned)integers.count > MOST_ITEMS) {
    raise_error(b, "'%s' needs from 0 to %d items", attribute->name, MOST_ITEMS);
  }
  value *items = NULL;
  value result = new_list(b, integers.count, &items);
  for (int item = 0; item < integers.count; item++) {
    if (kind == OPF_SOME_STRINGS) {
      const char *characters = ((const opf_strings *)member)->at[item];
      items[item] = string(b, characters ? characters : "");
    } else {
      items[item] = kind == OPF_SOME_INTS ? whole(b, integers.at[item])
                                          : convert_number(b, attribute, ((const opf_numbers *)member)->at[item]);
    }
  }
  return result;
}

/* Returns null if the option is unset, so that its default applies. */
static value read_option(builder *b, const opf_attribute *attribute, const void *member) {
  if (attribute->kind >= OPF_A_STRING) {
    if (!*(const void *const *)member) {
      return NULL;
    }
    return attribute->kind == OPF_A_STRING ? string(b, *(const char *const *)member)
                                           : read_list_option(b, attribute, member);
  }
  if (attribute->kind == OPF_A_NUMBER) {
    return attribute->may_be_unset && isnan(*(const double *)member)
               ? NULL
               : convert_number(b, attribute, *(const double *)member);
  }
  if (attribute->kind == OPF_A_BOOL) {
    return truth(b, *(const bool *)member);
  }
  return attribute->may_be_unset && *(const int64_t *)member == OPF_UNSET ? NULL : whole(b, *(const int64_t *)member);
}

static value get_learning_rate(builder *b) {
  const bool has_doubles = find_kernel_code(b, cast_formulas[OPF_TYPE_F64][OPF_TYPE_F32]->forward->map) != NULL;
  const opf_element type = has_doubles ? OPF_TYPE_F64 : OPF_TYPE_F32;
  buffer *slot = new_view(b, type, 1, &(int64_t){(int64_t)sizeof(rate_slot) / type_bytes[type]}).buffer;
  slot->slot = SLOT_LEARNING_RATE;
  return tensor(b, (view){slot, has_doubles ? 0 : offsetof(rate_slot, narrow) / sizeof(float)});
}

static view wrap_source(builder *b, const opf_tensor *provided, int index) {
  if (shape_problem(provided)) {
    raise_error(b, "input %d %s", index, shape_problem(provided));
  }
  const view result = new_view(b, provided->type, provided->rank, provided->shape);
  result.buffer->slot = SLOT_TENSORS + index;
  return result;
}

/* The reference backend computes in float64. */
static value widen_input(builder *b, view source) {
  value input = tensor(b, source);
  return source.buffer->type == OPF_TYPE_F32 ? tensor(b, as_type(b, input, b->float_type)) : input;
}

static value run_forward(builder *b, const view *sources) {
  const opf_request *request = b->plan_request->request;
  const opf_op *op = request->op;
  value *inputs = NULL;
  value positional = new_list(b, input_count(request), &inputs);
  if (op->input_count >= 0 && !op->rules->is_variadic && positional->count > op->input_count) {
    raise_error(b, "it takes at most %d inputs", op->input_count);
  }
  for (int input = 0; input < positional->count; input++) {
    inputs[input] = sources[input].buffer ? widen_input(b, sources[input]) : none;
  }
  keyword *keywords = allocate(b, (size_t)op->attribute_count * sizeof *keywords);
  for (int index = 0; index < op->attribute_count; index++) {
    const opf_attribute *attribute = &op->attributes[index];
    const void *member = member_of(request->options ? request->options : op->defaults, attribute);
    const bool is_dynamic = request->options && is_learning_rate(op, attribute);
    keywords[index] = (keyword){attribute->name, is_dynamic ? get_learning_rate(b) : read_option(b, attribute, member)};
  }
  return call(b, op, positional, op->attribute_count, keywords);
}

static void check_same_shape_and_type(builder *b, const view *provided, const view *result, const char *description,
                                      int index) {
  const opf_tensor actual = opf_tensor_wrap(NULL, provided->buffer->type, provided->rank, provided->shape);
  opf_tensor expected = opf_tensor_wrap(NULL, result->buffer->type, result->rank, result->shape);
  expected.type = expected.type == b->float_type && actual.type == OPF_TYPE_F32 ? actual.type : expected.type;
  if (!is_alike(&actual, &expected)) {
    raise_error(b, "%s %d should be %s, but is %s", description, index, format_value(b, tensor(b, *result)),
                format_value(b, tensor(b, *provided)));
  }
}

/* A result that the caller provides is not recomputed. */
static void use_provided_result(const view *result, buffer *provided) {
  buffer *memory = get_base_buffer(result->buffer);
  if (spans_base_buffer(result) && memory->slot == SLOT_WORKSPACE && memory->type == provided->type) {
    memory->alias_base = provided;
    provided->is_provided = true;
  }
}

/* Saving activates all float inputs, because the saved buffers must serve any requested gradient. */
static void activate_inputs(const builder *b, const view *sources, bool activates_all) {
  const opf_request *request = b->plan_request->request;
  for (int input = 0; input < input_count(request); input++) {
    if (sources[input].buffer) {
      sources[input].buffer->is_active =
          activates_all ? is_float(sources[input].buffer->type) : request->targets[input] != NULL;
    }
  }
}

static value run_backward(builder *b, const view *sources) {
  const opf_request *request = b->plan_request->request;
  const int target_count = request->target_count;
  const int result_count = (request->source_count - target_count) / 2;
  if (request->source_count != target_count + 2 * result_count || result_count < 0 || request->op->is_optimizer) {
    raise_error(b, "it needs the inputs, and then as many results as gradients of them");
  }
  for (int input = 0; input < target_count; input++) {
    if (request->targets[input] && !(sources[input].buffer && is_float(sources[input].buffer->type))) {
      raise_status(b, OPF_BAD_TYPE, "input %d is left out or no float, so it has no gradient", input);
    }
  }
  activate_inputs(b, sources, b->plan_request->forward_plan != NULL);
  value results = run_forward(b, sources);
  if (b->plan_request->forward_plan) {
    load_saved_buffers(b, b->plan_request->forward_plan);
    activate_inputs(b, sources, false);
  }
  for (int index = 0; index < result_count; index++) {
    const view *provided_result = &sources[target_count + index];
    const view *gradient = &sources[target_count + result_count + index];
    const view result =
        provided_result->buffer || gradient->buffer ? resolve_weak_type(b, result_of(b, results, index)) : (view){0};
    if (provided_result->buffer) {
      check_same_shape_and_type(b, provided_result, &result, "result", index);
      use_provided_result(&result, provided_result->buffer);
    }
    if (gradient->buffer) {
      check_same_shape_and_type(b, gradient, &result, "the gradient of result", index);
      b->is_in_backward_pass = true;
      add_gradient(b, result, NULL, *gradient);
    }
  }
  run_tape(b);
  value *gradients = NULL;
  value all_gradients = new_list(b, target_count, &gradients);
  for (int input = 0; input < target_count; input++) {
    gradients[input] = request->targets[input] ? tensor(b, get_final_gradient(b, sources[input])) : none;
  }
  return all_gradients;
}

static bool uses_memory(const operand *used, const buffer *memory) {
  return used->buffer && get_base_buffer(used->buffer) == memory;
}

/* `old_buffer` must be dead when `new_buffer` is first written, except for reads of the element being written. */
static bool may_overwrite(const builder *b, const buffer *new_buffer, const buffer *old_buffer) {
  bool is_written = false;
  for (const step *current = b->steps; current < b->steps + b->step_count; current++) {
    bool writes = false;
    for (int operand_index = 0; operand_index < current->written_count; operand_index++) {
      writes = writes || uses_memory(&current->operands[operand_index], new_buffer);
    }
    for (int operand_index = current->written_count; operand_index < current->operand_count; operand_index++) {
      bool is_same_element = current->immediate == 0 && !current->specialized && !current->untiled_axes &&
                             current->operands[operand_index].extra_extent == 0 &&
                             current->operands[operand_index].offset == current->operands->offset &&
                             current->operands[operand_index].bytes == current->operands->bytes;
      for (int axis = 0; is_same_element && axis < current->rank; axis++) {
        is_same_element = get_stride(current, axis, operand_index) == get_stride(current, axis, 0) &&
                          (get_stride(current, axis, 0) != 0 || current->sizes[axis] == 1);
      }
      if (uses_memory(&current->operands[operand_index], old_buffer) && (is_written || (writes && !is_same_element))) {
        return false;
      }
    }
    is_written = is_written || writes;
  }
  return true;
}

/* A target that overwrites a source aliases that source's buffer. */
static view create_target(builder *b, const view *sources, const view *result, int index) {
  const int overwritten = b->plan_request->overwrites[index];
  buffer *old_buffer = overwritten >= 0 ? sources[overwritten].buffer : NULL;
  const view target = new_view(b, result->buffer->type, result->rank, result->shape);
  const int64_t bytes = count_elements(result) * type_bytes[result->buffer->type];
  target.buffer->slot = SLOT_TENSORS + b->plan_request->request->source_count + index;
  target.buffer->alias_base =
      old_buffer && !old_buffer->is_provided && old_buffer->count * type_bytes[old_buffer->type] == bytes ? old_buffer
                                                                                                          : NULL;
  get_base_buffer(target.buffer)->is_needed = true;
  return target;
}

/* Each result is computed directly in the caller's memory if possible, and otherwise copied there in the last steps. */
static void write_results(builder *b, const view *sources, view *results) {
  const opf_request *request = b->plan_request->request;
  const int *overwrites = b->plan_request->overwrites;
  view *targets = allocate(b, (size_t)request->target_count * sizeof *targets);
  bool is_in_place = false;
  for (int index = 0; index < request->target_count; index++) {
    if (results[index].buffer) {
      targets[index] = create_target(b, sources, &results[index], index);
      is_in_place = is_in_place || overwrites[index] != -1;
    }
  }
  for (int index = 0; index < request->target_count && is_in_place; index++) {
    view *result = &results[index];
    result->producer = NULL;
    if (result->buffer && get_base_buffer(result->buffer)->slot >= SLOT_TENSORS &&
        !is_same_view(result, &targets[index])) {
      *result = copy_view(b, *result);
    }
  }
  for (int index = 0; index < request->target_count; index++) {
    buffer *memory = results[index].buffer ? get_base_buffer(results[index].buffer) : NULL;
    buffer *target = targets[index].buffer;
    if (memory && memory->slot == SLOT_WORKSPACE && spans_base_buffer(&results[index]) &&
        (overwrites[index] == -1 || (target->alias_base && may_overwrite(b, memory, target->alias_base)))) {
      memory->alias_base = target;
    }
  }
  for (int index = 0; index < request->target_count; index++) {
    const int first = b->step_count;
    if (results[index].buffer && !is_same_view(&results[index], &targets[index])) {
      write_copy(b, targets[index], results[index]);
    }
    for (int added = first; added < b->step_count && overwrites[index] != -1; added++) {
      b->steps[added].untiled_axes = ~0U;
    }
  }
}

static view *create_source_views(builder *b) {
  const opf_request *request = b->plan_request->request;
  view *sources = allocate(b, (size_t)request->source_count * sizeof *sources);
  for (int index = 0; index < request->source_count; index++) {
    sources[index] = request->sources[index] ? wrap_source(b, request->sources[index], index) : (view){0};
  }
  return sources;
}

static value compute_results(builder *b, const view *sources) {
  return b->plan_request->request->is_backward ? run_backward(b, sources) : run_forward(b, sources);
}

static void describe_targets(builder *b, plan *new_plan, const view *sources, value all_results) {
  const opf_request *request = b->plan_request->request;
  new_plan->result_count = all_results->count;
  for (int index = 0; index < request->source_count; index++) {
    new_plan->bytes += sources[index].buffer ? (int64_t)tensor_bytes(request->sources[index]) : 0;
  }
  for (int index = 0; index < request->target_count; index++) {
    if (request->targets[index]) {
      const view result = resolve_weak_type(b, result_of(b, all_results, index));
      planned_target *target = &new_plan->targets[index];
      target->descriptor = opf_tensor_wrap(NULL, result.buffer->type, result.rank, result.shape);
      if (shape_problem(&target->descriptor)) {
        raise_error(b, "the result %s", shape_problem(&target->descriptor));
      }
      target->is_alias = request->op->rules->aliases && !request->is_backward;
      new_plan->bytes += (int64_t)tensor_bytes(&target->descriptor);
    }
  }
}

static void build_plan(builder *b, plan *new_plan) {
  const opf_request *request = b->plan_request->request;
  const view *sources = create_source_views(b);
  if (b->plan_request->saves_for_backward) {
    activate_inputs(b, sources, true);
  }
  value all_results = compute_results(b, sources);
  describe_targets(b, new_plan, sources, all_results);
  /* The steps after a bound query depend on tensor values. */
  if (b->plan_request->saves_for_backward && b->used_bound_count == 0) {
    select_saved_buffers(b, new_plan, sources, all_results);
  }
  if (b->backend->is_reference) {
    *b = (builder){b->memory, b->backend, b->plan_request, OPF_TYPE_F64, {b->error_jump[0]}};
    sources = create_source_views(b);
    all_results = compute_results(b, sources);
  }
  view *results = allocate(b, (size_t)request->target_count * sizeof *results);
  for (int index = 0; b->plan_request->overwrites && index < request->target_count; index++) {
    results[index] = request->targets[index]
                         ? as_type(b, all_results->items[index], new_plan->targets[index].descriptor.type)
                         : (view){0};
  }
  if (b->plan_request->overwrites) {
    write_results(b, sources, results);
    schedule_steps(b, new_plan);
  }
}

/* This function has no local variables for longjmp to clobber. */
static void try_to_build(builder *b, plan *new_plan) {
  if (setjmp(b->error_jump) == 0) {
    build_plan(b, new_plan);
  } else if (b->bound_query && b->status == OPF_OK) {
    new_plan->is_bound_query = true;
    b->bound_query->buffer->is_needed = true;
    b->statement = NULL;
    schedule_steps(b, new_plan);
  }
}

int make_plan(opf_context *context, const backend_info *backend, const plan_request *parameters, plan **new_plan) {
  arena memory = {.context = context};
  const size_t target_bytes = (size_t)parameters->request->target_count * sizeof(planned_target);
  plan *result = arena_take(&memory, sizeof *result + target_bytes);
  if (!result) {
    return OPF_NO_MEMORY;
  }
  *result = (plan){.memory = memory, .targets = (planned_target *)(result + 1)};
  builder b = {{.context = context, .taken = 8 << 10}, backend, parameters, OPF_TYPE_F32};
  try_to_build(&b, result);
  arena_free(&b.memory);
  if (b.status != OPF_OK) {
    free_plan(result);
    return refuse_request(context, parameters->request, b.status, "%s", b.error_message);
  }
  *new_plan = result;
  return OPF_OK;
}

void free_plan(plan *freed) {
  if (freed) {
    arena memory = freed->memory;
    arena_free(&memory);
  }
}
