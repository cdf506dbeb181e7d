/* The processor's backends, the caller's own, and the wrappers. */
#include "fixture.h"
#include "workload.h"

static float values[] = {1, -2, 3, -4, 5, -6};

static opf_backend *usual(void) { return opf_backend_in_use(context); }

static opf_backend *use(opf_backend *backend) {
  OK(opf_use(context, backend));
  return backend;
}

START_TEST(each_instruction_set_agrees_with_the_reference) {
  static const char *const names[] = {"c", "avx2", "avx512", "neon"};
  opf_backend *cpu = opf_cpu_backend(context, names[_i], 1);
  if (!cpu) {
    ck_assert_str_ne(names[_i], "c");
    ck_assert_str_ne(names[_i], usual()->name);
    HAS(opf_message(context), names[_i]);
    return;
  }
  const opf_backend *compare = use(opf_compare_backend(cpu, opf_reference_backend(context), keep_line, NULL));
  workload w = {.context = context};
  OK(run_workload(&w, 20, 2));
  ck_assert_str_eq(opf_last_call(context).backend, names[_i]);
  ck_assert_msg(opf_mismatches(compare) == 0, "%s", printed);
}
END_TEST

START_TEST(a_backend_that_cannot_be_made_says_why) {
  ck_assert_ptr_null(opf_cpu_backend(context, "mmx", 1));
  HAS(opf_message(context), "'mmx'");
  ck_assert_ptr_null(opf_cpu_backend(context, NULL, 0));
  HAS(opf_message(context), "threads");
}
END_TEST

START_TEST(the_reference_rounds_only_at_the_end) {
  float terms[] = {1e8F, 1, -1e8F};
  const opf_tensor x = FLOATS(terms, 3);
  const opf_tensor ones = FLOATS(((float[]){1, 1, 1}), 3);
  opf_tensor y = {0};
  use(opf_reference_backend(context));
  OK(opf_matmul(context, &x, &ones, &y));
  ck_assert_int_eq(y.type, OPF_TYPE_F32);
  HOLDS(&y, 1);
}
END_TEST

START_TEST(on_the_processor_a_tensor_is_pinned_already) {
  opf_tensor x = FLOATS(values, 6);
  OK(opf_pin(context, &x));
  OK(opf_prepare(context, &x, false));
  OK(opf_copy_in(context, &x));
  OK(opf_wait(context));
  ck_assert(x.data == values && opf_tensor_location(&x) == OPF_ON_HOST);
  HOLDS(&x, 1, -2, 3, -4, 5, -6);
  OK(opf_prepare(context, &x, true));
  HOLDS(&x, 0, 0, 0, 0, 0, 0);
}
END_TEST

/* It has only relu, and gets that wrong by `error`. */
typedef struct {
  opf_backend backend;
  double error;
  int calls;
} own_backend;

static int run_own(opf_backend *backend, const opf_request *request) {
  own_backend *self = (own_backend *)backend;
  self->calls++;
  if (request->op != opf_op_named("relu")) {
    return OPF_NO_TARGET;
  }
  const opf_tensor *x = request->sources[0];
  opf_tensor *y = request->targets[0];
  const int status = y->data ? OPF_OK : opf_tensor_new_like(backend->context, x, y);
  for (int64_t position = 0; status == OPF_OK && position < count_of(x); position++) {
    set(y, position, fmax(get(x, position), 0) + (position == 2 ? self->error : 0));
  }
  return status;
}

static own_backend new_own(opf_backend *inner, double error) {
  return (own_backend){.backend = {.name = "own", .context = context, .run = run_own, .inner = inner}, .error = error};
}

START_TEST(the_callers_backend_falls_back_op_by_op) {
  const char *fallback = usual()->name;
  own_backend own = new_own(usual(), 100);
  const opf_tensor x = FLOATS(values, 3);
  opf_tensor y = {0};
  use(&own.backend);
  ck_assert_str_eq(usual()->name, "own");
  OK(opf_add(context, &x, &x, &y));
  ck_assert_str_eq(opf_last_call(context).backend, fallback);
  OK(opf_relu(context, &x, NULL, &y));
  ck_assert(strcmp(opf_last_call(context).backend, "own") == 0 && opf_last_call(context).operations == 0);
  HOLDS(&y, 1, 0, 103);
}
END_TEST

START_TEST(wrappers_ask_a_backend_that_refuses_only_once) {
  own_backend own = new_own(NULL, 0);
  const opf_tensor x = FLOATS(values, 3);
  opf_tensor y = {0};
  use(opf_stats_backend(opf_trace_backend(&own.backend, keep_line, NULL)));
  REFUSED(opf_softmax(context, &x, NULL, &y), OPF_NO_TARGET, "softmax(input: f32[3]): own cannot run it");
  ck_assert_int_eq(own.calls, 1);
}
END_TEST

