/* Creates nodes. A node is added to the graph only after every step that can fail has succeeded. */
#include "graph.h"

static opf_node *record_error(opf_graph *graph, int status) {
  graph->status = status;
  return NULL;
}

static operation *create_operation(opf_graph *graph, int input_count, int result_count) {
  const size_t input_slots = (size_t)input_count;
  const size_t result_slots = (size_t)result_count;
  const size_t pointer_count = 3 * input_slots + 3 * result_slots;
  operation *created =
      arena_take(&graph->memory, sizeof *created + result_slots * sizeof(opf_node) + pointer_count * sizeof(void *) +
                                     input_slots * sizeof(opf_tensor));
  if (!created) {
    return NULL;
  }
  created->graph = graph;
  created->input_count = input_count;
  created->result_count = result_count;
  created->inputs = (opf_node **)(created->results + result_slots);
  created->sources = (const opf_tensor **)(created->inputs + input_slots);
  created->targets = (opf_tensor **)(created->sources + input_slots + 2 * result_slots);
  created->gradient_targets = created->targets + result_slots;
  created->input_gradients = (opf_tensor *)(created->gradient_targets + input_slots);
  for (int index = 0; index < result_count; index++) {
    created->results[index].maker = created;
  }
  return created;
}

static void update_needs_grad(operation *call) {
  bool is_inherited = false;
  for (int index = 0; index < call->input_count; index++) {
    is_inherited = is_inherited || opf_node_needs_grad(call->inputs[index]);
  }
  for (opf_node *result = call->results; result < call->results + call->result_count; result++) {
    const bool is_requested = result->wish == IF_AN_INPUT_DOES ? is_inherited : result->wish == ALWAYS;
    result->needs_grad = is_requested && may_have_gradient(&result->like);
  }
}

void opf_node_set_needs_grad(opf_node *node, bool needs_grad) {
  if (!node) {
    return;
  }
  node->wish = needs_grad ? ALWAYS : NEVER;
  if (node->needs_grad != needs_grad) {
    node->maker->graph->differentiated = NULL;
    for (operation *current = node->maker; current; current = current->next) {
      update_needs_grad(current);
    }
  }
}

static opf_node *add_to_graph(operation *added) {
  opf_graph *graph = added->graph;
  for (int index = 0; index < added->input_count; index++) {
    opf_node *input = added->inputs[index];
    if (input && (input->consumer_count == 0 || input->consumers[input->consumer_count - 1] != added)) {
      input->consumers[input->consumer_count++] = added;
    }
    added->sources[index] = input ? &input->value : NULL;
  }
  added->targets[0] = &added->results->value;
  update_needs_grad(added);
  *(graph->last ? &graph->last->next : &graph->first) = added;
  graph->last = added;
  return added->results;
}

static int check_variable(opf_context *context, const opf_tensor *value, bool needs_grad) {
  if (!value) {
    fail(context, OPF_NULL_POINTER, "opf_variable: the tensor is missing");
    return OPF_NULL_POINTER;
  }
  if (has_memory(value) || shape_problem(value)) {
    const int status = check_tensor(context, "opf_variable", value);
    if (status != OPF_OK) {
      return status;
    }
  }
  return !needs_grad || may_have_gradient(value)
             ? OPF_OK
             : fail(context, OPF_BAD_TYPE, "opf_variable: %s has no gradient", type_names[value->type]);
}

opf_node *opf_variable(opf_graph *graph, const char *name, const opf_tensor *value, bool needs_grad) {
  if (!graph || graph->status != OPF_OK) {
    return NULL;
  }
  int status = check_variable(graph->context, value, needs_grad);
  operation *created = status == OPF_OK ? create_operation(graph, 0, 1) : NULL;
  if (!created) {
    return record_error(graph, status ? status : OPF_NO_MEMORY);
  }
  opf_node *node = created->results;
  node->like = opf_tensor_wrap(NULL, value->type, value->rank, value->shape);
  node->wish = needs_grad ? ALWAYS : NEVER;
  created->is_computed = true;
  status = make_zeros(graph, &node->like, &node->value);
  status = status || !has_memory(value) ? status : overwrite(graph->context, &node->value, value);
  status = status ? status : opf_node_set_name(node, name);
  if (status != OPF_OK) {
    opf_tensor_release(&node->value);
    return record_error(graph, status);
  }
  return add_to_graph(created);
}

static void *copy_bytes(arena *to, const void *bytes, size_t count) {
  void *copy = arena_take(to, count);
  return copy ? memcpy(copy, bytes, count) : NULL;
}

static int copy_strings(arena *to, const char **strings, int count) {
  for (int item = 0; item < count; item++) {
    if (strings[item] && (strings[item] = arena_copy_string(to, strings[item])) == NULL) {
      return OPF_NO_MEMORY;
    }
  }
  return OPF_OK;
}

/* `opf_ints`, `opf_numbers` and `opf_strings` have the same layout, and items of 8 bytes. */
static int copy_list(opf_graph *graph, const opf_op *op, const opf_attribute *attribute, void *member) {
  opf_ints list;
  memcpy(&list, member, sizeof list);
  if (!list.at) {
    return OPF_OK;
  }
  if ((unsigned)list.count > MOST_TENSORS) {
    return fail(graph->context, OPF_BAD_SIZE, "%s: '%s' needs from 0 to 65536 items", op->name, attribute->name);
  }
  void *items = copy_bytes(&graph->memory, list.at, (size_t)list.count * sizeof *list.at);
  if (!items) {
    return OPF_NO_MEMORY;
  }
  memcpy(member, &items, sizeof items);
  return attribute->kind == OPF_SOME_STRINGS ? copy_strings(&graph->memory, items, list.count) : OPF_OK;
}

