/* A refusal is a status and a message, and changes nothing. */
#include "fixture.h"

static float values[] = {1, 2, 3, 4, 5, 6};
static float result[] = {7, 7, 7, 7, 7, 7};

START_TEST(a_message_names_the_op_and_the_shapes) {
  const opf_tensor wide = FLOATS(values, 2, 3);
  const opf_tensor tall = FLOATS(values, 3, 2);
  opf_tensor y = FLOATS(result, 2, 3);
  REFUSED(opf_add(context, &wide, &tall, &y), OPF_BAD_SIZE, "add(");
  HAS(opf_message(context), "f32[2, 3], ");
  HAS(opf_message(context), "f32[3, 2]): the shapes cannot be broadcast");
  REFUSED(opf_transpose(context, &wide, NULL, &y), OPF_BAD_SIZE,
          "transpose(data: f32[2, 3]): output 0 should be f32[3, 2], but is f32[2, 3]");
  REFUSED(opf_reduce_sum(context, &wide, &(opf_reduce_sum_options){.axes = OPF_INTS(2), .keepdims = true}, &y),
          OPF_BAD_SIZE, "reduce_sum(data: f32[2, 3], axes=[2])");
  REFUSED(opf_matmul_backward(context, &wide, &tall, NULL, &wide, &y, NULL), OPF_BAD_SIZE,
          "matmul_backward(a: f32[2, 3], b: f32[3, 2]): the gradient of result 0 should be f32[2, 2]");
  HOLDS(&y, 7, 7, 7, 7, 7, 7);
}
END_TEST

START_TEST(types_and_options_are_checked) {
  const opf_tensor x = FLOATS(values, 2, 3);
  const opf_tensor flags = opf_tensor_wrap((bool[]){true, false}, OPF_TYPE_BOOL, SHAPE(2));
  opf_tensor y = {0};
  REFUSED(opf_softmax(context, &flags, NULL, &y), OPF_BAD_TYPE, "bool[2]");
  REFUSED(opf_gather(context, &x, &x, NULL, &y), OPF_BAD_TYPE, "indices");
  REFUSED(opf_cast(context, &x, &(opf_cast_options){.to = "f128"}, &y), OPF_BAD_SIZE, "one of \"f32\"");
  REFUSED(opf_reshape(context, &x, NULL, &y), OPF_BAD_SIZE, "'shape' is missing");
  ck_assert(!y.data && !y.storage);
}
END_TEST

START_TEST(a_bad_value_leaves_the_earlier_result) {
  int32_t places[] = {1, 0};
  const opf_tensor x = FLOATS(values, 2, 3);
  const opf_tensor indices = opf_tensor_wrap(places, OPF_TYPE_I32, SHAPE(2));
  opf_tensor y = {0};
  REFUSED(opf_div(context, &indices, &indices, &y), OPF_DIVISION_BY_ZERO, "division by zero");
  ck_assert_uint_eq(opf_memory(context).busy_bytes, 0);
  OK(opf_gather(context, &x, &indices, NULL, &y));
  places[0] = 0;
  places[1] = 2;
  REFUSED(opf_gather(context, &x, &indices, NULL, &y), OPF_BAD_INDEX,
          "gather(data: f32[2, 3], indices: i32[2]): index out of range");
  HOLDS(&y, 4, 5, 6, 1, 2, 3);
}
END_TEST

START_TEST(outputs_must_not_overlap_in_part) {
  const opf_tensor x = FLOATS(values, 4);
  opf_tensor shifted = FLOATS(values + 1, 4);
  opf_tensor half = FLOATS(result, 2);
  opf_split_options options = opf_split_defaults();
  options.num_outputs = 2;
  REFUSED(opf_relu(context, &x, NULL, &shifted), OPF_BAD_SIZE, "overlaps");
  REFUSED(opf_split(context, &x, &options, 2, (opf_tensor *[]){&half, &half}), OPF_BAD_SIZE, "overlaps");
  HOLDS(&half, 7, 7);
}
END_TEST

START_TEST(one_new_tensor_given_as_two_outputs_does_not_leak) {
  const opf_tensor x = FLOATS(values, 4);
  opf_tensor y = {0};
  opf_split_options options = opf_split_defaults();
  options.num_outputs = 2;
  opf_split(context, &x, &options, 2, (opf_tensor *[]){&y, &y});
  opf_tensor_release(&y);
  ck_assert_uint_eq(opf_memory(context).busy_bytes, 0);
}
END_TEST

