/* Ranks and options drawn at run time, against loops written out here. */
#include "fixture.h"

enum { DRAWS = 200 };

static void fill(opf_tensor *tensor) { *tensor = drawn(tensor->type, tensor->rank, tensor->shape); }

static opf_tensor random_shape(void) {
  static const opf_element types[] = {OPF_TYPE_F32, OPF_TYPE_F32, OPF_TYPE_F64, OPF_TYPE_I32};
  opf_tensor tensor = {.type = types[draw(0, 3)], .rank = draw(0, OPF_RANK_LIMIT)};
  for (int axis = 0; axis < tensor.rank; axis++) {
    tensor.shape[axis] = draw(draw(0, 30) ? 1 : 0, tensor.rank > 3 ? 4 : 19);
  }
  return tensor;
}

static void unravel(int64_t *index, int64_t position, const opf_tensor *tensor) {
  for (int axis = tensor->rank - 1; axis >= 0; axis--) {
    index[axis] = position % tensor->shape[axis];
    position /= tensor->shape[axis];
  }
}

/* The index is aligned at its end, and axes of one element broadcast. */
static int64_t ravel(const int64_t *index, int rank, const opf_tensor *tensor) {
  int64_t position = 0;
  for (int axis = 0; axis < tensor->rank; axis++) {
    position = position * tensor->shape[axis] + (tensor->shape[axis] == 1 ? 0 : index[rank - tensor->rank + axis]);
  }
  return position;
}

static opf_tensor broadcast_operand(const opf_tensor *whole) {
  opf_tensor operand = {.type = whole->type, .rank = draw(0, 1) ? whole->rank : draw(0, whole->rank)};
  for (int axis = 0; axis < operand.rank; axis++) {
    operand.shape[axis] = draw(0, 3) ? whole->shape[whole->rank - operand.rank + axis] : 1;
  }
  fill(&operand);
  return operand;
}

static void add_broadcasts(void) {
  const opf_tensor whole = random_shape();
  const opf_tensor a = broadcast_operand(&whole);
  const opf_tensor b = broadcast_operand(&whole);
  opf_tensor y = {0};
  OK(opf_add(context, &a, &b, &y));
  ck_assert_int_eq(y.rank, a.rank > b.rank ? a.rank : b.rank);
  int64_t wrong = 0;
  for (int64_t position = 0; position < count_of(&y); position++) {
    int64_t index[OPF_RANK_LIMIT] = {0};
    unravel(index, position, &y);
    wrong += get(&y, position) != get(&a, ravel(index, y.rank, &a)) + get(&b, ravel(index, y.rank, &b));
  }
  ck_assert_int_eq(wrong, 0);
}

static opf_ints random_permutation(int64_t *order, int rank) {
  for (int axis = 0; axis < rank; axis++) {
    const int other = draw(0, axis);
    order[axis] = order[other];
    order[other] = axis;
  }
  return (opf_ints){order, rank};
}

static void reduce_sum_takes_any_axes(void) {
  opf_tensor data = random_shape();
  fill(&data);
  opf_reduce_sum_options options = opf_reduce_sum_defaults();
  options.keepdims = draw(0, 1);
  int64_t axes[OPF_RANK_LIMIT] = {0};
  options.axes = random_permutation(axes, data.rank);
  options.axes.count = draw(0, data.rank);
  opf_tensor kept = data;
  for (int member = 0; member < (options.axes.count ? options.axes.count : data.rank); member++) {
    kept.shape[axes[member]] = 1;
    axes[member] -= draw(0, 1) ? data.rank : 0;
  }
  opf_tensor y = {0};
  OK(opf_reduce_sum(context, &data, &options, &y));
  ck_assert_int_eq(y.rank, options.keepdims ? data.rank : options.axes.count ? data.rank - options.axes.count : 0);
  ck_assert_int_eq(count_of(&y), count_of(&kept));
  double *sums = calloc((size_t)count_of(&y) + 1, sizeof *sums);
  for (int64_t position = 0; position < count_of(&data); position++) {
    int64_t index[OPF_RANK_LIMIT] = {0};
    unravel(index, position, &data);
    sums[ravel(index, data.rank, &kept)] += get(&data, position);
  }
  int64_t wrong = 0;
  for (int64_t position = 0; position < count_of(&y); position++) {
    wrong += get(&y, position) != sums[position];
  }
  free(sums);
  ck_assert_int_eq(wrong, 0);
}

static void transpose_takes_any_permutation(void) {
  opf_tensor data = random_shape();
  fill(&data);
  int64_t order[OPF_RANK_LIMIT] = {0};
  const opf_transpose_options options = {.perm = random_permutation(order, data.rank)};
  opf_tensor y = {0};
  OK(opf_transpose(context, &data, &options, &y));
  int64_t wrong = count_of(&y) != count_of(&data);
  for (int64_t position = 0; position < count_of(&y); position++) {
    int64_t index[OPF_RANK_LIMIT] = {0};
    int64_t source[OPF_RANK_LIMIT] = {0};
    unravel(index, position, &y);
    for (int axis = 0; axis < y.rank; axis++) {
      source[options.perm.at[axis]] = index[axis];
    }
    wrong += get(&y, position) != get(&data, ravel(source, data.rank, &data));
  }
  ck_assert_int_eq(wrong, 0);
}

