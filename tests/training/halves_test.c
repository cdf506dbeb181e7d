/* train_gradients and train_update, and the tensor list, on the kernels of halves.yaml. It is built for each target. */
#include "layers.h"
#include "mixed.h"
#include "run_suite.h"
#include "sequence.h"
#include <math.h>
#include <stdlib.h>

enum { ROWS = 300, MOST_TENSORS = 32, MOST_BYTES = 4096, EVERY_ROLE = 255 };

typedef struct {
  opf_tensor_info list[MOST_TENSORS];
  size_t count;
  void *memory[5];
} instance;

static void *junk(size_t bytes) { return memset(aligned_alloc(64, bytes), 0xff, bytes); }

static void backwards(void *pool, opf_task task, void *context, size_t parts) {
  (void)pool;
  while (parts-- > 0) {
    task(context, parts);
  }
}

static void fill_inputs(const instance *made) {
  for (const opf_tensor_info *info = made->list; info < made->list + made->count; info++) {
    for (size_t i = 0; opf_is_chosen(info, OPF_ROLE_INPUT | OPF_ROLE_CONST) && i < opf_info_bytes(info) / 4; i++) {
      if (info->type == OPF_DTYPE_I32) {
        ((int32_t *)info->data)[i] = (int32_t)(i * i / 5 % 3);
      } else {
        ((float *)info->data)[i] = sinf((float)(i * i % 1009));
      }
    }
  }
}

