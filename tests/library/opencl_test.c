/* The OpenCL backend. Some of OpenCL's functions stand here in front of the real ones, to count and to misbehave. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#define CL_TARGET_OPENCL_VERSION 120
#include "failures.h"
#include <CL/cl.h>
#include <dlfcn.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static struct {
  int buffers, programs, builds;
  bool is_absent, lacks_doubles, fails_to_build, fails_to_launch;
} driver;

static opf_backend *cpu, *device, *compare;

cl_int clGetPlatformIDs(cl_uint num_entries, cl_platform_id *platforms, cl_uint *num_platforms) {
  return driver.is_absent ? CL_INVALID_VALUE : REAL(clGetPlatformIDs)(num_entries, platforms, num_platforms);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void *value, size_t *size_ret) {
  const cl_int error = REAL(clGetDeviceInfo)(device, name, size, value, size_ret);
  if (driver.lacks_doubles && name == CL_DEVICE_DOUBLE_FP_CONFIG) {
    memset(value, 0, size);
  }
  return error;
}

/* It takes its turn to fail among the host's allocations. */
cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host_ptr, cl_int *errcode_ret) {
  cl_mem made =
      ++ledger.calls == ledger.failing_call ? NULL : REAL(clCreateBuffer)(context, flags, size, host_ptr, errcode_ret);
  driver.buffers += made != NULL;
  return made;
}

cl_int clReleaseMemObject(cl_mem memobj) {
  driver.buffers--;
  return REAL(clReleaseMemObject)(memobj);
}

cl_int clBuildProgram(cl_program program, cl_uint num_devices, const cl_device_id *device_list, const char *options,
                      void(CL_CALLBACK *notify)(cl_program, void *), void *user_data) {
  driver.programs++;
  driver.builds++;
  return driver.fails_to_build ? CL_BUILD_PROGRAM_FAILURE
                               : REAL(clBuildProgram)(program, num_devices, device_list, options, notify, user_data);
}

cl_int clReleaseProgram(cl_program program) {
  driver.programs--;
  return REAL(clReleaseProgram)(program);
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
  return driver.fails_to_launch ? CL_OUT_OF_RESOURCES : REAL(clSetKernelArg)(kernel, index, size, value);
}

static void connect_device(void) {
  cpu = opf_backend_in_use(context);
  device = opf_opencl_backend(context, cpu, NULL);
  ck_assert_msg(device && device != cpu, "%s", opf_message(context));
  compare = opf_compare_backend(device, opf_reference_backend(context), keep_line, NULL);
  OK(opf_use(context, device));
}

static void disconnect(void) {
  close_context();
  ck_assert(driver.buffers == 0 && driver.programs == 0);
  ck_assert_str_eq(printed, "");
}

#define ON(name, call)                                                                                                 \
  OK(call);                                                                                                            \
  ck_assert_str_eq(opf_last_call(context).backend, name)
#define ON_DEVICE(call) ON("opencl", call)

static void host_tensors_have_their_results_on_return(void) {
  float values[] = {1, 2, 3, 4};
  float result[4];
  opf_tensor x = FLOATS(values, 2, 2);
  opf_tensor y = FLOATS(result, 2, 2);
  ON_DEVICE(opf_add(context, &x, &x, &y));
  ck_assert(result[0] == 2 && result[3] == 8 && opf_tensor_location(&y) == OPF_ON_HOST);
  ON_DEVICE(opf_add(context, &x, &y, &y));
  ck_assert(result[0] == 3 && result[3] == 12);
  ON_DEVICE(opf_transpose(context, &x, NULL, &x));
  ck_assert(values[1] == 3 && values[2] == 2 && opf_memory(context).busy_bytes == 0);
}

