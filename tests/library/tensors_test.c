/* Tensors: whose memory they have, and for how long. */
#include "../../runtime/library/core/dlpack_versioned.h"
#include "fixture.h"

static float values[] = {1, -2, 3, -4, 5, -6};
static int deletions;

START_TEST(a_supplied_output_is_written_where_it_lies) {
  float result[6];
  const opf_tensor x = FLOATS(values, 2, 3);
  opf_tensor y = FLOATS(result, 2, 3);
  OK(opf_relu(context, &x, NULL, &y));
  ck_assert_ptr_eq(y.data, result);
  HOLDS(&y, 1, 0, 3, 0, 5, 0);
  ck_assert_uint_eq(opf_memory(context).busy_bytes, 0);
}
END_TEST

START_TEST(new_tensors_have_their_type_and_shape) {
  opf_tensor made = {0};
  opf_tensor like = {0};
  OK(opf_tensor_new(context, OPF_TYPE_I64, SHAPE(3, 5), &made));
  OK(opf_tensor_new_like(context, &made, &like));
  ck_assert(like.type == OPF_TYPE_I64 && like.rank == 2 && like.shape[0] == 3 && like.shape[1] == 5);
  ck_assert_uint_eq(opf_tensor_bytes(&like), 120);
  ck_assert(like.data && like.data != made.data && opf_tensor_location(&like) == OPF_ON_HOST);
  opf_tensor_release(&made);
  ck_assert(!made.data && !made.storage && made.rank == 0);
  opf_tensor_release(&made);
}
END_TEST

START_TEST(an_output_left_to_the_library_follows_each_call) {
  const opf_tensor wide = FLOATS(values, 2, 3);
  const opf_tensor line = FLOATS(values, 2);
  opf_tensor y = {0};
  OK(opf_transpose(context, &wide, NULL, &y));
  ck_assert(y.rank == 2 && y.shape[0] == 3 && y.shape[1] == 2);
  HOLDS(&y, 1, -4, -2, 5, 3, -6);
  const void *first = y.data;
  OK(opf_transpose(context, &wide, NULL, &y));
  ck_assert_ptr_eq(y.data, first);
  OK(opf_cast(context, &line, &(opf_cast_options){.to = "i32"}, &y));
  ck_assert(y.rank == 1 && y.type == OPF_TYPE_I32);
  HOLDS(&y, 1, -2);
  opf_tensor_release(&y);
  ck_assert_uint_eq(opf_memory(context).busy_bytes, 0);
}
END_TEST

START_TEST(empty_tensors_need_no_data) {
  const opf_tensor empty = FLOATS(NULL, 0, 3);
  opf_tensor y = {0};
  OK(opf_reduce_sum(context, &empty, &(opf_reduce_sum_options){.axes = OPF_INTS(0)}, &y));
  HOLDS(&y, 0, 0, 0);
  opf_tensor supplied = empty;
  OK(opf_relu(context, &empty, NULL, &supplied));
  ck_assert_int_eq(count_of(&supplied), 0);
}
END_TEST

START_TEST(an_output_may_be_an_input) {
  float square[] = {1, 2, 3, 4};
  opf_tensor x = FLOATS(square, 2, 2);
  OK(opf_transpose(context, &x, NULL, &x));
  HOLDS(&x, 1, 3, 2, 4);
  OK(opf_matmul(context, &x, &x, &x));
  HOLDS(&x, 7, 15, 10, 22);
  OK(opf_add(context, &x, &x, &x));
  HOLDS(&x, 14, 30, 20, 44);
  opf_tensor y = {0};
  OK(opf_add(context, &x, &x, &y));
  OK(opf_concat(context, &y, &x, &(opf_concat_options){.axis = 0}, &y));
  HOLDS(&y, 28, 60, 40, 88, 14, 30, 20, 44);
}
END_TEST

START_TEST(an_optimizer_updates_in_place) {
  float weights[] = {1, 2};
  float slopes[] = {2, -4};
  float velocity[] = {0, 0};
  opf_tensor param = FLOATS(weights, 2);
  opf_tensor state = FLOATS(velocity, 2);
  const opf_tensor grad = FLOATS(slopes, 2);
  const opf_sgd_options options = {.lr = 0.5, .momentum = 0.5};
  OK(opf_sgd(context, &param, &grad, 1, &state, &options));
  OK(opf_sgd(context, &param, &grad, 2, &state, &options));
  HOLDS(&state, 3, -6);
  HOLDS(&param, -1.5, 7);
}
END_TEST

