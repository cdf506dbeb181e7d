/* What a graph does with the stack, the allocator and a device. */
#include "graph_fixture.h"

#include <pthread.h>
#include <unistd.h>

static void start_again(bool is_uncached) {
  opf_allocator allocator = counted;
  allocator.is_uncached = is_uncached;
  close_context();
  context = opf_context_new(&allocator);
  open_graph();
}

enum { DEPTH = 100000 };

static void *use_a_deep_graph(void *path) {
  static char text[8 * DEPTH];
  opf_node *x = scalar("x", 2);
  opf_node *y = x;
  for (int level = 0; level < DEPTH; level++) {
    y = opf_graph_add(graph, y, x);
  }
  OK(opf_backward(y, NULL));
  ck_assert(*values_of(y) == 2 * (DEPTH + 1) && *on_host(opf_gradient(x)) == DEPTH + 1);
  set_element(x, 0, 1);
  ck_assert(*values_of(y) == DEPTH + 1);
  ck_assert_uint_eq(opf_to_string(y, text, sizeof text), 6 * DEPTH + 1);
  OK(opf_graph_save(path, "deep", 1, &y));
  opf_graph_free(graph);
  ck_assert_uint_eq(opf_memory(context).busy_bytes, 0);
  return NULL;
}

START_TEST(a_deep_graph_needs_no_deep_stack) {
  char path[] = "/tmp/opforge-graph-XXXXXX";
  close(mkstemp(path));
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 512 << 10);
  pthread_t thread = 0;
  ck_assert_int_eq(pthread_create(&thread, &small, use_a_deep_graph, path), 0);
  pthread_join(thread, NULL);
  unlink(path);
}
END_TEST

static void train(const network *made, int steps) {
  for (int step = 0; step < steps; step++) {
    OK(opf_backward(made->loss, NULL));
    OK(opf_graph_step(graph, opf_op_named("adam"), NULL));
  }
}

START_TEST(a_steady_loop_allocates_nothing) {
  start_again(_i);
  const network made = build_network();
  const double start = *values_of(made.loss);
  train(&made, 2);
  const long taken = ledger.calls;
  for (int step = 0; step < 10; step++) {
    opf_memory_reset(context, true);
    train(&made, 1);
  }
  ck_assert_int_eq(ledger.calls, taken);
  const double end = *values_of(made.loss);
  opf_memory_reset(context, false);
  ck_assert(end < start && *values_of(made.loss) == end && *(double *)opf_eval(made.loss, true)->data == end);
}
END_TEST

/* One allocation fails, so the second try has to work. */
#define RETRY(call)                                                                                                    \
  for (int status = (call); status != OPF_OK; status = OPF_OK) {                                                       \
    ck_assert_int_eq(status, OPF_NO_MEMORY);                                                                           \
    OK(call);                                                                                                          \
  }

static int try_to_build(network *made) {
  *made = build_network();
  made->loss = opf_graph_add(graph, made->loss, total(half_dropped(made->params[0])));
  return opf_graph_status(graph);
}

static double train_despite_a_failure(long failing, const char *path) {
  ledger.failing_call = 0;
  start_again(true);
  ledger.failing_call = ledger.calls + failing;
  network made;
  RETRY(try_to_build(&made))
  RETRY(opf_node_set_name(made.loss, "loss"))
  for (int step = 0; step < 2; step++) {
    RETRY(opf_backward(made.loss, NULL))
    RETRY(opf_graph_step(graph, opf_op_named("adam"), NULL))
  }
  RETRY(opf_graph_save(path, NULL, 1, &made.loss))
  RETRY(opf_read(made.loss) ? OPF_OK : OPF_NO_MEMORY)
  return *values_of(made.loss);
}

START_TEST(any_allocation_may_fail) {
  char path[] = "/tmp/opforge-graph-XXXXXX";
  close(mkstemp(path));
  const double wanted = train_despite_a_failure(0, path);
  const long count = ledger.calls - ledger.failing_call;
  ck_assert_int_gt(count, 100);
  for (long failing = 1; failing <= count; failing++) {
    ck_assert_msg(train_despite_a_failure(failing, path) == wanted, "after allocation %ld", failing);
  }
  unlink(path);
}
END_TEST

/* The device takes over after `processor_steps`, and the processor does the last step. */
static double train_a_layer(opf_backend *device, int processor_steps) {
  opf_backend *processor = opf_backend_in_use(context);
  graph = opf_graph_new(context);
  srand48(3);
  OK(opf_use(context, processor_steps == 0 ? device : processor));
  opf_cast_options narrow = opf_cast_defaults();
  narrow.to = "f32";
  opf_node *x = variable("x", SHAPE(3, 2, 2));
  opf_node *w = opf_variable(graph, "w", &(opf_tensor){.rank = 2, .shape = {4, 4}}, true);
  opf_node *rows = opf_graph_flatten(graph, opf_graph_cast(graph, x, &narrow), NULL);
  opf_node *error = opf_graph_sub(graph, opf_graph_matmul(graph, rows, w), rows);
  opf_node *squares = opf_graph_mul(graph, error, error);
  opf_node *loss = total(squares);
  opf_sgd_options options = opf_sgd_defaults();
  options.lr = 0.05;
  options.momentum = 0.5;
  for (int step = 0; step < 6; step++) {
    const bool is_on_device = step >= processor_steps && step < 5;
    OK(opf_use(context, is_on_device ? device : processor));
    set_element(x, step, 1);
    ((float *)opf_variable_edit(w)->data)[step] = 0.25F;
    OK(opf_backward(loss, NULL));
    if (is_on_device) {
      ck_assert(opf_node_location(w) == OPF_ON_BOTH);
      ck_assert(opf_node_location(squares) == (processor_steps == 0 ? OPF_ON_DEVICE : OPF_ON_BOTH));
    }
    OK(opf_graph_step(graph, opf_op_named("sgd"), &options));
  }
  return get(opf_read(loss), 0);
}

START_TEST(a_device_may_take_over_and_hand_back) {
  opf_backend *device = opf_opencl_backend(context, opf_backend_in_use(context), NULL);
  const double wanted = train_a_layer(device, 6);
  ck_assert_double_eq_tol(train_a_layer(device, 0), wanted, 1e-5 * wanted);
  ck_assert_double_eq_tol(train_a_layer(device, 2), wanted, 1e-5 * wanted);
}
END_TEST

int main(void) {
  TCase *tests = tests_with_graph();
  tcase_add_test(tests, a_deep_graph_needs_no_deep_stack);
  tcase_add_loop_test(tests, a_steady_loop_allocates_nothing, 0, 2);
  tcase_add_test(tests, any_allocation_may_fail);
  tcase_add_test(tests, a_device_may_take_over_and_hand_back);
  return run_suite("graph memory", tests);
}