START_TEST(tensors_that_are_gone_or_foreign_are_refused) {
  opf_tensor x = drawn(OPF_TYPE_F32, SHAPE(4));
  opf_tensor copy = x;
  opf_tensor y = {0};
  opf_tensor_release(&x);
  x = drawn(OPF_TYPE_F32, SHAPE(4));
  REFUSED(opf_relu(context, &copy, NULL, &y), OPF_NULL_POINTER, "released");
  REFUSED(opf_relu(context, &x, NULL, &copy), OPF_NULL_POINTER, "released");
  REFUSED(opf_pin(context, &copy), OPF_NULL_POINTER, "released");
  opf_tensor_release(&copy);
  OK(opf_relu(context, &x, NULL, &y));
  opf_context *other = opf_context_new(&counted);
  ck_assert_int_eq(opf_relu(other, &x, NULL, &copy), OPF_NULL_POINTER);
  HAS(opf_message(other), "another context");
  REFUSED(opf_use(context, opf_backend_in_use(other)), OPF_NULL_POINTER, "another context");
  ck_assert_ptr_null(opf_compare_backend(opf_backend_in_use(context), opf_backend_in_use(other), NULL, NULL));
  ck_assert_ptr_null(opf_opencl_backend(context, opf_backend_in_use(other), NULL));
  opf_context_free(other);
}
END_TEST

static void use_all_wrappers(void) {
  opf_backend *compare = opf_compare_backend(opf_backend_in_use(context), opf_reference_backend(context), NULL, NULL);
  OK(opf_use(context, opf_stats_backend(opf_trace_backend(compare, keep_line, NULL))));
}

START_TEST(absurd_tensors_are_refused) {
  const opf_tensor absurd[] = {
      {.data = values, .rank = -1},
      {.data = values, .rank = OPF_RANK_LIMIT + 1},
      /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the type is invalid on purpose. */
      {.data = values, .type = (opf_element)99},
      opf_tensor_wrap(values, OPF_TYPE_F32, 2, NULL),
      FLOATS(values, -1, -1),
      FLOATS(values, INT64_MAX, INT64_MAX),
      FLOATS(values, (int64_t)1 << 32, (int64_t)1 << 32),
      FLOATS(values, INT64_MIN),
  };
  const opf_tensor x = FLOATS(values, 1);
  if (_i) {
    use_all_wrappers();
  }
  for (size_t which = 0; which < sizeof absurd / sizeof *absurd; which++) {
    opf_tensor bad = absurd[which];
    opf_tensor y = {0};
    REFUSED(opf_relu(context, &bad, NULL, &y), OPF_BAD_SIZE, "relu(");
    ck_assert_int_ne(opf_relu(context, &x, NULL, &bad), OPF_OK);
    REFUSED(opf_tensor_new_like(context, &bad, &y), OPF_BAD_SIZE, "opf_tensor_new");
    REFUSED(opf_prepare(context, &bad, true), OPF_BAD_SIZE, "opf_prepare");
    ck_assert(!opf_to_dlpack(context, &bad) && opf_tensor_bytes(&bad) == 0 && !y.data);
  }
}
END_TEST

START_TEST(absurd_lists_are_refused) {
  const opf_tensor x = FLOATS(values, 2, 3);
  const int counts[] = {-1, INT32_MIN, INT32_MAX, 65537};
  opf_tensor y = {0};
  if (_i) {
    use_all_wrappers();
  }
  for (size_t which = 0; which < sizeof counts / sizeof *counts; which++) {
    const opf_transpose_options options = {.perm = {(int64_t[]){1, 0}, counts[which]}};
    REFUSED(opf_transpose(context, &x, &options, &y), OPF_BAD_SIZE, "'perm'");
    REFUSED(opf_add_all(context, counts[which], (const opf_tensor *[]){&x}, &y), OPF_BAD_SIZE, "add");
    REFUSED(opf_split(context, &x, NULL, counts[which], (opf_tensor *[]){&y}), OPF_BAD_SIZE, "split");
    const opf_request request = {opf_op_named("transpose"), &options, false, 1, 1, (const opf_tensor *[]){&x},
                                 (opf_tensor *[]){&y}};
    REFUSED(opf_infer(context, &request), OPF_BAD_SIZE, "'perm'");
  }
  REFUSED(opf_add_all(context, 2, NULL, &y), OPF_BAD_SIZE, "add");
  const opf_random_uniform_options huge = {.shape = OPF_INTS(1 << 15, 1 << 15), .high = 1};
  REFUSED(opf_random_uniform(context, &huge, &y), OPF_NO_MEMORY, "out of memory");
  ck_assert_ptr_null(y.data);
}
END_TEST

