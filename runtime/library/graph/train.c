/* The backward pass and the optimizer step. */
#include "graph.h"

enum { FIRST_STATE_INPUT = 3 }; /* an optimizer's inputs are the param, the gradient, the step and then the state */

static bool has_gradient(const opf_node *node) { return node->gradient_pass == node->maker->graph->pass; }

static void fill_with_ones(opf_tensor *tensor) {
  const size_t count = tensor_bytes(tensor) / (size_t)type_bytes[tensor->type];
  for (size_t index = 0; index < count; index++) {
    if (tensor->type == OPF_TYPE_F32) {
      ((float *)tensor->data)[index] = 1;
    } else {
      ((double *)tensor->data)[index] = 1;
    }
  }
}

/* Only the node's own op reads `seed`, so it needs no copy. */
static bool can_borrow_seed(const opf_node *node, const opf_tensor *seed) {
  return seed && has_memory(seed) && node->maker->op;
}

static int set_seed_gradient(opf_node *node, const opf_tensor *seed) {
  opf_graph *graph = node->maker->graph;
  node->gradient_pass = graph->pass;
  if (can_borrow_seed(node, seed)) {
    node->gradient = (opf_tensor *)seed;
    return OPF_OK;
  }
  int status = node->sum.storage ? OPF_OK : make_zeros(graph, &node->like, &node->sum);
  if (status == OPF_OK) {
    status = seed ? overwrite(graph->context, &node->sum, seed) : open_for_writing(graph->context, &node->sum);
  }
  if (status == OPF_OK && !seed) {
    fill_with_ones(&node->sum);
  }
  node->gradient = &node->sum;
  return status;
}

static int accumulate_gradient(opf_graph *graph, opf_node *node, opf_tensor *contribution) {
  if (node->gradient_pass != graph->pass) {
    node->gradient_pass = graph->pass;
    node->gradient = contribution;
    return OPF_OK;
  }
  const opf_request request = {graph->add,
                               NULL,
                               false,
                               2,
                               1,
                               (const opf_tensor *[]){node->gradient, contribution},
                               (opf_tensor *[]){&node->sum}};
  const int status = opf_backend_run(graph->context->backend, &request);
  if (status == OPF_OK) {
    hold(&node->sum);
    node->gradient = &node->sum;
  }
  return status;
}

static int apply_operation_backward(opf_graph *graph, operation *call) {
  const opf_tensor **results = call->sources + call->input_count;
  bool has_targets = false;
  for (int index = 0; index < call->input_count; index++) {
    const bool is_needed = call->inputs[index] && call->inputs[index]->needs_grad;
    call->gradient_targets[index] = is_needed ? &call->input_gradients[index] : NULL;
    has_targets = has_targets || is_needed;
  }
  if (!has_targets) {
    return OPF_OK;
  }
  for (int index = 0; index < call->result_count; index++) {
    const opf_node *result = &call->results[index];
    results[index] = call->targets[index];
    results[call->result_count + index] = result->gradient_pass == graph->pass ? result->gradient : NULL;
  }
  const opf_request request = {
      call->op,      call->options,         true, call->input_count + 2 * call->result_count, call->input_count,
      call->sources, call->gradient_targets};
  /* Random values that the backward pass recomputes must equal those of the forward pass. */
  const opf_random current_random = graph->context->random;
  graph->context->random = call->random;
  int status = apply_saving(graph->context, &request, &call->saved);
  graph->context->random = current_random;
  for (int index = 0; index < call->input_count && status == OPF_OK; index++) {
    if (call->gradient_targets[index]) {
      hold(call->gradient_targets[index]);
    }
  }
  for (int index = 0; index < call->input_count && status == OPF_OK; index++) {
    opf_node *input = call->inputs[index];
    status = input && input->needs_grad ? accumulate_gradient(graph, input, &call->input_gradients[index]) : OPF_OK;
  }
  call->gradient_pass = graph->pass;
  return status;
}

int opf_backward(opf_node *node, const opf_tensor *seed) {
  if (!node) {
    return OPF_NULL_POINTER;
  }
  opf_graph *graph = node->maker->graph;
  if (!node->needs_grad) {
    return fail(graph->context, OPF_BAD_TYPE,
                "opf_backward: '%.200s' is no float, or depends on nothing that needs a gradient", opf_node_name(node));
  }
  int status = seed ? check_alike(graph->context, "opf_backward", node, seed) : OPF_OK;
  status = status ? status : evaluate(node->maker, false);
  if (status != OPF_OK) {
    return status;
  }
  graph->pass++;
  graph->is_stepping = false;
  status = set_seed_gradient(node, seed);
  walk ancestors = start_walk(graph);
  extend_walk(&ancestors, node->maker, THE_DIFFERENTIABLE);
  for (operation *current = ancestors.last; current && status == OPF_OK; current = current->earlier) {
    status = apply_operation_backward(graph, current);
  }
  if (can_borrow_seed(node, seed)) {
    node->gradient_pass = 0;
  }
  graph->differentiated = status == OPF_OK ? node->maker : NULL;
  return status;
}

