/* Evaluates nodes, and tracks which are stale. */
#include "graph.h"

walk start_walk(opf_graph *graph) {
  graph->visit++;
  return (walk){0};
}

static bool is_selected(const opf_node *node, selection selected) {
  if (selected == THE_STALE) {
    return !node->maker->is_computed;
  }
  return selected == ALL_OF_THEM || node->needs_grad;
}

void extend_walk(walk *extended, operation *end, selection selected) {
  const uint64_t visit = end->graph->visit;
  operation *current = end->visit == visit ? NULL : end;
  end->visit = visit;
  end->parent = NULL;
  end->cursor = 0;
  while (current) {
    if (current->cursor == current->input_count) {
      current->earlier = extended->last;
      current->later = NULL;
      *(extended->last ? &extended->last->later : &extended->first) = current;
      extended->last = current;
      current = current->parent;
      continue;
    }
    const opf_node *input = current->inputs[current->cursor++];
    if (input && input->maker->visit != visit && is_selected(input, selected)) {
      input->maker->visit = visit;
      input->maker->parent = current;
      input->maker->cursor = 0;
      current = input->maker;
    }
  }
}

/* The work stack is linked by `parent`, so the list of a completed traversal stays intact. */
void invalidate(operation *changed) {
  opf_graph *graph = changed->graph;
  operation *pending = changed;
  changed->parent = NULL;
  changed->is_computed = !changed->op;
  while (pending) {
    operation *stale = pending;
    pending = stale->parent;
    graph->differentiated = graph->differentiated == stale ? NULL : graph->differentiated;
    for (const opf_node *result = stale->results; result < stale->results + stale->result_count; result++) {
      for (int index = 0; index < result->consumer_count; index++) {
        operation *consumer = result->consumers[index];
        if (consumer->is_computed) {
          consumer->is_computed = false;
          consumer->parent = pending;
          pending = consumer;
        }
      }
    }
  }
}

static int apply_forward(operation *call) {
  opf_context *context = call->graph->context;
  const opf_request request = {call->op,           call->options, false,        call->input_count,
                               call->result_count, call->sources, call->targets};
  if (!call->results->needs_grad) {
    opf_tensor_release(&call->saved);
  }
  const int status = apply_saving(context, &request, call->results->needs_grad ? &call->saved : NULL);
  if (call->saved.storage) {
    call->saved.storage->is_held = true;
  }
  for (int index = 0; index < call->result_count && status == OPF_OK; index++) {
    opf_tensor *value = call->targets[index];
    /* A reshape keeps `is_result`, so that each run aliases its input's memory again. */
    if (value && value->is_result &&
        !(call->input_count > 0 && call->sources[0] && value->storage == call->sources[0]->storage)) {
      hold(value);
    }
  }
  return status;
}

/* A random op must compute all its results in one run, since a later run would sample different values. The first run
   detects whether the op is random. */
static int run_operation(operation *call) {
  opf_random *random = &call->graph->context->random;
  call->random = *random;
  int status = apply_forward(call);
  if (status == OPF_OK && !call->draws && random->draws != call->random.draws) {
    bool has_missing_targets = false;
    for (int index = 0; index < call->result_count; index++) {
      has_missing_targets = has_missing_targets || !call->targets[index];
      call->targets[index] = &call->results[index].value;
    }
    call->draws = true;
    *random = has_missing_targets ? call->random : *random;
    status = has_missing_targets ? apply_forward(call) : OPF_OK;
  }
  if (call->is_computed && (call->draws || status != OPF_OK)) {
    invalidate(call);
  }
  call->is_computed = status == OPF_OK;
  return status;
}

static int pin_to_current_device(opf_graph *graph) {
  device_memory *device = device_of(graph->context->backend);
  const int status = device && device != graph->device ? visit_tensors(graph, opf_pin) : OPF_OK;
  graph->device = status == OPF_OK ? device : NULL;
  return status;
}

int evaluate(operation *end, bool recomputes) {
  int status = pin_to_current_device(end->graph);
  walk evaluation_order = start_walk(end->graph);
  if (recomputes || !end->is_computed) {
    extend_walk(&evaluation_order, end, recomputes ? ALL_OF_THEM : THE_STALE);
  }
  for (operation *current = evaluation_order.first; current && status == OPF_OK; current = current->later) {
    status = current->op ? run_operation(current) : OPF_OK;
  }
  return status;
}

const opf_tensor *opf_eval(opf_node *node, bool recomputes) {
  return node && evaluate(node->maker, recomputes) == OPF_OK ? &node->value : NULL;
}

const opf_tensor *opf_read(opf_node *node) {
  return opf_eval(node, false) && opf_copy_back(node->maker->graph->context, &node->value) == OPF_OK ? &node->value
                                                                                                     : NULL;
}

void opf_node_reset(opf_node *node) {
  if (node) {
    invalidate(node->maker);
  }
}

static int check_is_variable(const char *function, const opf_node *node) {
  if (!node || !node->maker->op) {
    return node ? OPF_OK : OPF_NULL_POINTER;
  }
  return fail(node->maker->graph->context, OPF_BAD_TYPE, "%s: '%.200s' is no variable", function, opf_node_name(node));
}

int opf_variable_set(opf_node *variable, const opf_tensor *value) {
  int status = check_is_variable("opf_variable_set", variable);
  opf_context *context = variable ? variable->maker->graph->context : NULL;
  status = status ? status : check_alike(context, "opf_variable_set", variable, value);
  status = status ? status : overwrite(context, &variable->value, value);
  if (status == OPF_OK) {
    invalidate(variable->maker);
  }
  return status;
}

opf_tensor *opf_variable_edit(opf_node *variable) {
  if (check_is_variable("opf_variable_edit", variable) != OPF_OK ||
      open_for_writing(variable->maker->graph->context, &variable->value) != OPF_OK) {
    return NULL;
  }
  invalidate(variable->maker);
  return &variable->value;
}
