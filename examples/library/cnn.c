/* Trains the demo's CNN on Fashion-MNIST through the library's graph, and can save that as a spec.
   Usage: cnn [STEPS [SPEC]] */
#include "cnn.h"
#include "../fashion_mnist/dataset.h"

enum { BATCH = 32, STAGES = 10 };

static opf_context *context;

static void must(bool has_worked) {
  if (!has_worked) {
    stop("opforge", opf_message(context));
  }
}

static void *edit(opf_node *variable) {
  const opf_tensor *value = opf_variable_edit(variable);
  must(value != NULL);
  return value->data;
}

static const float *read_floats(opf_node *node) {
  const opf_tensor *value = opf_read(node);
  must(value != NULL);
  return value->data;
}

/* A batch that reaches the end of the samples goes on at their start. */
static void load_batch(const cnn *net, const dataset *data, const int *order, int first) {
  float *pixels = edit(net->image);
  int32_t *labels = edit(net->label);
  for (int slot = 0; slot < BATCH; slot++) {
    const int position = (first + slot) % data->count;
    labels[slot] = read_sample(data, order ? order[position] : position, pixels + (size_t)slot * PIXELS);
  }
}

static void train(opf_graph *graph, const cnn *net, const dataset *data, int steps) {
  const int per_epoch = data->count / BATCH;
  const int per_stage = (steps + STAGES - 1) / STAGES;
  int *order = must_have(calloc((size_t)data->count, sizeof *order));
  const opf_op *adamw = opf_op_named("adamw");
  opf_adamw_options options = opf_adamw_defaults();
  double total_loss = 0;
  for (int step = 0; step < steps; step++) {
    if (step % per_epoch == 0) {
      shuffle(order, data->count, step / per_epoch);
    }
    const int stage = step / per_stage;
    options.lr = 3e-3 * (STAGES - stage) / STAGES;
    load_batch(net, data, order, step % per_epoch * BATCH);
    total_loss += *read_floats(net->loss);
    must(opf_backward(net->loss, NULL) == OPF_OK && opf_graph_step(graph, adamw, &options) == OPF_OK);
    if ((step + 1) % per_stage == 0) {
      printf("Step %d: loss %.3f\n", step + 1, total_loss / per_stage);
      total_loss = 0;
    }
  }
  free(order);
}

static double accuracy(const cnn *net, const dataset *data) {
  int right = 0;
  for (int first = 0; first < data->count; first += BATCH) {
    load_batch(net, data, NULL, first);
    const float *logits = read_floats(net->logits);
    for (int slot = 0; slot < BATCH && first + slot < data->count; slot++) {
      right += best_class(logits, slot) == data->labels[first + slot];
    }
  }
  return 100.0 * right / data->count;
}

int main(int argc, char **argv) {
  const int steps = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 3 * 60000 / BATCH;
  const double start = seconds();
  dataset training = read_dataset(DATASET_FOLDER, "train", 60000);
  dataset test = read_dataset(DATASET_FOLDER, "t10k", 10000);

  context = must_have(opf_context_new(NULL));
  opf_graph *graph = opf_graph_new(context);
  const cnn net = build_cnn(graph, BATCH);
  must(opf_graph_status(graph) == OPF_OK);
  const double reaches[LAYERS] = {0.5, 0.17, 0.035};
  for (int layer = 0; layer < LAYERS; layer++) {
    opf_node *weights = net.weights[layer];
    draw(edit(weights), opf_tensor_bytes(opf_node_tensor(weights)) / sizeof(float), reaches[layer]);
  }

  train(graph, &net, &training, steps);
  const double share = accuracy(&net, &test);
  printf("Test accuracy %.2f%% after %.0f s.\n", share, seconds() - start);
  if (argc > 2) {
    must(opf_node_set_name(net.logits, "logits") == OPF_OK && opf_node_set_name(net.loss, "loss") == OPF_OK);
    must(opf_graph_save(argv[2], "cnn", 2, (opf_node *[]){net.logits, net.loss}) == OPF_OK);
  }

  opf_context_free(context);
  free_dataset(&training);
  free_dataset(&test);
  return 0;
}