static double convolve_at(const opf_tensor *x, const opf_tensor *w, const opf_conv_options *options,
                          const int64_t *place) {
  const int64_t per_filter = count_of(w) / w->shape[0];
  double sum = 0;
  for (int64_t position = place[1] * per_filter; position < (place[1] + 1) * per_filter; position++) {
    int64_t tap[OPF_RANK_LIMIT] = {0};
    unravel(tap, position, w);
    int64_t source[OPF_RANK_LIMIT] = {place[0], place[1] / (w->shape[0] / options->group) * w->shape[1] + tap[1]};
    bool is_inside = true;
    for (int axis = 2; axis < x->rank; axis++) {
      const int64_t step = options->flip ? w->shape[axis] - 1 - tap[axis] : tap[axis];
      source[axis] = place[axis] * options->strides.at[axis - 2] + step * options->dilations.at[axis - 2] -
                     options->pads.at[axis - 2];
      is_inside = is_inside && source[axis] >= 0 && source[axis] < x->shape[axis];
    }
    sum += is_inside ? get(x, ravel(source, x->rank, x)) * get(w, position) : 0;
  }
  return sum;
}

static void conv_takes_any_attributes(void) {
  const int spatial = draw(1, 3);
  opf_conv_options options = opf_conv_defaults();
  options.group = draw(1, 3);
  options.flip = draw(0, 1);
  options.activation = draw(0, 1) ? "relu" : NULL;
  int64_t strides[3] = {0};
  int64_t dilations[3] = {0};
  int64_t pads[6] = {0};
  options.strides = (opf_ints){strides, spatial};
  options.dilations = (opf_ints){dilations, spatial};
  options.pads = (opf_ints){pads, 2 * spatial};
  opf_tensor w = {.type = draw(0, 2) ? OPF_TYPE_F32 : OPF_TYPE_F64, .rank = 2 + spatial};
  w.shape[0] = options.group * draw(1, 19);
  w.shape[1] = draw(1, 4);
  opf_tensor x = {.type = w.type, .rank = w.rank, .shape = {draw(1, 2), options.group * w.shape[1]}};
  opf_tensor b = {.type = w.type, .rank = 1, .shape = {w.shape[0]}};
  for (int axis = 0; axis < spatial; axis++) {
    w.shape[2 + axis] = draw(1, 3);
    x.shape[2 + axis] = draw(5, spatial == 3 ? 7 : 14);
    strides[axis] = draw(1, 3);
    dilations[axis] = draw(1, 2);
    pads[axis] = draw(0, 2);
    pads[spatial + axis] = draw(0, 2);
  }
  fill(&x);
  fill(&w);
  fill(&b);
  const opf_tensor *bias = draw(0, 1) ? &b : NULL;
  opf_tensor y = {0};
  OK(opf_conv(context, &x, &w, bias, &options, &y));
  const int64_t room = x.shape[2] + pads[0] + pads[spatial] - (w.shape[2] - 1) * dilations[0];
  ck_assert_int_eq(y.shape[2], (room - 1) / strides[0] + 1);
  int64_t wrong = 0;
  for (int64_t position = 0; position < count_of(&y); position++) {
    int64_t place[OPF_RANK_LIMIT] = {0};
    unravel(place, position, &y);
    const double sum = convolve_at(&x, &w, &options, place) + (bias ? get(bias, place[1]) : 0);
    wrong += get(&y, position) != (options.activation ? fmax(sum, 0) : sum);
  }
  ck_assert_int_eq(wrong, 0);
}

START_TEST(conv_takes_other_layouts_and_auto_pad) {
  float pixels[] = {1, 100, 2, 200, 3, 300};
  float taps[] = {1, 0, 10, 1};
  float result[3];
  const opf_tensor x = FLOATS(pixels, 1, 3, 2);
  const opf_tensor w = FLOATS(taps, 2, 2, 1);
  opf_tensor y = FLOATS(result, 1, 3, 1);
  opf_conv_options options = opf_conv_defaults();
  options.layout = "NHWC";
  options.filter_layout = "HWIO";
  options.auto_pad = "SAME_LOWER";
  ck_assert_int_eq(opf_conv(context, &x, &w, NULL, &options, &y), OPF_OK);
  ck_assert(result[0] == 110 && result[1] == 221 && result[2] == 332);
}
END_TEST

START_TEST(pads_may_remove_more_than_the_whole_axis) {
  const opf_tensor x = FLOATS(((float[]){1, 2, 3}), 3);
  for (int before = -6; before <= 6; before++) {
    for (int after = -3 - before; after <= 6; after++) {
      opf_tensor y = {};
      OK(opf_pad(context, &x, &(opf_pad_options){.pads = OPF_INTS(before, after), .constant_value = 9}, &y));
      ck_assert_int_eq(count_of(&y), before + 3 + after);
      for (int index = 0; index < count_of(&y); index++) {
        const double expected = index >= before && index < before + 3 ? index - before + 1 : 9;
        ck_assert_msg(get(&y, index) == expected, "pads [%d, %d] give %g at %d", before, after, get(&y, index), index);
      }
    }
  }
}
END_TEST

static void (*const trials[])(void) = {add_broadcasts, reduce_sum_takes_any_axes, transpose_takes_any_permutation,
                                       conv_takes_any_attributes};

START_TEST(drawn_calls_give_what_plain_loops_do) {
  for (int seed = 0; seed < DRAWS; seed++) {
    seed_draws(seed);
    trials[_i]();
    opf_memory_reset(context, true);
  }
}
END_TEST

int main(void) {
  TCase *tests = tests_with_context();
  tcase_add_loop_test(tests, drawn_calls_give_what_plain_loops_do, 0, sizeof trials / sizeof *trials);
  tcase_add_test(tests, conv_takes_other_layouts_and_auto_pad);
  tcase_add_test(tests, pads_may_remove_more_than_the_whole_axis);
  return run_suite("library: shapes", tests);
}
