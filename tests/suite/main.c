/* Runs one generated shard of cases, each in a process of its own. */
#include "cases.h"
#include "run_suite.h"

START_TEST(matches_its_reference) {
  const char *problem = problem_of_case(_i);
  ck_assert_msg(!problem, "%s", problem);
}
END_TEST

START_TEST(gives_the_known_values) {
  const char *problem = problem_of_witness(_i);
  ck_assert_msg(!problem, "%s", problem);
}
END_TEST

int main(void) {
  TCase *tests = tcase_create("kernels");
  tcase_add_loop_test(tests, matches_its_reference, 0, case_count);
  tcase_add_loop_test(tests, gives_the_known_values, 0, witness_count);
  return run_suite("ops", tests);
}
