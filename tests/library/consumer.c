/* A user's program, which is both C11 and C++. */
#include <opforge.h>

int main(void) {
  float values[] = {1, 2, 3, 4};
  const int64_t shape[] = {2, 2};
  opf_context *context = opf_context_new(NULL);
  opf_tensor x = opf_tensor_wrap(values, OPF_TYPE_F32, 2, shape);
  const int status = opf_matmul(context, &x, &x, &x);
  opf_context_free(context);
  return status != OPF_OK || values[0] != 7 || values[3] != 22;
}
