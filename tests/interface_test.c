/* The contract of generated C, on the kernels of interface.yaml. */
#include "double_.h"
#include "net.h"
#include "run_suite.h"
#include "starts.h"
#include "windowed.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

static struct {
  float x[6], scale[3], w[6], b[2], logits[4], loss;
  int32_t label[2];
  int64_t calls;
} memory;
static net_args a;

static void set_up(void) {
  memcpy(memory.x, (float[]){1, 0, 0, 0, 2, 0}, sizeof memory.x);
  memcpy(memory.scale, (float[]){0.5F, 0.5F, 0.5F}, sizeof memory.scale);
  memory.label[1] = 1;
  a = (net_args){.batch = 2,
                 .x = memory.x,
                 .label = memory.label,
                 .scale = memory.scale,
                 .w = memory.w,
                 .b = memory.b,
                 .calls = &memory.calls,
                 .logits = memory.logits,
                 .loss = &memory.loss};
  a.prepared = aligned_alloc(64, net_prepared_size());
  a.workspace = aligned_alloc(64, net_workspace_size(&a));
  a.optimizer = calloc(1, net_optimizer_size());
  ck_assert_int_eq(net_prepare(&a), OPF_OK);
}

static void tear_down(void) {
  free(a.prepared);
  free(a.workspace);
  free(a.optimizer);
}

START_TEST(sizes_are_multiples_of_64_and_grow) {
  size_t previous = 64;
  for (a.batch = 0; a.batch < 300; a.batch++) {
    const size_t bytes = net_workspace_size(&a);
    ck_assert(bytes % 64 == 0 && bytes >= previous && bytes >= net_forward_workspace_size(&a));
    previous = bytes;
  }
  ck_assert(net_prepared_size() == NET_PREPARED_SIZE && NET_PREPARED_SIZE % 64 == 0);
  ck_assert(net_optimizer_size() == NET_OPTIMIZER_SIZE && NET_OPTIMIZER_SIZE % 64 == 0);
  ck_assert(starts_workspace_size(&(starts_args){0}) == STARTS_WORKSPACE_SIZE);
}
END_TEST

START_TEST(forward_needs_only_its_own_workspace_and_no_consts) {
  free(a.workspace);
  a.workspace_size = net_forward_workspace_size(&a);
  a.workspace = aligned_alloc(64, a.workspace_size);
  a.scale = NULL;
  memory.w[3] = 1;
  ck_assert_int_eq(net_forward(&a), OPF_OK);
  ck_assert(memory.logits[0] == 0 && memory.logits[3] == 2);
  ck_assert_float_eq_tol(memory.loss, (logf(2) + logf(1 + expf(-2))) / 2, 1e-6);
  ck_assert_int_eq(memory.calls, 1);
  ck_assert_int_eq(net_backward(&a), OPF_SMALL_WORKSPACE);
}
END_TEST

START_TEST(null_gradients_mean_zero_or_unwanted) {
  static float grad_w[6] = {9, 9, 9, 9, 9, 9};
  static const float one = 1;
  a.grad_w = grad_w;
  ck_assert_int_eq(net_forward(&a), OPF_OK);
  ck_assert_int_eq(net_backward(&a), OPF_OK);
  ck_assert(grad_w[0] == 0 && grad_w[5] == 0);
  a.grad_loss = &one;
  ck_assert_int_eq(net_backward(&a), OPF_OK);
  ck_assert(grad_w[0] == -0.25F && grad_w[1] == 0.25F && grad_w[2] == 0.5F && grad_w[3] == -0.5F);
}
END_TEST

START_TEST(training_takes_a_rate_and_counts_steps) {
  ck_assert_int_eq(net_train_step(&a), OPF_OK);
  ck_assert_float_eq_tol(memory.loss, logf(2), 1e-6);
  ck_assert(memory.w[0] == 0.125F && memory.w[3] == 0.25F);
  static const float rate = 0;
  a.lr = &rate;
  ck_assert_int_eq(net_train_step(&a), OPF_OK);
  ck_assert(memory.w[0] == 0.125F && memory.loss < logf(2));
  ck_assert_int_eq(a.step, 2);
}
END_TEST