START_TEST(stats_count_by_op_and_pass) {
  const opf_backend *stats = use(opf_stats_backend(usual()));
  const opf_tensor a = drawn(OPF_TYPE_F32, SHAPE(4, 8));
  const opf_tensor b = drawn(OPF_TYPE_F32, SHAPE(8, 16));
  const opf_tensor doubles = drawn(OPF_TYPE_F64, SHAPE(10));
  opf_tensor y = {0};
  opf_tensor grad_a = {0};
  OK(opf_matmul(context, &a, &b, &y));
  OK(opf_matmul(context, &a, &b, &y));
  OK(opf_matmul_backward(context, &a, &b, NULL, &y, &grad_a, NULL));
  OK(opf_add(context, &doubles, &doubles, &y));
  OK(opf_reshape(context, &a, &(opf_reshape_options){.shape = OPF_INTS(32)}, &y));
  ck_assert_int_ne(opf_matmul(context, &b, &b, &y), OPF_OK);
  const opf_tally product = opf_stats(stats, "matmul", false);
  ck_assert(product.calls == 2 && product.seconds > 0);
  ck_assert_int_eq(product.operations, 2L * 2 * 4 * 8 * 16);
  ck_assert_int_eq(product.bytes, 2L * 4 * (32 + 128 + 64));
  ck_assert_int_eq(opf_stats(stats, "matmul", true).operations, 2L * 4 * 8 * 16);
  ck_assert(opf_stats(stats, "add", false).operations == 10 && opf_stats(stats, "add", false).bytes == 240);
  ck_assert(opf_stats(stats, "reshape", false).bytes == 0 && opf_stats(stats, "conv", false).calls == 0);
  const opf_tally total = opf_stats(stats, NULL, false);
  ck_assert(total.calls == 5 && total.operations == 3 * 1024 + 10 && total.seconds > product.seconds);
  opf_memory_reset(context, true);
  ck_assert(opf_stats(stats, NULL, false).calls == 0 && opf_stats(stats, "matmul", false).bytes == 0);
}
END_TEST

START_TEST(the_summary_has_units_and_a_row_for_each_op) {
  opf_backend *stats = use(opf_stats_backend(usual()));
  const opf_tensor a = drawn(OPF_TYPE_F32, SHAPE(256, 256));
  opf_tensor y = {0};
  OK(opf_add(context, &a, &a, &y));
  ck_assert_uint_eq(opf_stats_summary(stats, NULL, 0), opf_stats_summary(stats, printed, sizeof printed));
  HAS(printed, "ALU operations: 65536 bytes accessed: 786432\n");
  OK(opf_matmul(context, &a, &a, &y));
  const size_t length = opf_stats_summary(stats, printed, sizeof printed);
  HAS(printed, "ALU operations: 33.6M bytes accessed: 1.5Mb\n");
  const bool is_add_slower = opf_stats(stats, "add", false).seconds > opf_stats(stats, "matmul", false).seconds;
  ck_assert((strstr(printed, "\nadd ") < strstr(printed, "\nmatmul ")) == is_add_slower);
  HAS(printed, "\nadd ");
  HAS(printed, "100.0%\n");
  char little[4];
  ck_assert_uint_eq(opf_stats_summary(stats, little, sizeof little), length);
  ck_assert_str_eq(little, "ALU");
  opf_stats_clear(stats);
  opf_stats_summary(stats, printed, sizeof printed);
  ck_assert_str_eq(printed, "ALU operations: 0 bytes accessed: 0\n");
}
END_TEST

START_TEST(a_trace_has_a_line_for_each_call) {
  const opf_tensor x = FLOATS(values, 2, 3);
  opf_tensor y = {0};
  use(opf_trace_backend(opf_cpu_backend(context, "c", 1), keep_line, NULL));
  OK(opf_transpose(context, &x, NULL, &y));
  OK(opf_reshape(context, &y, &(opf_reshape_options){.shape = OPF_INTS(6)}, &y));
  ck_assert_int_ne(opf_softmax_backward(context, &x, NULL, NULL, &y, &y), OPF_OK);
  HAS(printed, "transpose(data: f32[2, 3]) -> f32[3, 2] on c\n"
               "reshape(data: f32[3, 2], shape=[6]) -> f32[6] on c\n"
               "softmax_backward(input: f32[2, 3]) failed: the gradient of result 0 should be f32[2, 3]");
}
END_TEST

START_TEST(compare_holds_to_the_bound_and_keeps_the_inner_result) {
  own_backend own = new_own(usual(), 2e-6);
  const opf_backend *compare = use(opf_compare_backend(usual(), &own.backend, keep_line, NULL));
  opf_tensor x = FLOATS(values, 3);
  OK(opf_relu(context, &x, NULL, &x));
  ck_assert(opf_mismatches(compare) == 0 && !*printed);
  own.error = 4e-6;
  OK(opf_relu(context, &x, NULL, &x));
  own.error = NAN;
  OK(opf_relu(context, &x, NULL, &x));
  ck_assert_int_eq(opf_mismatches(compare), 2);
  HAS(printed, "relu(x: f32[3]): element 2 of output 0 is 3, but own gives 3.000004");
  HAS(printed, "but own gives nan");
  HOLDS(&x, 1, 0, 3);
  ck_assert_uint_eq(opf_memory(context).busy_bytes, 0);
}
END_TEST

