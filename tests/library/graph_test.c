#include "graph_fixture.h"

START_TEST(shapes_names_and_edges_are_known_before_evaluation) {
  opf_node *x = variable("x", SHAPE(2, 3));
  opf_node *w = variable(NULL, SHAPE(3, 5));
  opf_node *y = opf_graph_dense(graph, x, w, NULL, NULL);
  opf_node *square = opf_graph_mul(graph, x, x);
  const opf_tensor *like = opf_node_tensor(y);
  ck_assert(like->rank == 2 && like->shape[0] == 2 && like->shape[1] == 5 && like->type == OPF_TYPE_F64 && !like->data);
  ck_assert(opf_node_op(y) == opf_op_named("dense") && !opf_node_op(x));
  ck_assert(opf_node_input_count(y) == 3 && opf_node_input(y, 1) == w && !opf_node_input(y, 2) &&
            !opf_node_input(y, 3));
  ck_assert(opf_node_consumer(x, 0) == y && opf_node_consumer(x, 1) == square && !opf_node_consumer(x, 2));
  ck_assert(opf_node_is_computed(x) && !opf_node_is_computed(y) && forward_calls == 0);
  ck_assert(opf_node_location(y) == OPF_ON_HOST);
  ck_assert_str_eq(opf_node_name(x), "x");
  ck_assert_str_eq(opf_node_name(w), "variable");
  ck_assert_str_eq(opf_node_name(y), "dense");
  OK(opf_node_set_name(y, "layer"));
  OK(opf_node_set_name(y, opf_node_name(y) + 1));
  ck_assert_str_eq(opf_node_name(y), "ayer");
}
END_TEST

START_TEST(only_what_is_out_of_date_runs) {
  opf_node *a = scalar("a", 2);
  opf_node *b = scalar("b", 3);
  opf_node *square = opf_graph_mul(graph, a, a);
  opf_node *y = opf_graph_add(graph, opf_graph_mul(graph, square, square), b);
  opf_node *aside = opf_graph_neg(graph, square);
  ck_assert(*values_of(y) == 19 && forward_calls == 3);
  ck_assert(*values_of(y) == 19 && *values_of(aside) == -4 && forward_calls == 4);
  set_element(b, 0, 4);
  ck_assert(!opf_node_tensor(y)->data && opf_node_is_computed(aside));
  ck_assert(*values_of(y) == 20 && forward_calls == 5);
  OK(opf_variable_set(a, &(opf_tensor){.data = &(double){3}, .type = OPF_TYPE_F64}));
  ck_assert(*values_of(y) == 85 && *values_of(aside) == -9 && forward_calls == 9);
  ck_assert(opf_eval(y, true) && forward_calls == 12 && opf_node_is_computed(aside));
  opf_node_reset(square);
  ck_assert(!opf_node_is_computed(square) && !opf_node_is_computed(y) && opf_node_is_computed(a));
  ck_assert(*values_of(y) == 85 && forward_calls == 15);
}
END_TEST

START_TEST(a_reshape_shares_memory_and_follows_its_input) {
  opf_node *x = variable("x", SHAPE(2, 2, 2));
  opf_node *negated = opf_graph_neg(graph, x);
  opf_node *flat = opf_graph_flatten(graph, negated, NULL);
  for (int turn = 0; turn < 3; turn++) {
    set_element(x, 7, turn);
    ck_assert(values_of(flat)[7] == -turn && values_of(flat) == values_of(negated));
  }
}
END_TEST

START_TEST(gradients_match_finite_differences) {
  const network made = build_network();
  for (int which = 0; which < PARAMS; which++) {
    opf_node *param = made.params[which];
    const int count = (int)count_of(opf_node_tensor(param));
    double slopes[256];
    OK(opf_backward(made.loss, NULL));
    memcpy(slopes, on_host(opf_gradient(param)), (size_t)count * sizeof *slopes);
    for (int position = 0; position < count; position++) {
      const double middle = values_of(param)[position];
      set_element(param, position, middle + 1e-6);
      const double above = *values_of(made.loss);
      set_element(param, position, middle - 1e-6);
      ck_assert_double_eq_tol(slopes[position], (above - *values_of(made.loss)) / 2e-6, 1e-7);
      set_element(param, position, middle);
    }
  }
}
END_TEST

