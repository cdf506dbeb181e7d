/* A child process goes on with the context of its parent. */
#include "fixture.h"
#include <sys/wait.h>
#include <unistd.h>

constexpr unsigned TIMEOUT_SECONDS = 60;

static opf_tensor x, expected;

/* The child ends with the context freed, or by the alarm if it hangs. */
static void run_in_child(bool (*check)()) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(TIMEOUT_SECONDS);
    const bool has_passed = check();
    opf_context_free(context);
    _exit(has_passed ? 0 : 1);
  }
  int status = -1;
  ck_assert_int_eq(waitpid(child, &status, 0), child);
  ck_assert_int_eq(status, 0);
}

static bool computes_the_product() {
  opf_tensor y = {};
  return opf_matmul(context, &x, &x, &y) == OPF_OK && has_same_bits(&y, &expected);
}

static bool does_nothing() { return true; }

static bool rejects_opencl() {
  opf_tensor y = {};
  opf_backend *cpu = opf_cpu_backend(context, nullptr, 1);
  return opf_matmul(context, &x, &x, &y) == OPF_DEVICE_ERROR && strstr(opf_message(context), "after fork") &&
         opf_wait(context) == OPF_DEVICE_ERROR && opf_opencl_backend(context, cpu, nullptr) == cpu;
}

static void start_backend(opf_backend *backend) {
  OK(opf_use(context, backend));
  x = drawn(OPF_TYPE_F32, SHAPE(300, 300));
  OK(opf_matmul(context, &x, &x, &expected));
}

START_TEST(a_threaded_backend_works_in_a_child) {
  start_backend(opf_cpu_backend(context, nullptr, 3));
  run_in_child(computes_the_product);
  run_in_child(does_nothing);
  ck_assert(computes_the_product());
}
END_TEST

START_TEST(opencl_gives_a_status_in_a_child) {
  start_backend(opf_opencl_backend(context, nullptr, nullptr));
  run_in_child(rejects_opencl);
  ck_assert(computes_the_product());
}
END_TEST

int main() {
  TCase *tests = tests_with_context();
  tcase_add_test(tests, a_threaded_backend_works_in_a_child);
  tcase_add_test(tests, opencl_gives_a_status_in_a_child);
  return run_suite("library: fork", tests);
}