static opf_tensor *report_missing_gradient(const char *function, const opf_node *node) {
  const opf_graph *graph = node->maker->graph;
  fail(graph->context, OPF_NULL_POINTER, "%s: '%.200s' has no such gradient%s", function, opf_node_name(node),
       graph->differentiated ? "" : "; opf_backward has not run since the last change");
  return NULL;
}

opf_tensor *opf_gradient(opf_node *node) {
  if (!node) {
    return NULL;
  }
  return node->maker->graph->differentiated && has_gradient(node) ? node->gradient
                                                                  : report_missing_gradient("opf_gradient", node);
}

opf_tensor *opf_input_gradient(opf_node *node, int position) {
  if (!node) {
    return NULL;
  }
  const operation *call = node->maker;
  const bool is_available = call->graph->differentiated && call->gradient_pass == call->graph->pass &&
                            opf_node_input(node, position) && call->gradient_targets[position];
  return is_available ? call->gradient_targets[position] : report_missing_gradient("opf_input_gradient", node);
}

static void free_trainer(opf_context *context, trainer *freed) {
  for (int index = 1; freed && index < freed->request.target_count; index++) {
    opf_tensor_release(&freed->state[index - 1]);
  }
  give_back(context, freed);
}

void release_trainer(operation *variable) { free_trainer(variable->graph->context, variable->trainer); }

/* The optimizer state is initialized to zero. */
static int create_trainer(operation *variable, const opf_op *optimizer, trainer **output) {
  opf_node *param = variable->results;
  const int state_count = optimizer->input_count - FIRST_STATE_INPUT;
  trainer *created = *output =
      take_zeros(variable->graph->context, sizeof *created + (size_t)state_count * sizeof(opf_tensor) +
                                               (size_t)(optimizer->input_count + state_count + 1) * sizeof(void *));
  if (!created) {
    return OPF_NO_MEMORY;
  }
  created->state = (opf_tensor *)(created + 1);
  created->sources = (const opf_tensor **)(created->state + state_count);
  opf_tensor **targets = (opf_tensor **)(created->sources + optimizer->input_count);
  created->request =
      (opf_request){optimizer, NULL, false, optimizer->input_count, state_count + 1, created->sources, targets};
  created->step = opf_tensor_wrap(&created->updates, OPF_TYPE_I64, 0, NULL);
  created->sources[0] = targets[0] = &param->value;
  created->sources[2] = &created->step;
  int status = OPF_OK;
  for (int index = 0; index < state_count && status == OPF_OK; index++) {
    created->sources[FIRST_STATE_INPUT + index] = targets[1 + index] = &created->state[index];
    status = make_zeros(variable->graph, &param->like, &created->state[index]);
  }
  return status;
}

/* A different `optimizer` starts with new state, which replaces the old state once its first update succeeds. */
static int update_variable(operation *variable, const opf_op *optimizer, const void *options) {
  opf_context *context = variable->graph->context;
  trainer *active_trainer = variable->trainer;
  int status = active_trainer && active_trainer->request.op == optimizer
                   ? OPF_OK
                   : create_trainer(variable, optimizer, &active_trainer);
  if (status == OPF_OK) {
    active_trainer->sources[1] = variable->results->gradient;
    active_trainer->request.options = options;
    active_trainer->updates++;
    status = opf_backend_run(context->backend, &active_trainer->request);
    active_trainer->updates -= status != OPF_OK;
  }
  if (active_trainer != variable->trainer) {
    free_trainer(context, status == OPF_OK ? variable->trainer : active_trainer);
    variable->trainer = status == OPF_OK ? active_trainer : variable->trainer;
  }
  if (status == OPF_OK) {
    variable->awaits_update = false;
    invalidate(variable);
  }
  return status;
}

int opf_graph_step(opf_graph *graph, const opf_op *optimizer, const void *options) {
  if (!graph) {
    return OPF_NULL_POINTER;
  }
  if (!optimizer || !optimizer->is_optimizer) {
    return fail(graph->context, OPF_BAD_TYPE, "opf_graph_step: it needs an optimizer, such as sgd, adam or adamw");
  }
  if (!graph->differentiated && !graph->is_stepping) {
    return fail(graph->context, OPF_NULL_POINTER, "opf_graph_step: opf_backward has not run since the last change");
  }
  for (operation *current = graph->first; current && !graph->is_stepping; current = current->next) {
    current->awaits_update = !current->op && has_gradient(current->results);
  }
  /* After a failure, the next call updates the remaining variables. */
  graph->is_stepping = true;
  for (operation *current = graph->first; current; current = current->next) {
    const int status = current->awaits_update ? update_variable(current, optimizer, options) : OPF_OK;
    if (status != OPF_OK) {
      graph->is_stepping = !graph->differentiated;
      return status;
    }
  }
  for (operation *current = graph->first; current; current = current->next) {
    if (current->draws) {
      invalidate(current);
    }
  }
  graph->is_stepping = false;
  return OPF_OK;
}
