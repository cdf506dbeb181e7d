#ifndef RUN_SUITE_H
#define RUN_SUITE_H

#include <check.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

static inline int run_suite(const char *name, TCase *tests) {
  Suite *suite = suite_create(name);
  tcase_set_timeout(tests, 120);
  suite_add_tcase(suite, tests);
  SRunner *runner = srunner_create(suite);
  srunner_run_all(runner, CK_ENV);
  const int failed = srunner_ntests_failed(runner);
  srunner_free(runner);
  return failed != 0;
}

#endif
