/* Real threads, under ThreadSanitizer: no race, and the same bits from any number of them. */
#include "run_suite.h"
#include "team.h"
#include <pthread.h>
#include <stdlib.h>

enum { MOST_BATCH = 7, IMAGE = 16 * 40 * 40, FILTERS = 32 * 16 * 9, WEIGHTS = 12800 * 16, MOST_THREADS = 5 };

typedef struct {
  float filters[FILTERS], weights[WEIGHTS], loss;
} results;

typedef struct {
  opf_task task;
  void *context;
  size_t part;
} job;

static float x[MOST_BATCH * IMAGE];
static const int32_t label[MOST_BATCH] = {3, 1, 4, 1, 5, 9, 2};
static results alone, together;
static int calls;

static void *do_job(void *argument) {
  const job *given = argument;
  given->task(given->context, given->part);
  return NULL;
}

static void on_new_threads(void *pool, opf_task task, void *context, size_t parts) {
  pthread_t threads[MOST_THREADS];
  job jobs[MOST_THREADS];
  ck_assert_ptr_eq(pool, &calls);
  ck_assert_uint_le(parts, MOST_THREADS);
  calls++;
  for (size_t part = 0; part < parts; part++) {
    jobs[part] = (job){task, context, part};
    ck_assert_int_eq(pthread_create(&threads[part], NULL, do_job, &jobs[part]), 0);
  }
  for (size_t part = 0; part < parts; part++) {
    pthread_join(threads[part], NULL);
  }
}

static team_args arguments(results *into, int64_t batch, int64_t threads) {
  return (team_args){.batch = batch,
                     .x = x,
                     .label = label,
                     .filters = into->filters,
                     .weights = into->weights,
                     .loss = &into->loss,
                     .threads = threads};
}

static int train(team_args a) {
  for (int i = 0; i < MOST_BATCH * IMAGE; i++) {
    x[i] = (float)(i % 101) / 50 - 1;
  }
  a.workspace = aligned_alloc(64, team_workspace_size(&a));
  a.optimizer = calloc(1, team_optimizer_size());
  int status = team_init(&a);
  status = status ? status : team_train_step(&a);
  free(a.workspace);
  free(a.optimizer);
  return status;
}

START_TEST(any_number_gives_the_same_bits) {
  const int64_t batch = _i % 2 ? 1 : MOST_BATCH;
  team_args a = arguments(&together, batch, _i / 2);
  a.parallel_for = on_new_threads;
  a.pool = &calls;
  ck_assert_int_eq(train(arguments(&alone, batch, 0)), OPF_OK);
  ck_assert_int_eq(train(a), OPF_OK);
  ck_assert_int_gt(calls, 0);
  ck_assert_mem_eq(&alone, &together, sizeof alone);
}
END_TEST

START_TEST(without_a_parallel_for_the_caller_does_it_all) {
  ck_assert_int_eq(train(arguments(&alone, 2, 0)), OPF_OK);
  ck_assert_int_eq(train(arguments(&together, 2, 4)), OPF_OK);
  ck_assert_mem_eq(&alone, &together, sizeof alone);
}
END_TEST

START_TEST(a_workspace_for_fewer_threads_is_refused) {
  team_args a = arguments(&alone, 2, 1);
  a.workspace_size = team_workspace_size(&a);
  a.threads = 4;
  ck_assert_int_eq(train(a), OPF_SMALL_WORKSPACE);
  ck_assert_int_eq(train(arguments(&alone, 2, -1)), OPF_BAD_SIZE);
}
END_TEST

int main(void) {
  TCase *tests = tcase_create("threads");
  tcase_add_loop_test(tests, any_number_gives_the_same_bits, 4, 2 * MOST_THREADS + 2);
  tcase_add_test(tests, without_a_parallel_for_the_caller_does_it_all);
  tcase_add_test(tests, a_workspace_for_fewer_threads_is_refused);
  return run_suite("threads", tests);
}
