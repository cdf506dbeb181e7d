/* What depends on more than a call's inputs: random numbers, training, and state. The kernels are in modes.yaml. */
#include "cached.h"
#include "draws.h"
#include "regularised.h"
#include "run_suite.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 200000, BINS = 20 };

static _Alignas(64) char workspace[1 << 24];
static float even[COUNT], other[COUNT], gaussian[COUNT], coins[COUNT], earlier[COUNT];
static int32_t classes[COUNT];

static void draw(int64_t count, uint64_t seed, int64_t step) {
  const draws_args a = {count,        even,        other, gaussian, coins, classes, .workspace = workspace,
                        .seed = seed, .step = step};
  ck_assert_int_eq(draws_forward(&a), OPF_OK);
}

/* Pearson's test, at five standard deviations. */
static void assert_counts(const int *counts, const double *chances, int bins) {
  double statistic = 0;
  for (int bin = 0; bin < bins; bin++) {
    statistic += pow(counts[bin] - COUNT * chances[bin], 2) / (COUNT * chances[bin]);
  }
  ck_assert_double_lt(statistic, bins - 1 + 5 * sqrt(2.0 * (bins - 1)));
}

static void assert_even(const int *counts, int bins) {
  double chances[BINS * BINS];
  for (int bin = 0; bin < bins; bin++) {
    chances[bin] = 1.0 / bins;
  }
  assert_counts(counts, chances, bins);
}

static int bin_of(float value) {
  if (!(value >= -1 && value < 3)) {
    ck_abort_msg("%g is out of range", value);
  }
  return (int)((value + 1.0) / 4 * BINS);
}

static void assert_independent(const float *a, const float *b, int lag) {
  int counts[BINS * BINS] = {0};
  for (int i = 0; i < COUNT; i++) {
    counts[bin_of(a[i]) * BINS + bin_of(b[(i + lag) % COUNT])]++;
  }
  assert_even(counts, BINS * BINS);
}

START_TEST(draws_have_their_distributions) {
  int quantiles[BINS] = {0};
  int sides[2] = {0};
  int picks[5] = {0};
  int far = 0;
  draw(COUNT, (uint64_t)_i, 0);
  for (int i = 0; i < COUNT; i++) {
    quantiles[(int)(0.5 * erfc((1.0 - gaussian[i]) / (2 * sqrt(2))) * BINS)]++;
    far += fabsf(gaussian[i] - 1) > 6;
    sides[coins[i] == 1]++;
    picks[classes[i]]++;
  }
  assert_even(quantiles, BINS);
  assert_counts((int[]){far, COUNT - far}, (double[]){erfc(3 / sqrt(2)), erf(3 / sqrt(2))}, 2);
  assert_counts(sides, (double[]){0.8, 0.2}, 2);
  ck_assert_int_eq(picks[0], 0);
  assert_counts(picks + 1, (double[]){0.1, 0.2, 0.3, 0.4}, 4);
}
END_TEST

START_TEST(neighbours_ops_seeds_and_steps_are_independent) {
  draw(COUNT, 1, 1);
  memcpy(earlier, even, sizeof even);
  assert_independent(even, other, 0);
  for (int lag = 1; lag <= 1024; lag *= 4) {
    assert_independent(even, even, lag);
  }
  draw(COUNT, 2, 1);
  assert_independent(earlier, even, 0);
  draw(COUNT, 1, 2);
  assert_independent(earlier, even, 0);
}
END_TEST

START_TEST(a_seed_and_a_step_decide_the_stream) {
  draw(COUNT, 7, 3);
  memcpy(earlier, gaussian, sizeof gaussian);
  draw(13, 7, 3);
  ck_assert_mem_eq(earlier, gaussian, 13 * sizeof(float));
  /* Worked out from the hashes of ops.yaml, with whole numbers. */
  ck_assert_float_eq(even[0], -1 + 4.0F * 2975074.0F * 0x1p-24F);
  ck_assert_float_eq(even[12], -1 + 4.0F * 8024888 * 0x1p-24F);
}
END_TEST

START_TEST(dropout_and_batch_norm_train_only_in_training) {
  float scale = 1;
  float mean = 0;
  float variance = 1;
  for (int i = 0; i < COUNT; i++) {
    even[i] = i % 2 ? 6 : 3;
  }
  regularised_args a = {COUNT, even, &scale, &mean, &variance, gaussian, other, .workspace = workspace};
  a.optimizer = calloc(1, regularised_optimizer_size());
  ck_assert_int_eq(regularised_forward(&a), OPF_OK);
  ck_assert(mean == 0 && variance == 1 && gaussian[0] == 3);
  ck_assert_mem_eq(other, even, sizeof even);

  ck_assert_int_eq(regularised_train_step(&a), OPF_OK);
  ck_assert(fabsf(mean - 0.45F) < 1e-6 && fabsf(variance - 1.125F) < 1e-6 && fabsf(gaussian[0] + 1) < 1e-6);
  memcpy(earlier, other, sizeof other);
  ck_assert_int_eq(regularised_train_step(&a), OPF_OK);
  int pairs[4] = {0};
  int misscaled = 0;
  for (int i = 0; i < COUNT; i++) {
    pairs[2 * (earlier[i] != 0) + (other[i] != 0)]++;
    misscaled += other[i] != 0 && fabsf(other[i] - even[i] / 0.75F) > 1e-6;
  }
  ck_assert_int_eq(misscaled, 0);
  assert_counts(pairs, (double[]){1 / 16.0, 3 / 16.0, 3 / 16.0, 9 / 16.0}, 4);
  free(a.optimizer);
}
END_TEST

START_TEST(a_cache_takes_only_good_updates) {
  const float key[6] = {1, 2, 3, 4, 5, 6};
  int32_t slots[2] = {3, 0};
  float keys[24] = {0};
  float values[24] = {0};
  float total = 0;
  cached_args a = {2, key, slots, keys, values, &total, .workspace = workspace};
  ck_assert_int_eq(cached_forward(&a), OPF_OK);
  ck_assert(keys[6] == 1 && keys[20] == 6 && values[9] == 1 && values[14] == 6 && total == 42);
  a.position = 4;
  ck_assert_int_eq(cached_forward(&a), OPF_BAD_SIZE);
  a.position = 0, slots[0] = 0, slots[1] = 4;
  ck_assert_int_eq(cached_forward(&a), OPF_BAD_INDEX);
  ck_assert(keys[0] == 0 && values[0] == 0);
}
END_TEST

int main(void) {
  TCase *tests = tcase_create("modes");
  tcase_add_loop_test(tests, draws_have_their_distributions, 0, 3);
  tcase_add_test(tests, neighbours_ops_seeds_and_steps_are_independent);
  tcase_add_test(tests, a_seed_and_a_step_decide_the_stream);
  tcase_add_test(tests, dropout_and_batch_norm_train_only_in_training);
  tcase_add_test(tests, a_cache_takes_only_good_updates);
  return run_suite("modes", tests);
}