START_TEST(a_reshape_shares_memory_and_keeps_it_alive) {
  const opf_reshape_options flat = {.shape = OPF_INTS(-1)};
  const opf_tensor wrapped = FLOATS(values, 2, 3);
  opf_tensor x = {0};
  opf_tensor alias = {0};
  OK(opf_reshape(context, &wrapped, &flat, &alias));
  ck_assert(alias.data == values && alias.rank == 1);
  OK(opf_relu(context, &wrapped, NULL, &x));
  OK(opf_reshape(context, &x, &flat, &alias));
  ck_assert_ptr_eq(alias.data, x.data);
  opf_tensor_release(&x);
  OK(opf_add(context, &wrapped, &wrapped, &x));
  HOLDS(&alias, 1, 0, 3, 0, 5, 0);
  OK(opf_reshape(context, &x, &flat, &x));
  HOLDS(&x, 2, -4, 6, -8, 10, -12);
}
END_TEST

START_TEST(reusing_an_output_spares_what_shares_its_memory) {
  const opf_reshape_options same = {.shape = OPF_INTS(2, 3)};
  const opf_tensor wrapped = FLOATS(values, 2, 3);
  opf_tensor y = {0};
  opf_tensor alias = {0};
  OK(opf_reshape(context, &wrapped, &same, &y));
  OK(opf_relu(context, &wrapped, NULL, &y));
  ck_assert_float_eq(values[1], -2);
  OK(opf_reshape(context, &y, &same, &alias));
  OK(opf_add(context, &wrapped, &wrapped, &y));
  HOLDS(&alias, 1, 0, 3, 0, 5, 0);
}
END_TEST

START_TEST(a_reshape_into_supplied_memory_copies) {
  float result[6];
  const opf_tensor x = FLOATS(values, 2, 3);
  opf_tensor y = FLOATS(result, 6);
  OK(opf_reshape(context, &x, &(opf_reshape_options){.shape = OPF_INTS(6)}, &y));
  ck_assert_mem_eq(result, values, sizeof result);
}
END_TEST

START_TEST(inference_gives_shapes_without_memory) {
  const opf_tensor a = FLOATS(NULL, 7, 2, 3);
  const opf_tensor b = FLOATS(NULL, 3, 5);
  opf_tensor y = {0};
  const opf_request request = {opf_op_named("matmul"), NULL, false, 2, 1, (const opf_tensor *[]){&a, &b},
                               (opf_tensor *[]){&y}};
  OK(opf_infer(context, &request));
  ck_assert(!y.data && y.rank == 3 && y.shape[0] == 7 && y.shape[1] == 2 && y.shape[2] == 5);
}
END_TEST

static void count_deletion(DLManagedTensor *managed) {
  (void)managed;
  deletions++;
}

static DLManagedTensor foreign_matrix(void) {
  static int64_t shape[] = {2, 2};
  const DLTensor matrix = {values, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 2 * sizeof(float)};
  return (DLManagedTensor){matrix, NULL, count_deletion};
}

START_TEST(an_import_is_deleted_once_after_its_last_alias) {
  DLManagedTensor foreign = foreign_matrix();
  opf_tensor x = {0};
  opf_tensor alias = {0};
  OK(opf_from_dlpack(context, &foreign, &x));
  ck_assert_ptr_eq(x.data, values + 2);
  OK(opf_reshape(context, &x, &(opf_reshape_options){.shape = OPF_INTS(4)}, &alias));
  opf_tensor_release(&x);
  opf_memory_reset(context, false);
  HOLDS(&alias, 3, -4, 5, -6);
  ck_assert_int_eq(deletions, 0);
  opf_tensor_release(&alias);
  ck_assert_int_eq(deletions, 1);
  OK(opf_from_dlpack(context, &foreign, &x));
  close_context();
  ck_assert_int_eq(deletions, 2);
}
END_TEST

START_TEST(an_import_that_is_refused_stays_the_callers) {
  opf_tensor x = {0};
  DLManagedTensor foreign = foreign_matrix();
  foreign.dl_tensor.strides = (int64_t[]){1, 2};
  REFUSED(opf_from_dlpack(context, &foreign, &x), OPF_BAD_SIZE, "row-major");
  foreign = foreign_matrix();
  foreign.dl_tensor.dtype.bits = 128;
  REFUSED(opf_from_dlpack(context, &foreign, &x), OPF_BAD_TYPE, "type");
  foreign = foreign_matrix();
  foreign.dl_tensor.device.device_type = kDLCUDA;
  REFUSED(opf_from_dlpack(context, &foreign, &x), OPF_BAD_TYPE, "host memory");
  foreign = foreign_matrix();
  foreign.dl_tensor.ndim = OPF_RANK_LIMIT + 1;
  foreign.dl_tensor.shape = (int64_t[OPF_RANK_LIMIT + 1]){0};
  REFUSED(opf_from_dlpack(context, &foreign, &x), OPF_BAD_SIZE, "rank");
  close_context();
  ck_assert(deletions == 0 && !x.data);
}
END_TEST