static void pinned_tensors_stay_until_they_are_copied_back(void) {
  float values[] = {1, 2, 3, 4};
  opf_tensor x = FLOATS(values, 4);
  opf_tensor y = {0};
  OK(opf_pin(context, &x));
  ON_DEVICE(opf_add(context, &x, &x, &x));
  ON_DEVICE(opf_add(context, &x, &x, &y));
  OK(opf_wait(context));
  ck_assert(values[0] == 1 && opf_tensor_location(&x) == OPF_ON_BOTH);
  ck_assert(!y.data && opf_tensor_location(&y) == OPF_ON_DEVICE);
  HOLDS(&x, 2, 4, 6, 8);
  HOLDS(&y, 4, 8, 12, 16);
  values[0] = 10;
  OK(opf_copy_in(context, &x));
  ON_DEVICE(opf_add(context, &x, &y, &y));
  HOLDS(&y, 14, 12, 18, 24);
  opf_tensor unpinned = FLOATS(values, 4);
  ON_DEVICE(opf_add(context, &unpinned, &y, &x));
  ON_DEVICE(opf_add(context, &x, &y, &unpinned));
  HOLDS(&unpinned, 38, 28, 42, 56);
  OK(opf_prepare(context, &x, true));
  HOLDS(&x, 0, 0, 0, 0);
}

static void tensors_follow_the_backend_that_uses_them(void) {
  float values[] = {1, 2, 3};
  const opf_tensor x = FLOATS(values, 3);
  const opf_tensor order = opf_tensor_wrap((int64_t[]){2, 0, 0}, OPF_TYPE_I64, SHAPE(3));
  opf_tensor y = {0};
  ON_DEVICE(opf_add(context, &x, &x, &y));
  ON(cpu->name, opf_gather_backward(context, &x, &order, NULL, NULL, &y, &y));
  ON_DEVICE(opf_add(context, &x, &y, &y));
  OK(opf_use(context, opf_opencl_backend(context, NULL, NULL)));
  ON_DEVICE(opf_add(context, &x, &y, &y));
  REFUSED(opf_gather_backward(context, &x, &order, NULL, NULL, &y, &y), OPF_NO_TARGET, "opencl cannot run it");
  OK(opf_pin(context, &y));
  OK(opf_use(context, device));
  ON_DEVICE(opf_add(context, &x, &y, &y));
  HOLDS(&y, 13, 6, 11);
}

/* With more axes than a kernel walks itself, and with sizes that fill no tile or group. */
static void each_kind_of_kernel_agrees_with_the_reference(void) {
  const opf_tensor many = drawn(OPF_TYPE_F32, SHAPE(2, 3, 2, 3, 2, 3));
  const opf_tensor a = drawn(OPF_TYPE_F32, SHAPE(3, 37, 300));
  const opf_tensor b = drawn(OPF_TYPE_F32, SHAPE(300, 70));
  const opf_tensor images = drawn(OPF_TYPE_F32, SHAPE(2, 3, 9, 8));
  const opf_tensor filters = drawn(OPF_TYPE_F32, SHAPE(5, 3, 3, 2));
  const opf_conv_options conv = {.pads = OPF_INTS(1, 0, 1, 1), .group = 1};
  opf_tensor y[3] = {0};
  OK(opf_use(context, compare));
  ON_DEVICE(opf_transpose(context, &many, NULL, y));
  ON_DEVICE(opf_matmul(context, &a, &b, y));
  ON_DEVICE(opf_matmul_backward(context, &a, &b, NULL, y, &y[1], &y[2]));
  for (int axis = 0; axis < 3; axis++) {
    ON_DEVICE(opf_reduce_sum(context, &a, &(opf_reduce_sum_options){.axes = OPF_INTS(axis)}, y));
  }
  ON_DEVICE(opf_cumsum(context, &a, &(opf_cumsum_options){.axis = 1, .reverse = true}, y));
  ON_DEVICE(opf_topk(context, &a, &(opf_topk_options){.k = 5, .axis = 1, .largest = true, .sorted = true}, y, &y[1]));
  ON_DEVICE(opf_argmax(context, &a, NULL, y));
  ON_DEVICE(opf_conv(context, &images, &filters, NULL, &conv, y));
  ON_DEVICE(opf_conv_backward(context, &images, &filters, NULL, &conv, NULL, y, &y[1], &y[2], NULL));
}

