/* A graph for each test, on a backend that counts calls, and a small network. */
#ifndef GRAPH_FIXTURE_H
#define GRAPH_FIXTURE_H

#include "fixture.h"

#define SAYS(words) HAS(opf_message(context), words)
#define NODES(...)                                                                                                     \
  (int)(sizeof((opf_node *[]){__VA_ARGS__}) / sizeof(opf_node *)), (opf_node *[]) { __VA_ARGS__ }

static opf_graph *graph;
static opf_backend counter;
static int forward_calls, backward_calls;

static inline int count_call(opf_backend *self, const opf_request *request) {
  (void)self;
  forward_calls += !request->is_backward;
  backward_calls += request->is_backward;
  return OPF_NO_TARGET;
}

static inline void open_graph(void) {
  counter =
      (opf_backend){.name = "counter", .context = context, .run = count_call, .inner = opf_backend_in_use(context)};
  OK(opf_use(context, &counter));
  graph = opf_graph_new(context);
  srand48(1);
}

static inline const double *on_host(opf_tensor *tensor) {
  OK(opf_copy_back(context, tensor));
  return tensor->data;
}

static inline const double *values_of(opf_node *node) {
  const opf_tensor *value = opf_read(node);
  ck_assert_msg(value, "%s", opf_message(context));
  return value->data;
}

static inline opf_node *scalar(const char *name, double value) {
  return opf_variable(graph, name, &(opf_tensor){.data = &value, .type = OPF_TYPE_F64}, true);
}

static inline opf_node *variable(const char *name, int rank, const int64_t *shape) {
  double values[256];
  const opf_tensor value = opf_tensor_wrap(values, OPF_TYPE_F64, rank, shape);
  for (int position = 0; position < count_of(&value); position++) {
    values[position] = 2 * drand48() - 1;
  }
  return opf_variable(graph, name, &value, true);
}

static inline void set_element(opf_node *node, int position, double value) {
  ((double *)opf_variable_edit(node)->data)[position] = value;
}

static inline opf_node *total(opf_node *node) {
  opf_reduce_sum_options all = opf_reduce_sum_defaults();
  all.keepdims = false;
  return opf_graph_reduce_sum(graph, node, &all);
}

static inline opf_node *half_dropped(opf_node *node) {
  opf_dropout_options training = opf_dropout_defaults();
  training.training_mode = true;
  return opf_graph_dropout(graph, node, &training);
}

enum { PARAMS = 5 };

typedef struct {
  opf_node *params[PARAMS], *loss;
} network;

/* It has a reshape, a list of results, a list of inputs, a left-out input, and nodes with several consumers. */
static inline network build_network(void) {
  srand48(2);
  network made = {{NULL}, NULL};
  opf_node *image = made.params[0] = variable("image", SHAPE(2, 1, 4, 4));
  opf_node *filters = made.params[1] = variable("filters", SHAPE(3, 1, 3, 3));
  opf_node *w = made.params[2] = variable("w", SHAPE(12, 6));
  opf_node *b = made.params[3] = variable("b", SHAPE(6));
  opf_node *mix = made.params[4] = variable("mix", SHAPE(6, 3));
  opf_node *labels =
      opf_variable(graph, "labels", &(opf_tensor){(int32_t[]){2, 0}, OPF_TYPE_I32, 1, {2}, NULL, 0, false}, false);
  opf_conv_options padded = opf_conv_defaults();
  padded.pads = OPF_INTS(1, 1, 1, 1);
  opf_max_pool_options halving = opf_max_pool_defaults();
  halving.kernel_shape = halving.strides = OPF_INTS(2, 2);
  opf_split_options thirds = opf_split_defaults();
  thirds.axis = 1;
  thirds.num_outputs = 3;
  opf_node *pooled = opf_graph_max_pool(graph, opf_graph_conv(graph, image, filters, NULL, &padded), &halving);
  opf_node *hidden = opf_graph_tanh(graph, opf_graph_dense(graph, opf_graph_flatten(graph, pooled, NULL), w, b, NULL));
  opf_node *first = opf_graph_split(graph, hidden, &thirds);
  opf_node *last = opf_node_result(first, 2);
  opf_node *joined = opf_graph_concat_all(graph, NODES(last, first, last), &(opf_concat_options){1});
  opf_node *sum = opf_graph_add_all(graph, NODES(joined, opf_graph_mul(graph, hidden, hidden), b));
  opf_node *logits = opf_graph_einsum(graph, NODES(sum, mix), &(opf_einsum_options){"ij,jk->ik"});
  made.loss = opf_graph_softmax_cross_entropy(graph, logits, labels, NULL, NULL);
  return made;
}

static inline TCase *tests_with_graph(void) {
  TCase *tests = tests_with_context();
  tcase_add_checked_fixture(tests, open_graph, NULL);
  return tests;
}

#endif