START_TEST(a_gradient_is_the_sum_over_its_consumers) {
  opf_node *x = scalar("x", 3);
  opf_node *other = scalar("other", 5);
  opf_node *square = opf_graph_mul(graph, x, x);
  opf_node *product = opf_graph_mul(graph, other, x);
  opf_node *unused = opf_graph_neg(graph, x);
  opf_node *y = opf_graph_sub(graph, square, product);
  for (int turn = 0; turn < 2; turn++) {
    OK(opf_backward(y, &(opf_tensor){.data = &(double){10}, .type = OPF_TYPE_F64}));
    ck_assert(*on_host(opf_gradient(x)) == 10 && *on_host(opf_gradient(product)) == -10);
    ck_assert(*on_host(opf_input_gradient(square, 0)) == 30 && *on_host(opf_input_gradient(product, 1)) == -50);
  }
  ck_assert(opf_gradient(other) == opf_input_gradient(product, 0));
  ck_assert(!opf_gradient(unused) && !opf_input_gradient(unused, 0) && !opf_input_gradient(y, 2));
  ck_assert_int_eq(backward_calls, 6);
  OK(opf_backward(square, NULL));
  ck_assert(*on_host(opf_gradient(x)) == 6 && !opf_gradient(other) && !opf_input_gradient(product, 0));
}
END_TEST

START_TEST(a_seed_may_be_the_gradient_that_it_replaces) {
  opf_node *x = scalar("x", 3);
  opf_node *y = opf_graph_mul(graph, x, scalar("w", 5));
  OK(opf_backward(y, NULL));
  OK(opf_backward(y, opf_gradient(x)));
  ck_assert(*(const double *)opf_gradient(x)->data == 25 && !opf_gradient(y));
}
END_TEST

START_TEST(a_change_ends_the_gradients_that_depend_on_it) {
  opf_node *x = scalar("x", 3);
  opf_node *unrelated = scalar("unrelated", 1);
  opf_node *y = opf_graph_mul(graph, x, x);
  ck_assert(!opf_gradient(x));
  OK(opf_backward(y, NULL));
  set_element(unrelated, 0, 2);
  ck_assert(*on_host(opf_gradient(x)) == 6);
  set_element(x, 0, 4);
  ck_assert(opf_eval(y, false) && !opf_gradient(x) && !opf_input_gradient(y, 0));
  SAYS("since the last change");
  ck_assert(opf_graph_step(graph, opf_op_named("sgd"), NULL) != OPF_OK && *values_of(x) == 4);
  OK(opf_backward(y, NULL));
  ck_assert(*on_host(opf_gradient(x)) == 8);
}
END_TEST

START_TEST(needs_grad_stops_and_starts_gradients) {
  opf_node *x = scalar("x", 3);
  opf_node *square = opf_graph_mul(graph, x, x);
  opf_node *cube = opf_graph_mul(graph, square, x);
  OK(opf_backward(cube, NULL));
  opf_node_set_needs_grad(square, false);
  ck_assert(!opf_gradient(x));
  OK(opf_backward(cube, NULL));
  ck_assert(*on_host(opf_gradient(x)) == 9 && !opf_gradient(square));
  opf_node_set_needs_grad(x, false);
  ck_assert(!opf_node_needs_grad(cube) && opf_backward(cube, NULL) == OPF_BAD_TYPE);
  opf_node_set_needs_grad(square, true);
  OK(opf_backward(cube, NULL));
  ck_assert(*on_host(opf_gradient(square)) == 3 && !opf_gradient(x));
  ck_assert(!opf_node_needs_grad(opf_graph_argmax(graph, variable("row", SHAPE(3)), NULL)));
  OK(opf_graph_status(graph));
}
END_TEST

START_TEST(dropout_keeps_one_mask_for_its_value_and_gradient) {
  opf_node *x = variable("x", SHAPE(200));
  opf_node *dropped = half_dropped(x);
  opf_node *loss = total(dropped);
  bool earlier[200] = {false};
  for (int turn = 0; turn < 3; turn++) {
    ck_assert(turn == 1 ? opf_eval(dropped, true) && !opf_node_is_computed(loss) : opf_eval(dropped, false) != NULL);
    ck_assert_int_eq(opf_random_state(context)->draws, turn + 1);
    OK(opf_backward(loss, NULL));
    const bool *mask = opf_read(opf_node_result(dropped, 1))->data;
    for (int position = 0; position < 200; position++) {
      ck_assert(values_of(dropped)[position] == (mask[position] ? 2 * values_of(x)[position] : 0));
      ck_assert(on_host(opf_gradient(x))[position] == (mask[position] ? 2 : 0));
    }
    ck_assert(memcmp(mask, earlier, sizeof earlier) != 0);
    memcpy(earlier, mask, sizeof earlier);
    OK(turn == 1 ? opf_graph_step(graph, opf_op_named("sgd"), NULL) : OPF_OK);
  }
}
END_TEST

