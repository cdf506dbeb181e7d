/* The network of examples/fashion_mnist/cnn.yaml, as a graph. */
#ifndef LIBRARY_CNN_H
#define LIBRARY_CNN_H

#include "opforge.h"

enum { LAYERS = 3 };

typedef struct {
  opf_node *image, *label, *weights[LAYERS], *biases[LAYERS], *logits, *loss;
} cnn;

static inline opf_node *zeros(opf_graph *graph, const char *name, opf_element type, opf_ints shape, bool needs_grad) {
  const opf_tensor like = opf_tensor_wrap(NULL, type, shape.count, shape.at);
  return opf_variable(graph, name, &like, needs_grad);
}

/* All its variables are zero. opf_graph_status says whether it could be built. */
static inline cnn build_cnn(opf_graph *graph, int64_t batch) {
  cnn net;
  net.image = zeros(graph, "image", OPF_TYPE_F32, OPF_INTS(batch, 1, 28, 28), false);
  net.label = zeros(graph, "label", OPF_TYPE_I32, OPF_INTS(batch), false);
  net.weights[0] = zeros(graph, "w1", OPF_TYPE_F32, OPF_INTS(16, 1, 3, 3), true);
  net.biases[0] = zeros(graph, "b1", OPF_TYPE_F32, OPF_INTS(16), true);
  net.weights[1] = zeros(graph, "w2", OPF_TYPE_F32, OPF_INTS(32, 16, 3, 3), true);
  net.biases[1] = zeros(graph, "b2", OPF_TYPE_F32, OPF_INTS(32), true);
  net.weights[2] = zeros(graph, "w3", OPF_TYPE_F32, OPF_INTS(1568, 10), true);
  net.biases[2] = zeros(graph, "b3", OPF_TYPE_F32, OPF_INTS(10), true);

  opf_conv_options padded = opf_conv_defaults();
  padded.pads = OPF_INTS(1, 1, 1, 1);
  padded.activation = "relu";
  opf_max_pool_options halving = opf_max_pool_defaults();
  halving.kernel_shape = halving.strides = OPF_INTS(2, 2);
  opf_node *features = net.image;
  for (int layer = 0; layer < 2; layer++) {
    features = opf_graph_conv(graph, features, net.weights[layer], net.biases[layer], &padded);
    features = opf_graph_max_pool(graph, features, &halving);
  }
  net.logits = opf_graph_dense(graph, opf_graph_flatten(graph, features, NULL), net.weights[2], net.biases[2], NULL);
  net.loss = opf_graph_softmax_cross_entropy(graph, net.logits, net.label, NULL, NULL);
  return net;
}

#endif
