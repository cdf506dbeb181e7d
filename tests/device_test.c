/* The target opencl on the caller's own queue and buffers. */
#define CL_TARGET_OPENCL_VERSION 120
#include "line.h"
#include "opf_save.h"
#include "run_suite.h"
#include <CL/cl.h>

static cl_context context;
static cl_device_id device;
_Alignas(64) static unsigned char prepared[LINE_PREPARED_SIZE], workspace[4096], optimizer[256];
static line_args a;

static cl_mem buffer_of(size_t count, const float *values) {
  return clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, count * sizeof *values, (void *)values, NULL);
}

static float element(cl_mem buffer, size_t position) {
  float value = 0;
  ck_assert(
      !clEnqueueReadBuffer(a.opencl_queue, buffer, CL_TRUE, position * sizeof value, sizeof value, &value, 0, 0, 0));
  return value;
}

static void set_up(void) {
  cl_platform_id platform = NULL;
  ck_assert(!clGetPlatformIDs(1, &platform, NULL) && !clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
  context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  a = (line_args){.n = 2, .prepared = prepared, .workspace = workspace, .optimizer = optimizer};
  a.opencl_queue = clCreateCommandQueue(context, device, 0, NULL);
  a.opencl_buffers.x = buffer_of(2, (float[]){1, 2});
  a.opencl_buffers.wanted = buffer_of(2, (float[]){3, 6});
  a.opencl_buffers.w = buffer_of(1, (float[]){1});
  a.opencl_buffers.y = buffer_of(2, (float[]){0, 0});
  ck_assert_int_eq(line_prepare(&a), OPF_OK);
}

static void tear_down(void) { ck_assert_int_eq(line_release(&a), OPF_OK); }

START_TEST(trains_on_the_device_and_copies_back_only_the_loss) {
  float loss = 0;
  float unused = 7;
  a.loss = &loss;
  a.w = &unused;
  a.opencl_buffers.optimizer = buffer_of(64, (float[64]){0});
  ck_assert_int_eq(line_train_step(&a), OPF_OK);
  ck_assert_float_eq(loss, 20);
  ck_assert_float_eq(element(a.opencl_buffers.w, 0), 2.25F);
  ck_assert_int_eq(line_train_step(&a), OPF_OK);
  ck_assert_float_eq(loss, 2.8125F);
  ck_assert_float_eq(element(a.opencl_buffers.w, 0), 3.34375F);
  ck_assert_float_eq(unused, 7);
  for (size_t position = 0; position < sizeof optimizer; position++) {
    ck_assert_int_eq(optimizer[position], 0);
  }
}
END_TEST

static int discard(void *unused, const void *bytes, size_t size) { return (void)unused, (void)bytes, (void)size, 0; }

START_TEST(accumulates_in_the_callers_buffer_and_lists_it) {
  float loss = 0;
  float stale = 7;
  a.loss = &loss;
  a.w = &stale;
  a.opencl_buffers.gradients = buffer_of(16, (float[16]){99});
  ck_assert_int_eq(line_train_gradients(&a), OPF_OK);
  a.accumulate = 1;
  ck_assert_int_eq(line_train_gradients(&a), OPF_OK);
  ck_assert_float_eq(element(a.opencl_buffers.gradients, 0), -40);
  ck_assert_int_eq(line_train_update(&a), OPF_OK);
  ck_assert_float_eq(element(a.opencl_buffers.w, 0), 3.5F);

  opf_tensor_info list[LINE_TENSOR_COUNT];
  a.opencl_buffers.optimizer = buffer_of(32, (float[32]){0});
  ck_assert_int_eq(line_tensors(&a, list), OPF_OK);
  ck_assert(list[2].buffer == a.opencl_buffers.w && list[2].data == NULL);
  ck_assert(list[10].buffer == a.opencl_buffers.optimizer && list[10].offset == 64);
  ck_assert_int_eq(opf_save_to(discard, NULL, list, LINE_TENSOR_COUNT, OPF_MODEL, NULL), OPF_NULL_POINTER);
}
END_TEST

START_TEST(leaves_every_result_on_the_device) {
  a.opencl_buffers.loss = buffer_of(1, (float[]){0});
  ck_assert_int_eq(line_forward(&a), OPF_OK);
  ck_assert_float_eq(element(a.opencl_buffers.y, 1), 2);
  ck_assert_float_eq(element(a.opencl_buffers.loss, 0), 20);
}
END_TEST

START_TEST(refuses_a_short_buffer_and_a_queue_that_it_cannot_use) {
  float loss = 0;
  a.loss = &loss;
  a.n = 3;
  ck_assert_int_eq(line_forward(&a), OPF_BAD_SIZE);
  a.n = 2;
  a.opencl_queue = clCreateCommandQueue(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
  ck_assert_int_eq(line_forward(&a), OPF_DEVICE_ERROR);
  ck_assert_int_eq(line_prepare(&a), OPF_DEVICE_ERROR);
}
END_TEST

START_TEST(rejects_calls_out_of_order) {
  float loss = 0;
  a.loss = &loss;
  a.opencl_buffers.workspace = _i ? buffer_of(1024, (float[1024]){0}) : NULL;
  ck_assert_int_eq(line_backward(&a), OPF_NO_FORWARD);
  ck_assert(line_forward(&a) == OPF_OK && line_backward(&a) == OPF_OK);
  ck_assert_int_eq(line_train_step(&a), OPF_OK);
  ck_assert_int_eq(line_backward(&a), OPF_NO_FORWARD);
  ck_assert_int_eq(line_release(&a), OPF_OK);
  ck_assert_int_eq(line_forward(&a), OPF_NOT_PREPARED);
}
END_TEST

int main(void) {
  TCase *tests = tcase_create("device");
  tcase_add_checked_fixture(tests, set_up, tear_down);
  tcase_add_test(tests, trains_on_the_device_and_copies_back_only_the_loss);
  tcase_add_test(tests, accumulates_in_the_callers_buffer_and_lists_it);
  tcase_add_test(tests, leaves_every_result_on_the_device);
  tcase_add_test(tests, refuses_a_short_buffer_and_a_queue_that_it_cannot_use);
  tcase_add_loop_test(tests, rejects_calls_out_of_order, 0, 2);
  return run_suite("device", tests);
}