START_TEST(an_error_leaves_params_and_optimizer_alone) {
  ck_assert_int_eq(net_train_step(&a), OPF_OK);
  unsigned char optimizer[NET_OPTIMIZER_SIZE];
  unsigned char w[sizeof memory.w];
  memcpy(optimizer, a.optimizer, sizeof optimizer);
  memcpy(w, memory.w, sizeof w);
  memory.label[1] = 2;
  ck_assert_int_eq(net_train_step(&a), OPF_BAD_INDEX);
  ck_assert_mem_eq(optimizer, a.optimizer, sizeof optimizer);
  ck_assert_mem_eq(w, memory.w, sizeof w);
  ck_assert(a.step == 1 && memory.calls == 1);
  ck_assert_str_eq(opf_status_text(OPF_BAD_INDEX), "index out of range");
}
END_TEST

START_TEST(bad_arguments_give_a_status) {
  ck_assert_int_eq(net_forward(NULL), OPF_NULL_POINTER);
  a.x = NULL;
  ck_assert_int_eq(net_forward(&a), OPF_NULL_POINTER);
  a.batch = -1;
  ck_assert_int_eq(net_forward(&a), OPF_BAD_SIZE);
  a.batch = INT64_MAX;
  ck_assert_int_eq(net_forward(&a), OPF_BAD_SIZE);
  a.batch = 0;
  ck_assert_int_eq(net_forward(&a), OPF_OK);
  ck_assert_int_eq(windowed_forward(&(windowed_args){.length = 3, .x = memory.x, .y = memory.w}), OPF_BAD_SIZE);
}
END_TEST

START_TEST(a_call_before_prepare_is_rejected) {
  memset(a.prepared, 0, net_prepared_size());
  ck_assert_int_eq(net_forward(&a), OPF_NOT_PREPARED);
  ck_assert_int_eq(net_train_step(&a), OPF_NOT_PREPARED);
  ck_assert(memory.calls == 0 && a.step == 0);
}
END_TEST

START_TEST(instances_share_a_prepared_that_no_call_writes) {
  unsigned char before[NET_PREPARED_SIZE];
  memcpy(before, a.prepared, sizeof before);
  net_args other = a;
  other.batch = 1;
  other.workspace = aligned_alloc(64, net_workspace_size(&other));
  ck_assert(net_forward(&a) == OPF_OK && net_forward(&other) == OPF_OK);
  ck_assert(net_backward(&a) == OPF_OK && net_backward(&other) == OPF_OK);
  ck_assert_mem_eq(before, a.prepared, sizeof before);
  free(other.workspace);
}
END_TEST

START_TEST(backward_needs_a_successful_forward_with_the_same_sizes) {
  ck_assert_int_eq(net_backward(&a), OPF_NO_FORWARD);
  ck_assert(net_forward(&a) == OPF_OK && net_backward(&a) == OPF_OK && net_backward(&a) == OPF_OK);
  a.batch = 1;
  ck_assert_int_eq(net_backward(&a), OPF_NO_FORWARD);
  a.batch = 2;
  ck_assert_int_eq(net_train_step(&a), OPF_OK);
  ck_assert_int_eq(net_backward(&a), OPF_NO_FORWARD);
  ck_assert_int_eq(net_forward(&a), OPF_OK);
  memory.label[1] = 2;
  ck_assert_int_eq(net_forward(&a), OPF_BAD_INDEX);
  ck_assert_int_eq(net_backward(&a), OPF_NO_FORWARD);
}
END_TEST

static void set_large_batch() {
  enum { BATCH = 900 };
  static float x[BATCH * 3];
  static float logits[BATCH * 2];
  static int32_t label[BATCH];
  a.batch = BATCH;
  a.x = x;
  a.label = label;
  a.logits = logits;
}

START_TEST(a_batch_that_outgrows_the_workspace_is_rejected) {
  set_large_batch();
  ck_assert_int_eq(net_forward(&a), OPF_SMALL_WORKSPACE);
  ck_assert_int_eq(net_train_step(&a), OPF_SMALL_WORKSPACE);
  free(a.workspace);
  a.workspace = aligned_alloc(64, net_workspace_size(&a));
  ck_assert_int_eq(net_forward(&a), OPF_OK);
}
END_TEST

