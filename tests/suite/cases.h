#ifndef CASES_H
#define CASES_H

#include <stdint.h>

typedef struct {
  int tested; /* its position in opf_kernels, where its reference follows it */
  uint64_t seed;
  int64_t sizes[10];
} kernel_case;

enum { ALL_THE_SAME = -1 };

/* For each field, the values that it is given or should end with. */
typedef struct {
  int tested;
  int status;
  struct {
    int count;
    const double *values;
  } fields[10];
} witness;

extern const witness witnesses[];
extern const int witness_count;
extern const kernel_case cases[];
extern const int case_count;

/* Null if it passes. */
const char *problem_of_case(int number);
const char *problem_of_witness(int number);

#endif