static void draws_are_those_of_the_processor(void) {
  const opf_random_uniform_options options = {.shape = OPF_INTS(100), .high = 1, .seed = NAN};
  opf_tensor y[2] = {0};
  OK(opf_use(context, compare));
  opf_random_state(context)->seed = 7;
  ON_DEVICE(opf_random_uniform(context, &options, &y[0]));
  ON_DEVICE(opf_random_uniform(context, &options, &y[1]));
  ck_assert(!has_same_bits(&y[0], &y[1]));
}

static void a_bad_index_is_refused_before_it_is_used(void) {
  int64_t places[] = {2, -3};
  float result[2];
  const opf_tensor x = FLOATS(((float[]){1, 2, 3}), 3);
  const opf_tensor indices = opf_tensor_wrap(places, OPF_TYPE_I64, SHAPE(2));
  opf_tensor y = FLOATS(result, 2);
  ON_DEVICE(opf_gather(context, &x, &indices, NULL, &y));
  places[1] = (int64_t)1 << 40;
  REFUSED(opf_gather(context, &x, &indices, NULL, &y), OPF_BAD_INDEX, "gather(");
  HOLDS(&y, 3, 1);
  places[1] = 1;
  ON_DEVICE(opf_gather(context, &x, &indices, NULL, &y));
  HOLDS(&y, 3, 2);
}

static void a_steady_loop_neither_allocates_nor_compiles(void) {
  const opf_tensor x = drawn(OPF_TYPE_F32, SHAPE(8, 8));
  const opf_backend *stats = opf_stats_backend(device);
  opf_tensor y = {0};
  OK(opf_use(context, (opf_backend *)stats));
  OK(opf_matmul(context, &x, &x, &y));
  const long calls = ledger.calls;
  const int builds = driver.builds;
  for (int round = 0; round < 5; round++) {
    ON_DEVICE(opf_matmul(context, &x, &x, &y));
  }
  ck_assert(ledger.calls == calls && driver.builds == builds && opf_tensor_location(&y) == OPF_ON_DEVICE);
  ck_assert_int_eq(opf_stats(stats, NULL, false).operations, 6L * 2 * 8 * 8 * 8);
  opf_memory_reset(context, false);
  ck_assert(driver.buffers == 0 && opf_memory(context).free_bytes == 0);
}

static void the_callers_queue_is_used_and_not_taken(void) {
  cl_platform_id platform = NULL;
  cl_device_id id = NULL;
  clGetPlatformIDs(1, &platform, NULL);
  clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &id, NULL);
  cl_context own = clCreateContext(NULL, 1, &id, NULL, NULL, NULL);
  cl_command_queue queue = clCreateCommandQueue(own, id, 0, NULL);
  cl_command_queue unordered = clCreateCommandQueue(own, id, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
  ck_assert_ptr_null(opf_opencl_backend(context, cpu, unordered));
  HAS(opf_message(context), "out of order");
  opf_tensor x = FLOATS(((float[]){1, 2}), 2);
  OK(opf_use(context, opf_opencl_backend(context, NULL, queue)));
  ON_DEVICE(opf_add(context, &x, &x, &x));
  HOLDS(&x, 2, 4);
  close_context();
  cl_uint holders = 0;
  clGetCommandQueueInfo(queue, CL_QUEUE_REFERENCE_COUNT, sizeof holders, &holders, NULL);
  ck_assert(holders == 1 && !clReleaseCommandQueue(queue) && !clReleaseCommandQueue(unordered));
  clReleaseContext(own);
}

