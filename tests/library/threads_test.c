/* Built with ThreadSanitizer. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include "run_suite.h"
#include "workload.h"
#include <dlfcn.h>
#include <pthread.h>
#include <pthreadpool.h>
#include <sanitizer/tsan_interface.h>
#include <string.h>

enum { WORKERS = 4, SIDE = 96, STEPS = 3 };

typedef struct {
  workload work;
  int threads, status;
  opf_tally total;
} worker;

typedef struct {
  pthreadpool_task_1d_t task;
  void *argument;
  char finish;
} job;

static void run_task(void *argument, size_t part) {
  job *self = argument;
  __tsan_acquire(self);
  self->task(self->argument, part);
  __tsan_release(&self->finish);
}

/* The pool is not instrumented, so this tells the sanitizer what it promises: parts run within the call. */
void pthreadpool_parallelize_1d(pthreadpool_t threadpool, pthreadpool_task_1d_t function, void *context, size_t range,
                                uint32_t flags) {
  __typeof__(&pthreadpool_parallelize_1d) real = dlsym(RTLD_NEXT, __func__);
  job shared = {function, context, 0};
  __tsan_release(&shared);
  real(threadpool, run_task, &shared, range, flags);
  __tsan_acquire(&shared.finish);
}

static void *work(void *argument) {
  worker *self = argument;
  opf_context *context = self->work.context = opf_context_new(NULL);
  opf_backend *stats = opf_stats_backend(opf_cpu_backend(context, NULL, self->threads));
  opf_use(context, stats);
  opf_tensor unused = {0};
  self->status = opf_add(context, NULL, NULL, &unused) == OPF_OK;
  self->status = self->status ? self->status : run_workload(&self->work, SIDE, STEPS);
  self->total = opf_stats(stats, NULL, false);
  return NULL;
}

/* The first time each has one thread, and the second time a pool of its own. */
START_TEST(contexts_on_threads_give_the_bits_of_one_alone) {
  worker alone = {.threads = 1};
  worker workers[WORKERS];
  pthread_t threads[WORKERS];
  for (int which = 0; which < WORKERS; which++) {
    workers[which] = (worker){.threads = 1 + _i * which};
    ck_assert_int_eq(pthread_create(&threads[which], NULL, work, &workers[which]), 0);
  }
  work(&alone);
  ck_assert_int_eq(alone.status, OPF_OK);
  const opf_tensor *expected = &alone.work.at[FILTERS];
  for (int which = 0; which < WORKERS; which++) {
    pthread_join(threads[which], NULL);
    ck_assert_int_eq(workers[which].status, OPF_OK);
    ck_assert_int_eq(workers[which].total.calls, alone.total.calls);
    ck_assert_mem_eq(workers[which].work.at[FILTERS].data, expected->data, opf_tensor_bytes(expected));
    opf_context_free(workers[which].work.context);
  }
  opf_context_free(alone.work.context);
}
END_TEST

START_TEST(a_bad_index_on_any_thread_fails_the_call) {
  enum { COUNT = 1 << 18 };
  static int64_t places[COUNT];
  float values[] = {1, 2};
  opf_context *context = opf_context_new(NULL);
  const opf_tensor data = opf_tensor_wrap(values, OPF_TYPE_F32, 1, (int64_t[]){2});
  const opf_tensor indices = opf_tensor_wrap(places, OPF_TYPE_I64, 1, (int64_t[]){COUNT});
  opf_tensor y = {0};
  opf_use(context, opf_cpu_backend(context, NULL, 3));
  ck_assert_int_eq(opf_gather(context, &data, &indices, NULL, &y), OPF_OK);
  for (int place = 0; place < COUNT; place += COUNT / 3) {
    places[place] = 2;
    ck_assert_int_eq(opf_gather(context, &data, &indices, NULL, &y), OPF_BAD_INDEX);
    places[place] = 0;
  }
  opf_context_free(context);
}
END_TEST

int main(void) {
  TCase *tests = tcase_create("library");
  tcase_add_loop_test(tests, contexts_on_threads_give_the_bits_of_one_alone, 0, 2);
  tcase_add_test(tests, a_bad_index_on_any_thread_fails_the_call);
  return run_suite("library: threads", tests);
}