START_TEST(compare_says_what_it_could_not_compare) {
  own_backend own = new_own(NULL, 0);
  const opf_backend *compare = use(opf_compare_backend(usual(), &own.backend, keep_line, NULL));
  opf_tensor x = FLOATS(values, 3);
  OK(opf_softmax(context, &x, NULL, &x));
  ck_assert_str_eq(printed, "softmax(input: f32[3]): own cannot run it\n");
  ck_assert_int_eq(opf_mismatches(compare), 0);
}
END_TEST

static int fail_with_bad_index(opf_backend *backend, const opf_request *request) {
  (void)backend, (void)request;
  return OPF_BAD_INDEX;
}

START_TEST(compare_counts_a_failure_of_one_side) {
  opf_backend failing = {.name = "failing", .context = context, .run = fail_with_bad_index};
  opf_backend *sides[] = {usual(), &failing};
  const opf_backend *compare = use(opf_compare_backend(sides[_i], sides[1 - _i], keep_line, NULL));
  opf_tensor x = FLOATS(values, 3);
  ck_assert_int_eq(opf_relu(context, &x, NULL, &x), _i ? OPF_BAD_INDEX : OPF_OK);
  HAS(printed, "'index out of range'");
  ck_assert_int_eq(opf_mismatches(compare), 1);
}
END_TEST

START_TEST(compare_allows_for_terms_that_cancel) {
  enum { HALF = 500 };
  float terms[2 * HALF + 1] = {0.001F};
  for (int position = 1; position <= HALF; position++) {
    terms[position] = (float)draw(1, 1 << 20) / 3000;
    terms[2 * HALF + 1 - position] = -terms[position];
  }
  const opf_tensor x = FLOATS(terms, 2 * HALF + 1);
  opf_tensor y = {0};
  const opf_backend *compare = use(opf_compare_backend(usual(), opf_reference_backend(context), keep_line, NULL));
  OK(opf_reduce_sum(context, &x, NULL, &y));
  ck_assert_double_gt(fabs(get(&y, 0) / terms[0] - 1), 2e-5);
  ck_assert_msg(opf_mismatches(compare) == 0, "%s", printed);
}
END_TEST

START_TEST(stacked_wrappers_change_no_result_or_draw) {
  workload plain = {.context = context};
  workload wrapped = {.context = context};
  OK(run_workload(&plain, 8, 2));
  const int64_t draws = opf_random_state(context)->draws;
  opf_random_state(context)->draws = 0;
  opf_backend *inner = opf_stats_backend(usual());
  opf_backend *compare = opf_compare_backend(inner, opf_reference_backend(context), NULL, NULL);
  const opf_backend *outer = use(opf_stats_backend(opf_trace_backend(compare, keep_line, NULL)));
  OK(run_workload(&wrapped, 8, 2));
  ck_assert(has_same_bits(&plain.at[FILTERS], &wrapped.at[FILTERS]));
  ck_assert(opf_random_state(context)->draws == draws && opf_mismatches(compare) == 0);
  ck_assert_int_eq(opf_stats(outer, NULL, false).calls, 19);
  ck_assert_int_eq(opf_stats(outer, NULL, false).operations, opf_stats(inner, NULL, false).operations);
  HAS(printed, "\nconv_backward(");
}
END_TEST

int main(void) {
  TCase *tests = tests_with_context();
  tcase_add_loop_test(tests, each_instruction_set_agrees_with_the_reference, 0, 4);
  tcase_add_test(tests, a_backend_that_cannot_be_made_says_why);
  tcase_add_test(tests, the_reference_rounds_only_at_the_end);
  tcase_add_test(tests, on_the_processor_a_tensor_is_pinned_already);
  tcase_add_test(tests, the_callers_backend_falls_back_op_by_op);
  tcase_add_test(tests, wrappers_ask_a_backend_that_refuses_only_once);
  tcase_add_test(tests, stats_count_by_op_and_pass);
  tcase_add_test(tests, the_summary_has_units_and_a_row_for_each_op);
  tcase_add_test(tests, a_trace_has_a_line_for_each_call);
  tcase_add_test(tests, compare_holds_to_the_bound_and_keeps_the_inner_result);
  tcase_add_test(tests, compare_says_what_it_could_not_compare);
  tcase_add_loop_test(tests, compare_counts_a_failure_of_one_side, 0, 2);
  tcase_add_test(tests, compare_allows_for_terms_that_cancel);
  tcase_add_test(tests, stacked_wrappers_change_no_result_or_draw);
  return run_suite("library: backends", tests);
}
