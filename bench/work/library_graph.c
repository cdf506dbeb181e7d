/* What library_graph.py times through the library's C API. Each function gives a status. */
#include "../../examples/library/cnn.h"

#include <string.h>

static opf_context *context;
static opf_tensor small, large, small_sum, large_sum, shaped_sum, image, label, window, pooled;
static opf_max_pool_options pool_options;
static opf_adamw_options update_options;
static const opf_op *adamw;
static opf_graph *training;
static opf_node *chain_start, *chain_end, *large_node;
static cnn net;

static opf_tensor cleared(opf_ints shape) {
  opf_tensor made = {0};
  opf_tensor_new(context, OPF_TYPE_F32, shape.count, shape.at, &made);
  opf_prepare(context, &made, true);
  return made;
}

static const char *fill(opf_tensor *tensor, const char *bytes) {
  memcpy(tensor->data, bytes, opf_tensor_bytes(tensor));
  return bytes + opf_tensor_bytes(tensor);
}

/* `bytes` has the network's params, a batch of images and their labels. */
int start(const char *bytes, int batch, double rate, int chain_length, int large_count) {
  context = opf_context_new(NULL);
  small = cleared(OPF_INTS(4)), small_sum = cleared(OPF_INTS(4));
  large = cleared(OPF_INTS(large_count)), large_sum = cleared(OPF_INTS(large_count));
  window = cleared(OPF_INTS(1, 1, 2, 2));
  static const int64_t twos[] = {2, 2};
  pool_options = opf_max_pool_defaults();
  pool_options.kernel_shape = pool_options.strides = (opf_ints){twos, 2};

  opf_graph *sums = opf_graph_new(context);
  opf_node *term = opf_variable(sums, "term", &small, false);
  chain_end = chain_start = opf_variable(sums, "start", &small, true);
  for (int link = 0; link < chain_length; link++) {
    chain_end = opf_graph_add(sums, chain_end, term);
  }
  opf_node *large_term = opf_variable(sums, "large", &large, false);
  large_node = opf_graph_add(sums, large_term, large_term);

  training = opf_graph_new(context);
  net = build_cnn(training, batch);
  const int status = opf_graph_status(sums) || opf_graph_status(training) ||
                     opf_tensor_new_like(context, opf_node_tensor(net.image), &image) ||
                     opf_tensor_new_like(context, opf_node_tensor(net.label), &label);
  if (status == OPF_OK) {
    for (int layer = 0; layer < LAYERS; layer++) {
      bytes = fill(opf_variable_edit(net.biases[layer]), fill(opf_variable_edit(net.weights[layer]), bytes));
    }
    fill(&label, fill(&image, bytes));
  }
  adamw = opf_op_named("adamw");
  update_options = opf_adamw_defaults();
  update_options.lr = rate;
  return status;
}

int small_call(void) { return opf_add(context, &small, &small, &small_sum); }

int shaped_call(void) { return opf_add(context, &small, &small, &shaped_sum); }

int call_with_options(void) { return opf_max_pool(context, &window, &pool_options, &pooled, NULL); }

int large_call(void) { return opf_add(context, &large, &large, &large_sum); }

int large_eval(void) { return !opf_eval(large_node, true); }

int chain_eval(void) { return opf_variable_set(chain_start, &small) || !opf_eval(chain_end, false); }

int chain_backward(void) { return opf_backward(chain_end, NULL); }

int train_step(void) {
  return opf_variable_set(net.image, &image) || opf_variable_set(net.label, &label) || opf_backward(net.loss, NULL) ||
         opf_graph_step(training, adamw, &update_options);
}

double loss(void) { return *(const float *)opf_read(net.loss)->data; }