static void without_a_device_the_fallback_runs_all(void) {
  driver.is_absent = true;
  ck_assert_ptr_eq(opf_opencl_backend(context, cpu, NULL), cpu);
  HAS(opf_message(context), "no OpenCL device");
  ck_assert_ptr_null(opf_opencl_backend(context, NULL, NULL));
  driver.is_absent = false;
}

static void doubles_fall_back_where_the_device_lacks_them(void) {
  const opf_tensor doubles = drawn(OPF_TYPE_F64, SHAPE(3));
  const opf_tensor floats = drawn(OPF_TYPE_F32, SHAPE(3));
  opf_tensor y = {0};
  driver.lacks_doubles = true;
  OK(opf_use(context, opf_opencl_backend(context, cpu, NULL)));
  driver.lacks_doubles = false;
  ON(cpu->name, opf_add(context, &doubles, &doubles, &y));
  ON_DEVICE(opf_add(context, &floats, &floats, &y));
  opf_tensor param = FLOATS(((float[]){8}), 1);
  const opf_tensor slope = FLOATS(((float[]){1}), 1);
  ON_DEVICE(opf_sgd(context, &param, &slope, 1, NULL, &(opf_sgd_options){.lr = 2}));
  HOLDS(&param, 6);
  const opf_tensor image = drawn(OPF_TYPE_F64, SHAPE(1, 1, 4));
  const opf_tensor filter = drawn(OPF_TYPE_F64, SHAPE(1, 1, 2));
  const opf_tensor slopes = drawn(OPF_TYPE_F64, SHAPE(1, 1, 3));
  ON(cpu->name, opf_conv_backward(context, &image, &filter, NULL, NULL, NULL, &slopes, &y, NULL, NULL));
}

static void a_failing_driver_gives_a_status(void) {
  opf_tensor x = FLOATS(((float[]){1, 2}), 2);
  driver.fails_to_build = true;
  REFUSED(opf_add(context, &x, &x, &x), OPF_DEVICE_ERROR, "could not compile");
  driver.fails_to_build = false;
  driver.fails_to_launch = true;
  REFUSED(opf_add(context, &x, &x, &x), OPF_DEVICE_ERROR, "error -5");
  driver.fails_to_launch = false;
  ON_DEVICE(opf_add(context, &x, &x, &x));
  HOLDS(&x, 2, 4);
}

static int pin_add_and_copy_back(void) {
  opf_tensor x = FLOATS(((float[]){1, 2}), 2);
  const opf_tensor staged = FLOATS(((float[]){3, 4}), 2);
  opf_tensor y = {0};
  int status = opf_use(context, opf_opencl_backend(context, NULL, NULL)) ? OPF_NO_MEMORY : opf_pin(context, &x);
  status = status ? status : opf_add(context, &x, &staged, &y);
  status = status ? status : opf_copy_back(context, &y);
  opf_tensor_release(&x);
  return status;
}

static void any_allocation_may_fail(void) { fail_each_allocation(pin_add_and_copy_back, false); }

/* They share a process, since a driver takes long to start. */
START_TEST(the_device) {
  static void (*const parts[])(void) = {
      host_tensors_have_their_results_on_return,
      pinned_tensors_stay_until_they_are_copied_back,
      tensors_follow_the_backend_that_uses_them,
      each_kind_of_kernel_agrees_with_the_reference,
      draws_are_those_of_the_processor,
      a_bad_index_is_refused_before_it_is_used,
      a_steady_loop_neither_allocates_nor_compiles,
      the_callers_queue_is_used_and_not_taken,
      without_a_device_the_fallback_runs_all,
      doubles_fall_back_where_the_device_lacks_them,
      a_failing_driver_gives_a_status,
      any_allocation_may_fail,
  };
  for (size_t part = 0; part < sizeof parts / sizeof *parts; part++) {
    open_context();
    connect_device();
    parts[part]();
    disconnect();
  }
}
END_TEST

int main(void) {
  TCase *tests = tcase_create("library");
  tcase_add_test(tests, the_device);
  return run_suite("library: OpenCL", tests);
}