START_TEST(a_step_draws_noise_afresh) {
  opf_random_normal_options one = opf_random_normal_defaults();
  one.shape = OPF_INTS(1);
  one.dtype = "f64";
  opf_node *noise = opf_graph_random_normal(graph, &one);
  opf_node *loss = opf_graph_mul(graph, noise, scalar("x", 1));
  const double first = *values_of(noise);
  OK(opf_backward(loss, NULL));
  ck_assert(*values_of(noise) == first);
  OK(opf_graph_step(graph, opf_op_named("sgd"), NULL));
  ck_assert(*values_of(noise) != first);
}
END_TEST

START_TEST(a_result_can_be_asked_for_later) {
  opf_split_options halves = opf_split_defaults();
  halves.num_outputs = 2;
  opf_node *x = variable("x", SHAPE(4));
  opf_node *first = opf_graph_split(graph, x, &halves);
  ck_assert(values_of(first)[1] == values_of(x)[1]);
  ck_assert(values_of(opf_node_result(first, 1))[1] == values_of(x)[3]);
  ck_assert(!opf_node_result(first, 2) && opf_graph_status(graph) == OPF_BAD_INDEX);
}
END_TEST

START_TEST(steps_keep_the_state_of_the_optimizer) {
  opf_node *x = scalar("x", 1);
  opf_node *loss = opf_graph_mul(graph, x, x);
  opf_sgd_options options = opf_sgd_defaults();
  options.lr = 0.125;
  options.momentum = 0.5;
  const double wanted[] = {0.75, 0.4375, 0.171875};
  for (int step = 0; step < 3; step++) {
    OK(opf_backward(loss, NULL));
    OK(opf_graph_step(graph, opf_op_named("sgd"), &options));
    ck_assert(*values_of(x) == wanted[step] && *values_of(loss) == wanted[step] * wanted[step]);
  }
  OK(opf_backward(loss, NULL));
  options.momentum = -1;
  ck_assert(opf_graph_step(graph, opf_op_named("sgd"), &options) != OPF_OK && opf_gradient(x));
  ck_assert(opf_graph_step(graph, opf_op_named("relu"), NULL) == OPF_BAD_TYPE);
  /* Adam's first step is as long as its rate. */
  OK(opf_graph_step(graph, opf_op_named("adam"), NULL));
  ck_assert_double_eq_tol(*values_of(x), wanted[2] - 1e-3, 1e-9);
}
END_TEST

START_TEST(options_and_values_are_copied) {
  char equation[] = "ij->ji";
  int64_t shape[] = {3, 2};
  double values[] = {1, 2, 3, 4, 5, 6};
  opf_node *x = opf_variable(graph, "x", &(opf_tensor){values, OPF_TYPE_F64, 1, {6}, NULL, 0, false}, false);
  opf_node *rows = opf_graph_reshape(graph, x, &(opf_reshape_options){{shape, 2}, false});
  opf_node *y = opf_graph_einsum(graph, 1, &rows, &(opf_einsum_options){equation});
  equation[4] = '?';
  shape[0] = 7;
  values[2] = 0;
  ck_assert(values_of(y)[1] == 3);
}
END_TEST

