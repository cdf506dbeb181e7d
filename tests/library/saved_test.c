/* What a forward call saves for its backward pass. */
#include "failures.h"

enum { MOST_INPUTS = 5 };

typedef struct {
  const char *op;
  const void *options;
  opf_tensor inputs[MOST_INPUTS];
} example;

typedef struct {
  const example *of;
  int count;
  opf_tensor inputs[MOST_INPUTS], result, seed, gradients[MOST_INPUTS], saved;
} passes;

#define OF(count, ...)                                                                                                 \
  {                                                                                                                    \
    .type = OPF_TYPE_F32, .rank = count, .shape = { __VA_ARGS__ }                                                      \
  }

/* Kernels for the whole op, and then plans of many steps. */
static const example examples[] = {
    {"layer_norm", NULL, {OF(2, 37, 53), OF(1, 53), OF(1, 53)}},
    {"instance_norm", NULL, {OF(4, 3, 5, 9, 11), OF(1, 5), OF(1, 5)}},
    {"lstm", NULL, {OF(3, 5, 3, 7), OF(3, 1, 36, 7), OF(3, 1, 36, 9), OF(2, 1, 72)}},
    {"gru", NULL, {OF(3, 5, 3, 7), OF(3, 1, 27, 7), OF(3, 1, 27, 9)}},
    {"attention", NULL, {OF(4, 2, 3, 19, 8), OF(4, 2, 3, 21, 8), OF(4, 2, 3, 21, 8)}},
};

static int make(opf_tensor like, opf_tensor *made) {
  const int status = opf_tensor_new_like(context, &like, made);
  for (int64_t position = 0; status == OPF_OK && position < count_of(made); position++) {
    set(made, position, draw(-64, 64) / 128.0);
  }
  return status;
}

static int forward(passes *p, const example *of) {
  const opf_tensor *sources[MOST_INPUTS];
  int status = OPF_OK;
  for (p->of = of, p->count = 0; p->count < MOST_INPUTS && of->inputs[p->count].rank && !status; p->count++) {
    status = make(of->inputs[p->count], &p->inputs[p->count]);
    sources[p->count] = &p->inputs[p->count];
  }
  const opf_request request = {opf_op_named(of->op),       of->options, false, p->count, 1, sources,
                               &(opf_tensor *){&p->result}};
  status = status ? status : opf_apply(opf_saving(context, &p->saved), &request);
  return status ? status : make(p->result, &p->seed);
}

/* `wanted` has a bit for each input. */
static int backward(passes *p, opf_tensor *saved, unsigned wanted) {
  const opf_tensor *sources[MOST_INPUTS + 2];
  opf_tensor *targets[MOST_INPUTS];
  for (int input = 0; input < p->count; input++) {
    sources[input] = &p->inputs[input];
    targets[input] = wanted >> input & 1 ? &p->gradients[input] : NULL;
  }
  sources[p->count] = &p->result;
  sources[p->count + 1] = &p->seed;
  const opf_request request = {opf_op_named(p->of->op), p->of->options, true, p->count + 2, p->count, sources, targets};
  return opf_apply(opf_saving(context, saved), &request);
}

static void compare_with_reference(int threads) {
  opf_backend *cpu = opf_cpu_backend(context, NULL, threads);
  OK(opf_use(context, opf_compare_backend(cpu, opf_reference_backend(context), keep_line, NULL)));
}

START_TEST(it_serves_any_gradients_again_and_again) {
  passes p = {0};
  compare_with_reference(1 + _i % 2);
  OK(forward(&p, &examples[_i / 2]));
  for (unsigned wanted = (1U << p.count) - 1; wanted > 0; wanted--) {
    OK(backward(&p, &p.saved, wanted));
  }
  ck_assert_str_eq(printed, "");
}
END_TEST

START_TEST(it_spares_the_backward_pass_work) {
  passes p = {0};
  OK(forward(&p, &examples[_i]));
  OK(backward(&p, NULL, ~0U));
  const int64_t without = opf_last_call(context).operations;
  OK(backward(&p, &p.saved, ~0U));
  ck_assert_int_lt(opf_last_call(context).operations, without);
}
END_TEST

START_TEST(that_of_another_call_is_not_used) {
  opf_layer_norm_options options = opf_layer_norm_defaults();
  options.epsilon = 0.5;
  example others[] = {examples[0], examples[0], examples[1]};
  others[0].options = &options;
  others[1].inputs[0].shape[0]++;
  passes p = {0};
  passes other = {0};
  compare_with_reference(1);
  OK(forward(&p, &examples[0]));
  OK(forward(&other, &others[_i]));
  OK(backward(&p, &other.saved, ~0U));
  ck_assert_str_eq(printed, "");
}
END_TEST

START_TEST(a_call_that_saves_nothing_leaves_nothing_old) {
  passes p = {0};
  opf_backend *cpu = opf_backend_in_use(context);
  OK(forward(&p, &examples[0]));
  OK(opf_use(context, opf_reference_backend(context)));
  OK(forward(&p, &examples[0]));
  OK(opf_use(context, opf_compare_backend(cpu, opf_reference_backend(context), keep_line, NULL)));
  OK(backward(&p, &p.saved, ~0U));
  ck_assert_str_eq(printed, "");
}
END_TEST

START_TEST(it_counts_for_one_call) {
  opf_tensor x = drawn(OPF_TYPE_F32, SHAPE(4, 64));
  opf_tensor scale = drawn(OPF_TYPE_F32, SHAPE(64));
  opf_tensor y = {0};
  opf_tensor saved = {0};
  ck_assert_int_ne(opf_layer_norm(opf_saving(context, &saved), &x, NULL, NULL, NULL, &y, NULL, NULL), OPF_OK);
  OK(opf_layer_norm(context, &x, &scale, &scale, NULL, &y, NULL, NULL));
  ck_assert_ptr_null(saved.data);
}
END_TEST

START_TEST(it_takes_no_tensor_that_has_another_use) {
  opf_tensor x = drawn(OPF_TYPE_F32, SHAPE(4, 64));
  opf_tensor wrapped = FLOATS(x.data, 4, 64);
  opf_tensor y = {0};
  REFUSED(opf_exp(opf_saving(context, &wrapped), &x, &y), OPF_NULL_POINTER, "opf_saving");
  REFUSED(opf_exp(opf_saving(context, &x), &x, &y), OPF_NULL_POINTER, "opf_saving");
  REFUSED(opf_exp(opf_saving(context, &y), &x, &y), OPF_BAD_SIZE, "opf_saving");
}
END_TEST

static int both_passes(void) {
  passes p = {0};
  const int status = forward(&p, &examples[0]);
  return status ? status : backward(&p, &p.saved, ~0U);
}

START_TEST(any_allocation_may_fail) { fail_each_allocation(both_passes, true); }
END_TEST

int main(void) {
  const int count = sizeof examples / sizeof *examples;
  TCase *tests = tests_with_context();
  tcase_add_loop_test(tests, it_serves_any_gradients_again_and_again, 0, 2 * count);
  tcase_add_loop_test(tests, it_spares_the_backward_pass_work, 0, count);
  tcase_add_loop_test(tests, that_of_another_call_is_not_used, 0, 3);
  tcase_add_test(tests, a_call_that_saves_nothing_leaves_nothing_old);
  tcase_add_test(tests, it_counts_for_one_call);
  tcase_add_test(tests, it_takes_no_tensor_that_has_another_use);
  tcase_add_test(tests, any_allocation_may_fail);
  return run_suite("library: saved", tests);
}
