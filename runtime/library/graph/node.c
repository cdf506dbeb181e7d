/* Node accessors, and the formatting of a node as an expression. */
#include "graph.h"

const opf_tensor *opf_node_tensor(const opf_node *node) {
  if (!node) {
    return NULL;
  }
  return node->maker->is_computed ? &node->value : &node->like;
}

const opf_op *opf_node_op(const opf_node *node) { return node ? node->maker->op : NULL; }

int opf_node_input_count(const opf_node *node) { return node ? node->maker->input_count : 0; }

opf_node *opf_node_input(const opf_node *node, int position) {
  return position >= 0 && position < opf_node_input_count(node) ? node->maker->inputs[position] : NULL;
}

opf_node *opf_node_consumer(const opf_node *node, int position) {
  return node && position >= 0 && position < node->consumer_count ? node->consumers[position]->results : NULL;
}

const char *opf_node_name(const opf_node *node) {
  if (!node || node->name) {
    return node ? node->name : NULL;
  }
  return node->maker->op ? node->maker->op->name : "variable";
}

int opf_node_set_name(opf_node *node, const char *name) {
  if (!node) {
    return OPF_NULL_POINTER;
  }
  opf_context *context = node->maker->graph->context;
  char *copy = name ? take_zeros(context, strlen(name) + 1) : NULL;
  if (copy) {
    memcpy(copy, name, strlen(name) + 1);
  } else if (name) {
    return OPF_NO_MEMORY;
  }
  give_back(context, node->name);
  node->name = copy;
  return OPF_OK;
}

bool opf_node_needs_grad(const opf_node *node) { return node && node->needs_grad; }

bool opf_node_is_computed(const opf_node *node) { return node && node->maker->is_computed; }

opf_location opf_node_location(const opf_node *node) {
  if (node && node->value.storage) {
    return opf_tensor_location(&node->value);
  }
  return node && device_of(node->maker->graph->context->backend) ? OPF_ON_DEVICE : OPF_ON_HOST;
}

void append_call_end(text *to, const operation *call) {
  append_options(to, call->op, call->options, shown_inputs(call) == 0);
  append(to, ")");
}

int shown_inputs(const operation *call) {
  int count = call->input_count;
  while (count > 0 && !call->inputs[count - 1]) {
    count--;
  }
  return count;
}

/* Returns null for an op that is written as a function call. */
static const char *get_infix_operator(const operation *call) {
  static const char *const operators[][2] = {{"add", " + "}, {"sub", " - "},    {"mul", " * "},
                                             {"div", " / "}, {"matmul", " @ "}, {"pow", " ^ "}};
  text options = {0};
  append_options(&options, call->op, call->options, true);
  for (int index = 0; index < COUNT_OF(operators) && shown_inputs(call) == 2 && options.length == 0; index++) {
    if (strcmp(call->op->name, operators[index][0]) == 0) {
      return operators[index][1];
    }
  }
  return NULL;
}

/* Appends the start of `node`, and returns the operation at which the traversal continues. */
static operation *begin_node(text *to, operation *parent, const opf_node *node) {
  if (!node || !node->maker->op) {
    append(to, "%s", node ? opf_node_name(node) : "none");
    return parent;
  }
  operation *call = node->maker;
  call->parent = parent;
  call->cursor = 0;
  append(to, "%s(", get_infix_operator(call) ? "" : call->op->name);
  return call;
}

/* A node is expanded at every use, so the full length can be exponential. Formatting therefore stops at `size`. */
size_t opf_to_string(opf_node *node, char *letters, size_t size) {
  text to = {.size = letters ? size : 0};
  to.at = letters;
  operation *current = begin_node(&to, NULL, node);
  while (current && to.length < to.size) {
    if (current->cursor < shown_inputs(current)) {
      if (current->cursor > 0) {
        append(&to, "%s", get_infix_operator(current) ? get_infix_operator(current) : ", ");
      }
      current = begin_node(&to, current, current->inputs[current->cursor++]);
      continue;
    }
    append_call_end(&to, current);
    current = current->parent;
    const int index = position_of(current ? current->inputs[current->cursor - 1] : node);
    if (index > 0) {
      append(&to, "[%d]", index);
    }
  }
  return to.length < to.size ? to.length : size;
}
