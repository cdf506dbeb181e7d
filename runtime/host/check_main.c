/* The program behind `opforge check`. Its arguments are a seed and the run-time sizes. */
#include "instance.h"
#include "verify.h"
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  if (argc != 2 + opf_kernels[0]->size_count) {
    return 2;
  }
  int64_t *sizes = opf_parse_sizes(opf_kernels[0], argv + 2);
  const opf_verdict verdict = opf_check(opf_kernels[0], opf_kernels[1], sizes, strtoull(argv[1], NULL, 10));
  free(sizes);
  if (!verdict.passed) {
    printf("%s\n", verdict.message);
    return 1;
  }
  printf("the worst error is %.2g of its bound\n", verdict.worst);
  return 0;
}