START_TEST(an_export_outlives_its_tensor_and_its_context) {
  const opf_tensor x = FLOATS(values, 2, 3);
  opf_tensor y = {0};
  OK(opf_relu(context, &x, NULL, &y));
  DLManagedTensor *exported = opf_to_dlpack(context, &y);
  const DLTensor *seen = &exported->dl_tensor;
  ck_assert(seen->data == y.data && seen->ndim == 2 && seen->dtype.code == kDLFloat && seen->dtype.bits == 32);
  OK(opf_add(context, &x, &x, &y));
  opf_memory_reset(context, false);
  opf_context_free(context);
  context = NULL;
  ck_assert(seen->shape[1] == 3 && ((float *)seen->data)[1] == 0 && ((float *)seen->data)[2] == 3);
  exported->deleter(exported);
}
END_TEST

START_TEST(an_export_can_come_back) {
  opf_context *const importer = _i ? opf_context_new(&counted) : context;
  opf_tensor x = drawn(OPF_TYPE_BOOL, SHAPE(4));
  opf_tensor back = {0};
  OK(opf_from_dlpack(importer, opf_to_dlpack(context, &x), &back));
  ck_assert(back.data == x.data && back.type == OPF_TYPE_BOOL);
  opf_context_free(context);
  context = _i ? importer : NULL;
}
END_TEST

START_TEST(exports_have_strides_and_a_version) {
  opf_tensor x = drawn(OPF_TYPE_F32, SHAPE(2, 3, 4));
  opf_tensor empty = drawn(OPF_TYPE_F32, SHAPE(0, 3));
  DLManagedTensor *unversioned = opf_to_dlpack(context, &x);
  DLManagedTensorVersioned *versioned = opf_to_dlpack_versioned(context, &x);
  ck_assert(versioned->version.major == 1 && versioned->flags == 0 && versioned->dl_tensor.data == x.data);
  const int64_t strides[] = {12, 4, 1};
  for (int axis = 0; axis < 3; axis++) {
    ck_assert(versioned->dl_tensor.strides[axis] == strides[axis] &&
              unversioned->dl_tensor.strides[axis] == strides[axis]);
  }
  unversioned->deleter(unversioned);
  versioned->deleter(versioned);
  versioned = opf_to_dlpack_versioned(context, &empty);
  ck_assert_ptr_null(versioned->dl_tensor.data);
  versioned->deleter(versioned);
}
END_TEST

START_TEST(a_read_only_import_is_never_written) {
  DLManagedTensorVersioned foreign = {
      .version = {2, 0}, .flags = DLPACK_FLAG_BITMASK_READ_ONLY, .dl_tensor = foreign_matrix().dl_tensor};
  opf_tensor x = {};
  opf_tensor y = {};
  REFUSED(opf_from_dlpack_versioned(context, &foreign, &x), OPF_BAD_TYPE, "major version 2");
  foreign.version.major = 1;
  foreign.version.minor = 99;
  OK(opf_from_dlpack_versioned(context, &foreign, &x));
  REFUSED(opf_neg(context, &x, &x), OPF_BAD_TYPE, "output 0 is read-only");
  REFUSED(opf_prepare(context, &x, true), OPF_BAD_TYPE, "read-only");
  ck_assert_ptr_null(opf_to_dlpack(context, &x));
  OK(opf_neg(context, &x, &y));
  HOLDS(&y, -3, 4, -5, 6);
  HOLDS(&x, 3, -4, 5, -6);
  DLManagedTensorVersioned *exported = opf_to_dlpack_versioned(context, &x);
  ck_assert(exported->flags == DLPACK_FLAG_BITMASK_READ_ONLY);
  exported->deleter(exported);
  opf_tensor_release(&x);
}
END_TEST

int main(void) {
  TCase *tests = tests_with_context();
  tcase_add_test(tests, a_supplied_output_is_written_where_it_lies);
  tcase_add_test(tests, new_tensors_have_their_type_and_shape);
  tcase_add_test(tests, an_output_left_to_the_library_follows_each_call);
  tcase_add_test(tests, empty_tensors_need_no_data);
  tcase_add_test(tests, an_output_may_be_an_input);
  tcase_add_test(tests, an_optimizer_updates_in_place);
  tcase_add_test(tests, a_reshape_shares_memory_and_keeps_it_alive);
  tcase_add_test(tests, reusing_an_output_spares_what_shares_its_memory);
  tcase_add_test(tests, a_reshape_into_supplied_memory_copies);
  tcase_add_test(tests, inference_gives_shapes_without_memory);
  tcase_add_test(tests, an_import_is_deleted_once_after_its_last_alias);
  tcase_add_test(tests, an_import_that_is_refused_stays_the_callers);
  tcase_add_test(tests, an_export_outlives_its_tensor_and_its_context);
  tcase_add_loop_test(tests, an_export_can_come_back, 0, 2);
  tcase_add_test(tests, exports_have_strides_and_a_version);
  tcase_add_test(tests, a_read_only_import_is_never_written);
  return run_suite("library: tensors", tests);
}
