/* The caching allocator, and what happens when memory runs out. */
#include "failures.h"
#include "workload.h"
#include <dlpack/dlpack.h>

START_TEST(bytes_move_between_busy_and_free) {
  opf_tensor x = drawn(OPF_TYPE_F32, SHAPE(1024));
  const void *memory = x.data;
  ck_assert(opf_memory(context).busy_bytes == 4096 && opf_memory(context).free_bytes == 0);
  opf_tensor_release(&x);
  ck_assert(opf_memory(context).busy_bytes == 0 && opf_memory(context).free_bytes == 4096);
  ck_assert_ptr_ne(drawn(OPF_TYPE_F32, SHAPE(1025)).data, memory);
  ck_assert_ptr_eq(drawn(OPF_TYPE_F32, SHAPE(700)).data, memory);
  ck_assert_uint_eq(opf_memory(context).free_bytes, 0);
}
END_TEST

START_TEST(the_smallest_free_block_that_fits_is_taken) {
  opf_tensor small = drawn(OPF_TYPE_U8, SHAPE(1024));
  opf_tensor large = drawn(OPF_TYPE_U8, SHAPE(1536));
  const void *memory = small.data;
  opf_tensor_release(&small);
  opf_tensor_release(&large);
  ck_assert_ptr_eq(drawn(OPF_TYPE_U8, SHAPE(800)).data, memory);
}
END_TEST

START_TEST(a_reset_takes_every_tensor_back) {
  const bool keeps_memory = _i;
  workload w = {.context = context};
  OK(run_workload(&w, 8, 1));
  const opf_memory_use before = opf_memory(context);
  opf_memory_reset(context, keeps_memory);
  ck_assert_uint_eq(opf_memory(context).busy_bytes, 0);
  ck_assert_uint_eq(opf_memory(context).free_bytes, keeps_memory ? before.busy_bytes + before.free_bytes : 0);
  REFUSED(step_workload(&w, 1), OPF_NULL_POINTER, "released");
  const long calls = ledger.calls;
  OK(run_workload(&w, 8, 1));
  ck_assert((ledger.calls == calls) == keeps_memory);
}
END_TEST

START_TEST(a_steady_loop_makes_no_allocation) {
  opf_backend *compare = opf_compare_backend(opf_backend_in_use(context), opf_reference_backend(context), NULL, NULL);
  opf_backend *backends[] = {opf_backend_in_use(context), opf_cpu_backend(context, NULL, 2),
                             opf_stats_backend(compare)};
  workload w = {.context = context};
  OK(opf_use(context, backends[_i]));
  OK(run_workload(&w, 8, 3));
  const long calls = ledger.calls;
  const opf_memory_use before = opf_memory(context);
  for (int step = 4; step < 20; step++) {
    OK(step_workload(&w, step));
  }
  ck_assert_int_eq(ledger.calls, calls);
  ck_assert_uint_eq(opf_memory(context).busy_bytes, before.busy_bytes);
}
END_TEST

START_TEST(one_plan_serves_every_learning_rate) {
  float values[] = {8, 1};
  opf_tensor param = FLOATS(values, 1);
  const opf_tensor slope = FLOATS(values + 1, 1);
  OK(opf_sgd(context, &param, &slope, 1, NULL, &(opf_sgd_options){.lr = 2}));
  const long calls = ledger.calls;
  OK(opf_sgd(context, &param, &slope, 2, NULL, &(opf_sgd_options){.lr = 0.5}));
  HOLDS(&param, 5.5);
  ck_assert_int_eq(ledger.calls, calls);
}
END_TEST

START_TEST(an_uncached_allocator_gets_memory_straight_back) {
  close_context();
  context = opf_context_new(&(opf_allocator){allocate_counted, release_counted, NULL, true});
  opf_tensor x = drawn(OPF_TYPE_F32, SHAPE(1024));
  const long live = ledger.live;
  opf_tensor_release(&x);
  ck_assert_int_lt(ledger.live, live);
  ck_assert_uint_eq(opf_memory(context).free_bytes, 0);
}
END_TEST

static void *allocate_off_line(void *user, size_t bytes) {
  ++*(long *)user;
  return (char *)allocate_counted(NULL, bytes + 16) + 16;
}

static void release_off_line(void *user, void *memory) { release_counted(user, (char *)memory - 16); }

START_TEST(an_allocator_need_not_align_to_a_cache_line) {
  long calls = 0;
  workload usual = {.context = context};
  workload w = {.context = opf_context_new(&(opf_allocator){allocate_off_line, release_off_line, &calls, false})};
  OK(run_workload(&usual, 20, 2));
  OK(run_workload(&w, 20, 2));
  ck_assert_mem_eq(w.at[FILTERS].data, usual.at[FILTERS].data, opf_tensor_bytes(&w.at[FILTERS]));
  ck_assert_int_gt(calls, 0);
  opf_context_free(w.context);
}
END_TEST

static int train(void) {
  workload w = {.context = context};
  return run_workload(&w, 6, 1);
}

static int use_wrappers_and_dlpack(void) {
  float values[] = {1, 2, 3, 4};
  const opf_tensor x = FLOATS(values, 2, 2);
  opf_tensor y = {0};
  opf_backend *cpu = opf_cpu_backend(context, NULL, 2);
  opf_backend *compare = opf_compare_backend(cpu, opf_reference_backend(context), NULL, NULL);
  opf_backend *stats = opf_stats_backend(opf_trace_backend(compare, keep_line, NULL));
  const int status = opf_use(context, stats) ? OPF_NO_MEMORY : opf_matmul(context, &x, &x, &y);
  DLManagedTensor *exported = status ? NULL : opf_to_dlpack(context, &y);
  if (!exported) {
    return status ? status : OPF_NO_MEMORY;
  }
  opf_tensor back = {0};
  const int imported = opf_from_dlpack(context, exported, &back);
  if (imported != OPF_OK) {
    exported->deleter(exported);
  }
  opf_tensor_release(&back);
  return imported;
}

START_TEST(any_allocation_may_fail) { fail_each_allocation(_i % 2 ? train : use_wrappers_and_dlpack, _i / 2); }
END_TEST

START_TEST(an_output_is_untouched_when_memory_runs_out) {
  float values[] = {1, 2, 3, 4};
  opf_tensor x = FLOATS(values, 2, 2);
  int failures = 0;
  for (ledger.failing_call = ledger.calls + 1; opf_matmul(context, &x, &x, &x) != OPF_OK; failures++) {
    HOLDS(&x, 1, 2, 3, 4);
    opf_memory_reset(context, false);
    ledger.failing_call = ledger.calls + 1 + failures;
  }
  HOLDS(&x, 7, 10, 15, 22);
  ck_assert_int_gt(failures, 2);
}
END_TEST

int main(void) {
  TCase *tests = tests_with_context();
  tcase_add_test(tests, bytes_move_between_busy_and_free);
  tcase_add_test(tests, the_smallest_free_block_that_fits_is_taken);
  tcase_add_loop_test(tests, a_reset_takes_every_tensor_back, 0, 2);
  tcase_add_loop_test(tests, a_steady_loop_makes_no_allocation, 0, 3);
  tcase_add_test(tests, one_plan_serves_every_learning_rate);
  tcase_add_test(tests, an_uncached_allocator_gets_memory_straight_back);
  tcase_add_test(tests, an_allocator_need_not_align_to_a_cache_line);
  tcase_add_loop_test(tests, any_allocation_may_fail, 0, 4);
  tcase_add_test(tests, an_output_is_untouched_when_memory_runs_out);
  return run_suite("library: memory", tests);
}