START_TEST(null_is_refused_everywhere) {
  opf_tensor x = FLOATS(values, 2, 3);
  const opf_tensor no_data = FLOATS(NULL, 2, 3);
  opf_tensor y = {0};
  REFUSED(opf_add(context, &x, NULL, &y), OPF_NULL_POINTER, "'b' is missing");
  REFUSED(opf_add(context, &x, &no_data, &y), OPF_NULL_POINTER, "no data");
  const int statuses[] = {
      opf_add(NULL, &x, &x, &y),
      opf_add_backward(NULL, &x, &x, NULL, &x, &y, NULL),
      opf_apply(context, NULL),
      opf_apply(context, &(opf_request){0}),
      opf_infer(NULL, NULL),
      opf_infer(context, NULL),
      opf_backend_run(NULL, NULL),
      opf_use(context, NULL),
      opf_use(NULL, opf_backend_in_use(context)),
      opf_tensor_new(context, OPF_TYPE_F32, 0, NULL, NULL),
      opf_tensor_new(NULL, OPF_TYPE_F32, 0, NULL, &y),
      opf_tensor_new_like(context, NULL, &y),
      opf_pin(NULL, &x),
      opf_pin(context, NULL),
      opf_prepare(context, NULL, true),
      opf_copy_back(context, NULL),
      opf_copy_in(context, NULL),
      opf_wait(NULL),
      opf_from_dlpack(context, NULL, &y),
  };
  for (size_t which = 0; which < sizeof statuses / sizeof *statuses; which++) {
    ck_assert_msg(statuses[which] == OPF_NULL_POINTER, "call %zu gave %d", which, statuses[which]);
  }
  ck_assert(!opf_cpu_backend(NULL, NULL, 1) && !opf_reference_backend(NULL) && !opf_opencl_backend(NULL, NULL, NULL));
  ck_assert(!opf_stats_backend(NULL) && !opf_trace_backend(NULL, NULL, NULL) && !opf_to_dlpack(context, NULL));
  ck_assert(!opf_compare_backend(opf_backend_in_use(context), NULL, NULL, NULL));
  ck_assert(!opf_op_named(NULL) && !opf_op_named("no_such_op") && !opf_op_at(-1));
  ck_assert(opf_stats(NULL, NULL, false).calls == 0 && opf_mismatches(opf_backend_in_use(context)) == 0);
}
END_TEST

/* A context that could not be made is null, and so is what is then asked of it. */
START_TEST(queries_take_null) {
  ck_assert(!opf_backend_in_use(NULL) && !opf_random_state(NULL) && opf_last_call(NULL).results == 0);
  ck_assert(opf_memory(NULL).busy_bytes == 0 && opf_tensor_bytes(NULL) == 0);
  ck_assert_int_eq(opf_tensor_location(NULL), OPF_ON_HOST);
  HAS(opf_message(NULL), "no context");
  opf_memory_reset(NULL, false);
  opf_tensor_release(NULL);
  opf_stats_clear(NULL);
  opf_context_free(NULL);
}
END_TEST

START_TEST(an_optimizer_checks_its_scalars) {
  opf_tensor param = FLOATS(((float[]){1, 2}), 2);
  opf_tensor average = FLOATS(((float[]){0, 0}), 2);
  opf_tensor squares = FLOATS(((float[]){0, 0}), 2);
  const opf_tensor grad = FLOATS(values, 2);
  REFUSED(opf_adam(context, &param, &grad, 0, &average, &squares, nullptr, nullptr), OPF_BAD_SIZE, "from 1, but is 0");
  REFUSED(opf_adamw(context, &param, &grad, -3, &average, &squares, nullptr, nullptr), OPF_BAD_SIZE, "but is -3");
  const double invalid[] = {-1, NAN, INFINITY};
  for (int index = 0; index < COUNT_OF(invalid) * 3; index++) {
    opf_adam_options options = opf_adam_defaults();
    *(double *[]){&options.lr, &options.eps, &options.weight_decay}[index % 3] = invalid[index / 3];
    REFUSED(opf_adam(context, &param, &grad, 1, &average, &squares, nullptr, &options), OPF_BAD_SIZE,
            ((const char *[]){"lr must", "eps", "weight_decay"}[index % 3]));
  }
  HOLDS(&param, 1, 2);
  HOLDS(&squares, 0, 0);
}
END_TEST

START_TEST(an_option_is_nan_only_where_that_is_a_value) {
  const opf_tensor x = FLOATS(values, 2);
  opf_tensor y = {};
  REFUSED(opf_leaky_relu(context, &x, &(opf_leaky_relu_options){.alpha = NAN}, &y), OPF_BAD_SIZE,
          "'alpha' cannot be NaN");
  OK(opf_pad(context, &x, &(opf_pad_options){.pads = OPF_INTS(1, 0), .constant_value = NAN}, &y));
  ck_assert(isnan(get(&y, 0)));
}
END_TEST

int main(void) {
  TCase *tests = tests_with_context();
  tcase_add_test(tests, a_message_names_the_op_and_the_shapes);
  tcase_add_test(tests, types_and_options_are_checked);
  tcase_add_test(tests, a_bad_value_leaves_the_earlier_result);
  tcase_add_test(tests, outputs_must_not_overlap_in_part);
  tcase_add_test(tests, one_new_tensor_given_as_two_outputs_does_not_leak);
  tcase_add_test(tests, tensors_that_are_gone_or_foreign_are_refused);
  tcase_add_loop_test(tests, absurd_tensors_are_refused, 0, 2);
  tcase_add_loop_test(tests, absurd_lists_are_refused, 0, 2);
  tcase_add_test(tests, null_is_refused_everywhere);
  tcase_add_test(tests, queries_take_null);
  tcase_add_test(tests, an_optimizer_checks_its_scalars);
  tcase_add_test(tests, an_option_is_nan_only_where_that_is_a_value);
  return run_suite("library: errors", tests);
}