START_TEST(a_forward_only_workspace_is_rejected_by_backward) {
  set_large_batch();
  free(a.workspace);
  a.workspace = aligned_alloc(64, net_forward_workspace_size(&a));
  ck_assert_int_eq(net_forward(&a), OPF_OK);
  ck_assert_int_eq(net_backward(&a), OPF_SMALL_WORKSPACE);
}
END_TEST

START_TEST(a_workspace_may_be_sized_through_another_struct) {
  static const net_args largest = {.batch = 1000};
  void *workspace = aligned_alloc(64, net_workspace_size(&largest));
  free(a.workspace);
  a.workspace = workspace;
  set_large_batch();
  ck_assert_int_eq(net_forward(&a), OPF_OK);
  a.batch = 1;
  ck_assert_uint_lt(net_workspace_size(&a), net_workspace_size(&largest));
  set_large_batch();
  ck_assert_int_eq(net_forward(&a), OPF_OK);
}
END_TEST

static double moment(const float *values, int power) {
  double sum = 0;
  for (int position = 0; position < 40000; position++) {
    sum += pow(values[position], power);
  }
  return sum / 40000;
}

START_TEST(init_draws_from_the_seed) {
  static float gaussian[40000];
  static float even[40000];
  float untouched = 7;
  starts_args start = {.gaussian = gaussian, .even = even, .untouched = &untouched};
  ck_assert_int_eq(starts_init(&start), OPF_OK);
  ck_assert(fabs(moment(gaussian, 1)) < 0.04 && fabs(moment(gaussian, 2) - 4) < 0.12 &&
            fabs(moment(gaussian, 4) - 48) < 3);
  ck_assert(fabs(moment(even, 1)) < 0.04 && fabs(moment(even, 2) - 3) < 0.06 && untouched == 7);
  const float first = gaussian[0];
  ck_assert(starts_init(&start) == OPF_OK && gaussian[0] == first);
  start.seed = 1;
  ck_assert(starts_init(&start) == OPF_OK && gaussian[0] != first);
  ck_assert(net_init(&a) == OPF_OK && memory.b[1] == 0.25F && memory.calls == 5);
}
END_TEST

START_TEST(names_that_c_forbids_stay_distinct) {
  const float values[] = {1, 2, 3, 4};
  float result = 0;
  const double__args args = {
      .float_ = &values[0], .lr_1 = &values[1], ._ = &values[2], .y0 = &values[3], .class_ = &result};
  ck_assert_int_eq(double__forward(&args), OPF_OK);
  ck_assert(result == 4321);
}
END_TEST

int main(void) {
  TCase *tests = tcase_create("calls");
  tcase_add_checked_fixture(tests, set_up, tear_down);
  tcase_add_test(tests, sizes_are_multiples_of_64_and_grow);
  tcase_add_test(tests, forward_needs_only_its_own_workspace_and_no_consts);
  tcase_add_test(tests, null_gradients_mean_zero_or_unwanted);
  tcase_add_test(tests, training_takes_a_rate_and_counts_steps);
  tcase_add_test(tests, an_error_leaves_params_and_optimizer_alone);
  tcase_add_test(tests, bad_arguments_give_a_status);
  tcase_add_test(tests, a_call_before_prepare_is_rejected);
  tcase_add_test(tests, instances_share_a_prepared_that_no_call_writes);
  tcase_add_test(tests, backward_needs_a_successful_forward_with_the_same_sizes);
  tcase_add_test(tests, a_batch_that_outgrows_the_workspace_is_rejected);
  tcase_add_test(tests, a_forward_only_workspace_is_rejected_by_backward);
  tcase_add_test(tests, a_workspace_may_be_sized_through_another_struct);
  tcase_add_test(tests, init_draws_from_the_seed);
  tcase_add_test(tests, names_that_c_forbids_stay_distinct);
  return run_suite("interface", tests);
}
