/* Runs one generated shard on another architecture, for which Check is not at hand. */
#include "cases.h"
#include <stdio.h>

int main(void) {
  int failures = 0;
  for (int number = 0; number < case_count + witness_count; number++) {
    const char *problem = number < case_count ? problem_of_case(number) : problem_of_witness(number - case_count);
    if (problem) {
      printf("%s\n", problem);
      failures++;
    }
  }
  printf("Checks: %d, Failures: %d\n", case_count + witness_count, failures);
  return failures != 0;
}