#define START(kernel, KERNEL, a, made, rows, team)                                                                     \
  kernel##_args a = {.n = (rows), .threads = (team), .parallel_for = backwards};                                       \
  instance made = {.count = KERNEL##_TENSOR_COUNT};                                                                    \
  (made).memory[0] = (a).prepared = junk(kernel##_prepared_size());                                                    \
  (made).memory[1] = (a).workspace = junk(kernel##_workspace_size(&(a)));                                              \
  (made).memory[2] = (a).optimizer = calloc(1, kernel##_optimizer_size());                                             \
  (made).memory[3] = (a).gradients = junk(kernel##_gradients_size());                                                  \
  ck_assert_int_eq(kernel##_tensors(&(a), (made).list), OPF_OK);                                                       \
  (made).memory[4] = junk(opf_place((made).list, (made).count, EVERY_ROLE, NULL));                                     \
  opf_place((made).list, (made).count, EVERY_ROLE, (made).memory[4]);                                                  \
  fill_inputs(&(made));                                                                                                \
  ck_assert(kernel##_init(&(a)) == OPF_OK && kernel##_prepare(&(a)) == OPF_OK)

static void finish(instance *made, int release_status) {
  ck_assert_int_eq(release_status, OPF_OK);
  for (int block = 0; block < 5; block++) {
    free(made->memory[block]);
  }
}

static double element(const opf_tensor_info *info, size_t i) {
  switch (info->type) {
  case OPF_DTYPE_F32:
    return ((const float *)info->data)[i];
  case OPF_DTYPE_F64:
    return ((const double *)info->data)[i];
  case OPF_DTYPE_I32:
    return ((const int32_t *)info->data)[i];
  default:
    return (double)((const int64_t *)info->data)[i];
  }
}

static void assert_scaled(const instance *actual, const instance *wanted, unsigned which, double scale, double share) {
  for (size_t tensor = 0; tensor < wanted->count; tensor++) {
    const opf_tensor_info *info = &wanted->list[tensor];
    const size_t count = opf_is_chosen(info, which) ? opf_info_bytes(info) / opf_dtype_bytes(info->type) : 0;
    double largest = 0;
    for (size_t i = 0; i < count; i++) {
      largest = fmax(largest, fabs(element(info, i)));
    }
    for (size_t i = 0; i < count; i++) {
      if (!(fabs(element(&actual->list[tensor], i) - scale * element(info, i)) <= share * largest)) {
        ck_abort_msg("%s[%zu] is %g, not %g", info->name, i, element(&actual->list[tensor], i),
                     scale * element(info, i));
      }
    }
  }
}

#define HALVES_MAKE_A_STEP(kernel, KERNEL)                                                                             \
  START_TEST(kernel##_takes_the_same_step_in_halves) {                                                                 \
    START(kernel, KERNEL, whole, fused, ROWS, 1);                                                                      \
    START(kernel, KERNEL, apart, halved, ROWS, 1);                                                                     \
    START(kernel, KERNEL, team, shared, ROWS, 3);                                                                      \
    const float rate = 0.02F;                                                                                          \
    for (int step = 0; step < 3; step++) {                                                                             \
      whole.lr = apart.lr = team.lr = step == 1 ? &rate : NULL;                                                        \
      ck_assert_int_eq(kernel##_train_step(&whole), OPF_OK);                                                           \
      ck_assert(kernel##_train_gradients(&apart) == OPF_OK && kernel##_train_update(&apart) == OPF_OK);                \
      ck_assert(kernel##_train_gradients(&team) == OPF_OK && kernel##_train_update(&team) == OPF_OK);                  \
      assert_scaled(&halved, &fused, OPF_CHECKPOINT | OPF_ROLE_OUTPUT, 1, 1e-5);                                       \
      assert_scaled(&shared, &halved, EVERY_ROLE, 1, 0);                                                               \
    }                                                                                                                  \
    ck_assert(((const unsigned char *)whole.gradients)[0] == 0xff && apart.step == 3);                                 \
    finish(&fused, kernel##_release(&whole));                                                                          \
    finish(&halved, kernel##_release(&apart));                                                                         \
    finish(&shared, kernel##_release(&team));                                                                          \
  }                                                                                                                    \
  END_TEST

HALVES_MAKE_A_STEP(layers, LAYERS)
HALVES_MAKE_A_STEP(sequence, SEQUENCE)
HALVES_MAKE_A_STEP(mixed, MIXED)
#ifdef LARGE
#include "image.h"
#include "text.h"
HALVES_MAKE_A_STEP(image, IMAGE)
HALVES_MAKE_A_STEP(text, TEXT)
#endif

START_TEST(gradients_lie_in_declared_order_with_zeros_between) {
  START(mixed, MIXED, a, made, 1, 1);
  memcpy((float *)a.x, (float[]){1, 2, -4}, 3 * sizeof(float));
  static const struct {
    float narrow[3], gap;
    double wide[3];
    float idle[2], rest[4];
  } wanted = {.narrow = {12, 24, -48}, .wide = {4, 8, -16}};
  ck_assert(mixed_gradients_size() == sizeof wanted && MIXED_GRADIENTS_SIZE == 64);
  ck_assert_int_eq(mixed_train_gradients(&a), OPF_OK);
  ck_assert_mem_eq(a.gradients, &wanted, sizeof wanted);
  ck_assert(a.narrow[0] == 2 && a.loss[0] == -12 && a.step == 1);
  ck_assert_mem_eq(a.optimizer, (char[MIXED_OPTIMIZER_SIZE]){0}, MIXED_OPTIMIZER_SIZE);

  a.x = NULL, a.loss = NULL;
  ck_assert(mixed_train_update(&a) == OPF_OK && mixed_train_update(&a) == OPF_OK);
  ck_assert(a.narrow[2] == 8 && a.wide[0] == 2.5 && a.idle[0] == 5 && a.whole[0] == 7 && a.step == 1);
  ck_assert_mem_eq(a.gradients, &wanted, sizeof wanted);
  finish(&made, mixed_release(&a));
}
END_TEST

START_TEST(accumulation_adds_and_an_error_adds_nothing) {
  START(layers, LAYERS, once, single, ROWS, 1);
  START(layers, LAYERS, a, made, ROWS, 1);
  ck_assert(layers_train_gradients(&once) == OPF_OK && layers_train_gradients(&a) == OPF_OK);
  a.accumulate = 1, a.step = 0;
  ck_assert_int_eq(layers_train_gradients(&a), OPF_OK);
  assert_scaled(&made, &single, OPF_ROLE_GRADIENT, 2, 1e-6);

  const float first_loss = *a.loss;
  ck_assert(layers_train_gradients(&a) == OPF_OK && *a.loss != first_loss); /* dropout draws anew */

  unsigned char before[MOST_BYTES];
  memcpy(before, a.gradients, LAYERS_GRADIENTS_SIZE);
  ((int32_t *)a.label)[ROWS - 1] = 3;
  ck_assert(layers_train_gradients(&a) == OPF_BAD_INDEX && a.step == 2);
  ck_assert_mem_eq(before, a.gradients, LAYERS_GRADIENTS_SIZE);
  a.gradients = NULL;
  ck_assert(layers_train_gradients(&a) == OPF_NULL_POINTER && layers_train_update(&a) == OPF_NULL_POINTER);
  finish(&single, layers_release(&once));
  finish(&made, layers_release(&a));
}
END_TEST

START_TEST(the_update_clips_the_joint_norm_and_spares_some_params_decay) {
  START(sequence, SEQUENCE, a, made, 2, 1);
  float *gradients = memset(a.gradients, 0, SEQUENCE_GRADIENTS_SIZE);
  gradients[0] = 3, gradients[12] = 4;
  a.table[0] = a.w[0] = a.r[0] = 1;
  ck_assert_int_eq(sequence_train_update(&a), OPF_OK);
  ck_assert_float_eq_tol(a.table[0], 1 - 0.1 * 0.3, 1e-6);
  ck_assert_float_eq_tol(a.w[0], 1 - 0.1 * (0.4 + 0.1), 1e-6);
  ck_assert_float_eq_tol(a.r[0], 1 - 0.1 * 0.1, 1e-6);
  gradients[0] = 0.25F, gradients[12] = 0;
  ck_assert_int_eq(sequence_train_update(&a), OPF_OK);
  ck_assert_float_eq_tol(a.table[0], 0.97 - 0.1 * (0.9 * 0.3 + 0.25), 1e-6);
  finish(&made, sequence_release(&a));
}
END_TEST

START_TEST(the_list_names_and_places_every_tensor) {
  static const char *const names[] = {"token",
                                      "table",
                                      "w",
                                      "r",
                                      "last",
                                      "loss",
                                      "gradients.table",
                                      "gradients.w",
                                      "gradients.r",
                                      "optimizer.updates",
                                      "optimizer.table.momentum_buffer",
                                      "optimizer.w.momentum_buffer",
                                      "optimizer.r.momentum_buffer",
                                      "control.seed",
                                      "control.step"};
  START(sequence, SEQUENCE, a, made, 5, 1);
  ck_assert_int_eq(made.count, sizeof names / sizeof *names);
  for (size_t i = 0; i < made.count; i++) {
    ck_assert_str_eq(made.list[i].name, names[i]);
  }
  const opf_tensor_info *last = &made.list[4];
  ck_assert(last->role == OPF_ROLE_STATE && last->type == OPF_DTYPE_F32 && last->data == a.last && last->rank == 3);
  ck_assert(last->shape[0] == 1 && last->shape[1] == 5 && last->shape[2] == 4);
  ck_assert(made.list[7].data == (float *)a.gradients + 12 && made.list[14].data == &a.step);
  ck_assert(sequence_train_step(&a) == OPF_OK && element(&made.list[9], 0) == 1);
  ck_assert_int_eq(opf_place(made.list, made.count, EVERY_ROLE, NULL), 64);
  a.optimizer = NULL;
  ck_assert(sequence_tensors(&a, made.list) == OPF_OK && made.list[11].data == NULL);
  a.n = -1;
  ck_assert(sequence_tensors(&a, made.list) == OPF_BAD_SIZE && sequence_tensors(&a, NULL) == OPF_NULL_POINTER);
  finish(&made, sequence_release(&a));
}
END_TEST

int main(void) {
  TCase *tests = tcase_create("halves");
  tcase_add_test(tests, layers_takes_the_same_step_in_halves);
  tcase_add_test(tests, sequence_takes_the_same_step_in_halves);
  tcase_add_test(tests, mixed_takes_the_same_step_in_halves);
#ifdef LARGE
  tcase_add_test(tests, image_takes_the_same_step_in_halves);
  tcase_add_test(tests, text_takes_the_same_step_in_halves);
#endif
  tcase_add_test(tests, gradients_lie_in_declared_order_with_zeros_between);
  tcase_add_test(tests, accumulation_adds_and_an_error_adds_nothing);
  tcase_add_test(tests, the_update_clips_the_joint_norm_and_spares_some_params_decay);
  tcase_add_test(tests, the_list_names_and_places_every_tensor);
  return run_suite("training", tests);
}
