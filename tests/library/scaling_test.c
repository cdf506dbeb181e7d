/* Calls whose work is long. The fixture's allocator and the counts of operations bound their cost, without a clock. */
#include "fixture.h"

static opf_tensor new_filled(float value, int rank, const int64_t *shape) {
  opf_tensor tensor = {};
  OK(opf_tensor_new(context, OPF_TYPE_F32, rank, shape, &tensor));
  for (int64_t index = count_of(&tensor) - 1; index >= 0; index--) {
    set(&tensor, index, value);
  }
  return tensor;
}

/* The sequence is longer than an unrolled plan may be. With zero weights, each step of a GRU halves its state. */
START_TEST(a_long_recurrence_is_not_unrolled) {
  constexpr int64_t LENGTH = 300'000;
  const opf_tensor x = new_filled(1, SHAPE(LENGTH, 1, 1));
  const opf_tensor weights = new_filled(0, SHAPE(2, 3, 1));
  const opf_tensor initial_h = new_filled(8, SHAPE(2, 1, 1));
  const opf_tensor lengths = opf_tensor_wrap((int32_t[]){2}, OPF_TYPE_I32, SHAPE(1));
  opf_gru_options options = opf_gru_defaults();
  options.direction = "bidirectional";
  options.linear_before_reset = _i;
  opf_tensor y = {};
  opf_tensor y_h = {};
  OK(opf_gru(context, &x, &weights, &weights, nullptr, &lengths, &initial_h, &options, &y, &y_h));
  HOLDS(&y_h, 2, 2);
  ck_assert(get(&y, 0) == 4 && get(&y, 1) == 2 && get(&y, 2) == 2 && get(&y, 3) == 4 && get(&y, 4) == 0);
}
END_TEST

START_TEST(many_outputs_are_checked_for_overlap) {
  constexpr int COUNT = 20'000;
  static float values[COUNT];
  static float reversed[COUNT];
  static opf_tensor parts[COUNT];
  static opf_tensor *outputs[COUNT];
  for (int index = 0; index < COUNT; index++) {
    values[index] = (float)index;
    parts[index] = FLOATS(&reversed[COUNT - 1 - index], 1);
    outputs[index] = &parts[index];
  }
  const opf_tensor x = FLOATS(values, COUNT);
  opf_split_options options = opf_split_defaults();
  options.num_outputs = COUNT;
  OK(opf_split(context, &x, &options, COUNT, outputs));
  for (int index = 0; index < COUNT; index++) {
    ck_assert(reversed[COUNT - 1 - index] == values[index]);
  }
  parts[7].data = parts[15'000].data;
  REFUSED(opf_split(context, &x, &options, COUNT, outputs), OPF_BAD_SIZE, "output 15000 overlaps");
  parts[7].data = &values[9];
  REFUSED(opf_split(context, &x, &options, COUNT, outputs), OPF_BAD_SIZE, "output 7 overlaps");
}
END_TEST

/* Negative probabilities make the running sum fall, so the first position that reaches a draw is not the only one. */
START_TEST(many_draws_do_not_each_read_every_class) {
  constexpr int CLASS_COUNT = 5'001;
  constexpr int DRAW_COUNT = 700;
  const opf_tensor probabilities = drawn(OPF_TYPE_F32, SHAPE(CLASS_COUNT));
  const opf_tensor draws = new_filled(0, SHAPE(DRAW_COUNT));
  for (int index = 0; index < DRAW_COUNT; index++) {
    set(&draws, index, index - 20);
  }
  opf_tensor y = {};
  OK(opf_sample_cdf(context, &probabilities, &draws, &y));
  ck_assert_int_lt(opf_last_call(context).operations, CLASS_COUNT * DRAW_COUNT / 4);
  for (int index = 0; index < DRAW_COUNT; index++) {
    int expected = 0;
    double sum = get(&probabilities, 0);
    while (sum < get(&draws, index) && expected < CLASS_COUNT - 1) {
      sum += get(&probabilities, ++expected);
    }
    ck_assert_int_eq((int)get(&y, index), expected);
  }
}
END_TEST

int main() {
  TCase *tests = tests_with_context();
  tcase_add_loop_test(tests, a_long_recurrence_is_not_unrolled, 0, 2);
  tcase_add_test(tests, many_outputs_are_checked_for_overlap);
  tcase_add_test(tests, many_draws_do_not_each_read_every_class);
  return run_suite("library: scaling", tests);
}