static int copy_options(opf_graph *graph, opf_request *request) {
  const opf_op *op = request->op;
  if (!request->options || op->attribute_count == 0) {
    request->options = NULL;
    return OPF_OK;
  }
  char *copy = copy_bytes(&graph->memory, request->options, op->options_size);
  int status = copy ? OPF_OK : OPF_NO_MEMORY;
  for (int index = 0; index < op->attribute_count && status == OPF_OK; index++) {
    const opf_attribute *attribute = &op->attributes[index];
    if (attribute->kind == OPF_A_STRING) {
      status = copy_strings(&graph->memory, (const char **)(copy + attribute->offset), 1);
    } else if (attribute->kind >= OPF_SOME_INTS) {
      status = copy_list(graph, op, attribute, copy + attribute->offset);
    }
  }
  request->options = copy;
  return status;
}

static int check_call(opf_graph *graph, const opf_op *op, int count, opf_node *const *inputs) {
  opf_context *context = graph->context;
  if (!op || (count > 0 && !inputs)) {
    return fail(context, OPF_NULL_POINTER, "opf_graph_apply: the op or the list of inputs is missing");
  }
  if ((unsigned)count > MOST_TENSORS / 2) {
    return fail(context, OPF_BAD_SIZE, "%s: a node takes from 0 to %d inputs", op->name, MOST_TENSORS / 2);
  }
  if (op->is_optimizer) {
    return fail(context, OPF_BAD_TYPE, "%s: an optimizer is no node; opf_graph_step takes it", op->name);
  }
  for (int index = 0; index < count; index++) {
    if (inputs[index] && inputs[index]->maker->graph != graph) {
      return fail(context, OPF_NULL_POINTER, "%s: input %d belongs to another graph", op->name, index);
    }
  }
  return OPF_OK;
}

static bool reserve_consumer_slot(opf_graph *graph, opf_node *node) {
  if (node->consumer_count < node->consumer_room) {
    return true;
  }
  const int capacity = 2 * node->consumer_room + 2;
  operation **consumers = arena_take(&graph->memory, (size_t)capacity * sizeof(operation *));
  if (consumers) {
    for (int index = 0; index < node->consumer_count; index++) {
      consumers[index] = node->consumers[index];
    }
    node->consumers = consumers;
    node->consumer_room = capacity;
  }
  return consumers != NULL;
}

/* The result count may depend on the arguments, so this infers the first result alone, and then all results. */
static int infer_results(opf_graph *graph, opf_request request, opf_node *const *inputs, operation **inferred) {
  opf_context *context = graph->context;
  if (!grow(context, &context->sources, ((size_t)request.source_count + 1) * sizeof(void *), 0)) {
    return OPF_NO_MEMORY;
  }
  const opf_tensor **sources = context->sources.memory;
  for (int index = 0; index < request.source_count; index++) {
    sources[index] = inputs[index] ? &inputs[index]->like : NULL;
  }
  opf_tensor first = {0};
  request.sources = sources;
  request.target_count = 1;
  request.targets = (opf_tensor *[]){&first};
  int status = opf_infer(context, &request);
  operation *created = status == OPF_OK ? create_operation(graph, request.source_count, context->last.results) : NULL;
  if (!created) {
    return status ? status : OPF_NO_MEMORY;
  }
  created->results->like = first;
  if (created->result_count > 1) {
    for (int index = 1; index < created->result_count; index++) {
      created->targets[index] = &created->results[index].like;
    }
    request.target_count = created->result_count;
    request.targets = created->targets;
    status = opf_infer(context, &request);
    memset((void *)created->targets, 0, (size_t)created->result_count * sizeof(opf_tensor *));
  }
  *inferred = created;
  return status;
}

opf_node *opf_graph_apply(opf_graph *graph, const opf_op *op, int count, opf_node *const *inputs, const void *options) {
  if (!graph || graph->status != OPF_OK) {
    return NULL;
  }
  opf_request request = {.op = op, .options = options, .source_count = count};
  operation *created = NULL;
  int status = check_call(graph, op, count, inputs);
  status = status ? status : copy_options(graph, &request);
  status = status ? status : infer_results(graph, request, inputs, &created);
  for (int index = 0; index < count && status == OPF_OK; index++) {
    created->inputs[index] = inputs[index];
    status = !inputs[index] || reserve_consumer_slot(graph, inputs[index]) ? OPF_OK : OPF_NO_MEMORY;
  }
  if (status != OPF_OK) {
    return record_error(graph, status);
  }
  created->op = op;
  created->options = request.options;
  return add_to_graph(created);
}

opf_node *opf_node_result(opf_node *node, int position) {
  if (!node || node->maker->graph->status != OPF_OK) {
    return NULL;
  }
  operation *maker = node->maker;
  if (position < 0 || position >= maker->result_count) {
    return record_error(maker->graph,
                        fail(maker->graph->context, OPF_BAD_INDEX, "opf_node_result: '%.200s' has no result %d",
                             opf_node_name(node), position));
  }
  if (!maker->targets[position]) {
    maker->targets[position] = &maker->results[position].value;
    invalidate(maker);
  }
  return &maker->results[position];
}
