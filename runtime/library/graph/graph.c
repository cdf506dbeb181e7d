/* The creation and destruction of a graph, and the memory of its tensors. */
#include "graph.h"

static int release_tensor(opf_context *context, opf_tensor *tensor) {
  (void)context;
  opf_tensor_release(tensor);
  return OPF_OK;
}

static int visit_if_allocated(opf_graph *graph, int status, opf_tensor *tensor,
                              int (*visit)(opf_context *, opf_tensor *)) {
  return status == OPF_OK && tensor->storage ? visit(graph->context, tensor) : status;
}

int visit_tensors(opf_graph *graph, int (*visit)(opf_context *context, opf_tensor *tensor)) {
  int status = OPF_OK;
  for (operation *current = graph->first; current && status == OPF_OK; current = current->next) {
    for (int index = 0; index < current->result_count; index++) {
      status = visit_if_allocated(graph, status, &current->results[index].value, visit);
      status = visit_if_allocated(graph, status, &current->results[index].sum, visit);
    }
    for (int index = 0; index < current->input_count; index++) {
      status = visit_if_allocated(graph, status, &current->input_gradients[index], visit);
    }
    for (int index = 1; current->trainer && index < current->trainer->request.target_count; index++) {
      status = visit_if_allocated(graph, status, current->trainer->request.targets[index], visit);
    }
  }
  return status;
}

static void release_graph(owned *resource) {
  opf_graph *graph = (opf_graph *)resource;
  visit_tensors(graph, release_tensor);
  for (operation *current = graph->first; current; current = current->next) {
    for (int index = 0; index < current->result_count; index++) {
      give_back(graph->context, current->results[index].name);
    }
    opf_tensor_release(&current->saved);
    release_trainer(current);
  }
  arena_free(&graph->memory);
  give_back(graph->context, graph);
}

opf_graph *opf_graph_new(opf_context *context) {
  opf_graph *graph = context ? take_zeros(context, sizeof *graph) : NULL;
  if (graph) {
    graph->owned.release = release_graph;
    graph->context = graph->memory.context = context;
    graph->add = opf_op_named("add");
    own(context, &graph->owned);
  }
  return graph;
}

void opf_graph_free(opf_graph *graph) {
  if (graph) {
    owned **link = &graph->context->owned;
    while (*link != &graph->owned) {
      link = &(*link)->next;
    }
    *link = graph->owned.next;
    release_graph(&graph->owned);
  }
}

int opf_graph_status(opf_graph *graph) {
  if (!graph) {
    return OPF_NULL_POINTER;
  }
  const int status = graph->status;
  graph->status = OPF_OK;
  return status;
}

int open_for_writing(opf_context *context, opf_tensor *tensor) {
  const int status = opf_copy_back(context, tensor);
  tensor->storage->device_is_stale = tensor->storage->device_is_stale || (status == OPF_OK && tensor->storage->device);
  return status;
}

int make_zeros(opf_graph *graph, const opf_tensor *like, opf_tensor *tensor) {
  int status = opf_tensor_new_like(graph->context, like, tensor);
  if (status == OPF_OK) {
    hold(tensor);
    memset(tensor->data, 0, tensor_bytes(tensor));
    status = opf_pin(graph->context, tensor);
  }
  if (status != OPF_OK) {
    opf_tensor_release(tensor);
  }
  return status;
}

int overwrite(opf_context *context, opf_tensor *tensor, const opf_tensor *source) {
  opf_tensor readable = *source;
  int status = opf_copy_back(context, &readable);
  status = status ? status : open_for_writing(context, tensor);
  if (status == OPF_OK && readable.data) {
    memmove(tensor->data, readable.data, tensor_bytes(tensor));
  }
  return status;
}

int check_alike(opf_context *context, const char *function, const opf_node *node, const opf_tensor *given) {
  const int status = check_tensor(context, function, given);
  if (status != OPF_OK || is_alike(given, &node->like)) {
    return status;
  }
  text message = {context->message, MESSAGE_SIZE, 0};
  append(&message, "%s: '%.200s' is ", function, opf_node_name(node));
  append_tensor(&message, &node->like);
  append(&message, ", but the tensor is ");
  append_tensor(&message, given);
  return given->type == node->like.type ? OPF_BAD_SIZE : OPF_BAD_TYPE;
}