START_TEST(a_refused_node_stops_the_building_until_it_is_heard) {
  opf_node *x = variable("x", SHAPE(2, 3));
  opf_node *bias = opf_graph_add(graph, x, variable("longer", SHAPE(4)));
  ck_assert(!bias && !opf_graph_dense(graph, x, variable("w", SHAPE(3, 3)), bias, NULL));
  SAYS("f64[2, 3]");
  ck_assert(opf_graph_status(graph) == OPF_BAD_SIZE && !opf_node_consumer(x, 0));
  ck_assert(!opf_eval(bias, false) && opf_backward(bias, NULL) == OPF_NULL_POINTER);
  ck_assert(!opf_graph_neg(graph, NULL) && opf_graph_status(graph) == OPF_NULL_POINTER);
  ck_assert(!opf_graph_apply(graph, opf_op_named("sgd"), 1, &x, NULL) && opf_graph_status(graph) == OPF_BAD_TYPE);
  ck_assert(!opf_graph_reshape(graph, x, &(opf_reshape_options){{(int64_t[]){6}, -1}, false}));
  ck_assert(opf_graph_status(graph) == OPF_BAD_SIZE);
  ck_assert(!opf_variable(graph, "n", &(opf_tensor){.type = OPF_TYPE_I32}, true) &&
            opf_graph_status(graph) == OPF_BAD_TYPE);
  ck_assert(!opf_variable(graph, "n", &(opf_tensor){.rank = 9}, true) && opf_graph_status(graph) == OPF_BAD_SIZE);
  opf_graph *another = opf_graph_new(context);
  ck_assert(!opf_graph_neg(another, x) && opf_graph_status(another) == OPF_NULL_POINTER);
  SAYS("another graph");
  opf_node *y = opf_graph_neg(graph, x);
  const opf_tensor one = {.data = &(double){1}, .type = OPF_TYPE_F64};
  ck_assert(opf_variable_set(x, &one) == OPF_BAD_SIZE && opf_backward(y, &one) == OPF_BAD_SIZE);
  SAYS("'neg' is f64[2, 3], but the tensor is f64[]");
  ck_assert(opf_variable_set(y, opf_node_tensor(x)) == OPF_BAD_TYPE && !opf_variable_edit(y));
  ck_assert(values_of(y)[5] == -values_of(x)[5]);
}
END_TEST

START_TEST(a_failed_run_leaves_the_node_out_of_date) {
  opf_node *x = variable("x", SHAPE(3));
  opf_node *index = opf_variable(graph, "index", &(opf_tensor){.type = OPF_TYPE_I64}, false);
  opf_node *y = opf_graph_neg(graph, opf_graph_gather(graph, x, index, NULL));
  ck_assert(*values_of(y) == -values_of(x)[0]);
  *(int64_t *)opf_variable_edit(index)->data = 3;
  ck_assert(!opf_eval(y, false) && !opf_node_is_computed(y) && opf_backward(y, NULL) == OPF_BAD_INDEX);
  *(int64_t *)opf_variable_edit(index)->data = 2;
  ck_assert(*values_of(y) == -values_of(x)[2]);
}
END_TEST

START_TEST(a_node_is_shown_as_a_formula) {
  opf_split_options halves = opf_split_defaults();
  halves.num_outputs = 2;
  opf_node *a = variable("a", SHAPE(2, 2));
  opf_node *row = opf_node_result(opf_graph_split(graph, opf_graph_matmul(graph, a, a), &halves), 1);
  opf_node *y = opf_graph_clip(graph, opf_graph_add(graph, row, a), NULL, scalar("top", 1));
  const char *wanted = "clip((split((a @ a), num_outputs=2)[1] + a), none, top)";
  char text[100];
  ck_assert_uint_eq(opf_to_string(y, text, sizeof text), strlen(wanted));
  ck_assert_str_eq(text, wanted);
  for (int doubling = 0; doubling < 100; doubling++) {
    y = opf_graph_add(graph, y, y);
  }
  ck_assert_uint_eq(opf_to_string(y, text, 4), 4);
  ck_assert_str_eq(text, "(((");
  ck_assert_uint_eq(opf_to_string(y, NULL, 0), 0);
}
END_TEST

int main(void) {
  TCase *tests = tests_with_graph();
  tcase_add_test(tests, shapes_names_and_edges_are_known_before_evaluation);
  tcase_add_test(tests, only_what_is_out_of_date_runs);
  tcase_add_test(tests, a_reshape_shares_memory_and_follows_its_input);
  tcase_add_test(tests, gradients_match_finite_differences);
  tcase_add_test(tests, a_gradient_is_the_sum_over_its_consumers);
  tcase_add_test(tests, a_seed_may_be_the_gradient_that_it_replaces);
  tcase_add_test(tests, a_change_ends_the_gradients_that_depend_on_it);
  tcase_add_test(tests, needs_grad_stops_and_starts_gradients);
  tcase_add_test(tests, dropout_keeps_one_mask_for_its_value_and_gradient);
  tcase_add_test(tests, a_step_draws_noise_afresh);
  tcase_add_test(tests, a_result_can_be_asked_for_later);
  tcase_add_test(tests, steps_keep_the_state_of_the_optimizer);
  tcase_add_test(tests, options_and_values_are_copied);
  tcase_add_test(tests, a_refused_node_stops_the_building_until_it_is_heard);
  tcase_add_test(tests, a_failed_run_leaves_the_node_out_of_date);
  tcase_add_test(tests, a_node_is_shown_as_a_formula);
  return run_suite("graph", tests);
}
