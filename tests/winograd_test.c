/* Winograd's algorithm mixes all the values of a tile. Each output must still depend on its own window alone. */
#include "causal.h"
#include "deep.h"
#include "opf_kernel.h"
#include "rectified.h"
#include "run_suite.h"
#include "tiled.h"
#include <stdlib.h>

enum { BATCH = 2, CHANNELS = 32, SIDE = 15, PLANE = SIDE * SIDE, COUNT = BATCH * CHANNELS * PLANE };
enum { TAPS = 9, WEIGHTS = CHANNELS * CHANNELS * TAPS, CHANNEL = 5, ROW = 13, COLUMN = 6 };
constexpr double WINDOW_TOLERANCE = 1e-4;

static float x[COUNT], y[COUNT], grad_x[COUNT], grad_y[COUNT], w[WEIGHTS], grad_w[WEIGHTS];
static const float non_finite_values[] = {INFINITY, -INFINITY, NAN};

static void fill_constant(float *values, int count, float value) {
  for (int i = 0; i < count; i++) {
    values[i] = value;
  }
}

static void fill_normal(float *values, int count, uint64_t stream) {
  for (int i = 0; i < count; i++) {
    values[i] = (float)opf_normal(1, stream, i);
  }
}

static void run_tiled() {
  tiled_args a = {.x = x, .w = w, .y = y, .grad_x = grad_x, .grad_y = grad_y, .grad_w = grad_w};
  a.workspace = aligned_alloc(64, tiled_workspace_size(&a));
  ck_assert_int_eq(tiled_forward(&a), OPF_OK);
  ck_assert_int_eq(tiled_backward(&a), OPF_OK);
  free(a.workspace);
}

static void run_with_value(float value) {
  fill_constant(x, COUNT, 1);
  fill_constant(grad_y, COUNT, 1);
  fill_constant(w, WEIGHTS, 0.5F);
  x[CHANNEL * PLANE + ROW * SIDE + COLUMN] = value;
  run_tiled();
}

static int count_taps_inside(int position) { return position == 0 || position == SIDE - 1 ? 2 : 3; }

static void assert_near(float actual, float expected) {
  ck_assert_msg(actual == expected || (isnan(actual) && isnan(expected)) || fabsf(actual / expected - 1) < 2e-5F,
                "%g is not %g", actual, expected);
}

START_TEST(outputs_beside_a_non_finite_value_are_right) {
  run_with_value(non_finite_values[_i]);
  for (int i = 0; i < COUNT; i++) {
    const int row = i % PLANE / SIDE;
    const int column = i % SIDE;
    const bool is_in_window = i < COUNT / BATCH && abs(row - ROW) <= 1 && abs(column - COLUMN) <= 1;
    const float finite = 0.5F * (float)(CHANNELS * count_taps_inside(row) * count_taps_inside(column));
    assert_near(y[i], is_in_window ? 0.5F * non_finite_values[_i] : finite);
  }
}
END_TEST

START_TEST(gradients_of_other_filters_are_right) {
  run_with_value(non_finite_values[_i]);
  for (int i = 0; i < WEIGHTS; i++) {
    const int rows = SIDE - (i % TAPS / 3 != 1);
    const int columns = SIDE - (i % 3 != 1);
    assert_near(grad_w[i], i / TAPS % CHANNELS == CHANNEL ? non_finite_values[_i] : (float)(BATCH * rows * columns));
  }
}
END_TEST

/* One element of a convolution in float64, with the two factors of its bound. */
typedef struct {
  double sum, window_max, filter_sum;
} reference;

static void add_term(reference *element, double input, double filter) {
  element->sum += input * filter;
  element->window_max = fmax(element->window_max, fabs(input));
  element->filter_sum += fabs(filter);
}

static void assert_within_bound(const char *name, int index, float actual, reference expected) {
  if (!(fabs(actual - expected.sum) <= WINDOW_TOLERANCE * expected.window_max * expected.filter_sum)) {
    ck_abort_msg("%s[%d] is %.9g, expected %.9g", name, index, actual, expected.sum);
  }
}

/* The pixel of `plane` that is `tap` of the 3x3 window around `pixel`, or the zero of the padding. */
static double load_tap(const float *image, int plane, int pixel, int tap) {
  const int row = pixel / SIDE + tap / 3 - 1;
  const int column = pixel % SIDE + tap % 3 - 1;
  return row >= 0 && row < SIDE && column >= 0 && column < SIDE ? image[plane * PLANE + row * SIDE + column] : 0;
}

static reference compute_filter_gradient(int index) {
  reference element = {};
  for (int image = 0; image < BATCH; image++) {
    for (int pixel = 0; pixel < PLANE; pixel++) {
      add_term(&element, load_tap(x, image * CHANNELS + index / TAPS % CHANNELS, pixel, index % TAPS),
               grad_y[(image * CHANNELS + index / (TAPS * CHANNELS)) * PLANE + pixel]);
    }
  }
  return element;
}

static void assert_all_within_bounds() {
  for (int i = 0; i < COUNT; i++) {
    const int own = i / PLANE % CHANNELS;
    reference output = {};
    reference gradient = {};
    for (int other = 0; other < CHANNELS; other++) {
      const int plane = i / PLANE - own + other;
      for (int tap = 0; tap < TAPS; tap++) {
        add_term(&output, load_tap(x, plane, i % PLANE, tap), w[(own * CHANNELS + other) * TAPS + tap]);
        add_term(&gradient, load_tap(grad_y, plane, i % PLANE, TAPS - 1 - tap),
                 w[(other * CHANNELS + own) * TAPS + tap]);
      }
    }
    assert_within_bound("y", i, y[i], output);
    assert_within_bound("grad_x", i, grad_x[i], gradient);
  }
  for (int i = 0; i < WEIGHTS; i++) {
    assert_within_bound("grad_w", i, grad_w[i], compute_filter_gradient(i));
  }
}

static const float background_scales[] = {0, 1e-30F, 1e-6F, 1e-3F, 0.03F};

static void scale_background(float *image, float scale) {
  for (int i = 0; i < COUNT; i++) {
    const bool is_foreground = i % PLANE / SIDE % 7 == 3 && i % SIDE < 6;
    image[i] *= is_foreground ? 1 : scale;
  }
}

static void fill_all_normal() {
  fill_normal(x, COUNT, 1);
  fill_normal(grad_y, COUNT, 2);
  fill_normal(w, WEIGHTS, 3);
}

START_TEST(a_faint_background_keeps_the_bound_of_its_own_windows) {
  fill_all_normal();
  scale_background(x, background_scales[_i]);
  scale_background(grad_y, background_scales[_i]);
  run_tiled();
  assert_all_within_bounds();
}
END_TEST

/* With one column of padding, the first tap of a row never reads the last column. */
START_TEST(a_tap_ignores_the_border_outside_its_window) {
  fill_all_normal();
  for (int i = 0; i < COUNT; i++) {
    x[i] *= i / PLANE % CHANNELS == CHANNEL && i % SIDE < SIDE - 1 ? background_scales[_i] : 1;
  }
  run_tiled();
  assert_all_within_bounds();
}
END_TEST

START_TEST(a_sentinel_under_a_masked_loss_leaves_the_filter_gradient_right) {
  fill_all_normal();
  for (int i = 0; i < COUNT; i++) {
    x[i] = i % SIDE > _i ? -1e9F : x[i];
    grad_y[i] = i % SIDE < _i ? grad_y[i] : 0;
  }
  run_tiled();
  for (int i = 0; i < WEIGHTS; i++) {
    ck_assert_double_eq_tol(grad_w[i], compute_filter_gradient(i).sum, 1e-3);
  }
}
END_TEST

START_TEST(relu_passes_no_gradient_on_a_zero_background) {
  static float b[CHANNELS];
  static float grad_b[CHANNELS];
  fill_constant(x, COUNT, 1.1F);
  fill_constant(grad_y, COUNT, 1);
  fill_constant(w, WEIGHTS, 0.3F);
  scale_background(x, 0);
  rectified_args a = {.x = x, .w = w, .b = b, .y = y, .grad_y = grad_y, .grad_b = grad_b};
  a.prepared = aligned_alloc(64, rectified_prepared_size());
  a.workspace = aligned_alloc(64, rectified_workspace_size(&a));
  ck_assert(!rectified_prepare(&a) && !rectified_forward(&a) && !rectified_backward(&a));
  for (int channel = 0; channel < CHANNELS; channel++) {
    /* Each image has two strokes, and a stroke of 1x6 pixels at the border reaches 3x7 windows. */
    ck_assert_float_eq(grad_b[channel], BATCH * 2 * 3 * 7);
  }
  free(a.prepared);
  free(a.workspace);
}
END_TEST

START_TEST(a_causal_output_ignores_a_later_sentinel) {
  enum { WIDTH = 64, LENGTH = 256, VALID_LENGTH = 102 };
  static float signal[WIDTH * LENGTH];
  static float filters[WIDTH * WIDTH * 3];
  static float output[WIDTH * LENGTH];
  fill_normal(filters, COUNT_OF(filters), 1);
  for (int i = 0; i < WIDTH * LENGTH; i++) {
    signal[i] = i % LENGTH < VALID_LENGTH ? (float)opf_normal(1, 2, i) : -1e9F;
  }
  causal_args a = {.x = signal, .w = filters, .y = output};
  a.prepared = aligned_alloc(64, causal_prepared_size());
  a.workspace = aligned_alloc(64, causal_workspace_size(&a));
  ck_assert(!causal_prepare(&a) && !causal_forward(&a));
  for (int i = 0; i < WIDTH * LENGTH; i++) {
    reference expected = {};
    for (int term = 0; term < WIDTH * 3; term++) {
      const int time = i % LENGTH + term % 3 - 2;
      add_term(&expected, time < 0 ? 0 : signal[term / 3 * LENGTH + time], filters[i / LENGTH * WIDTH * 3 + term]);
    }
    assert_within_bound("y", i, output[i], expected);
  }
  free(a.prepared);
  free(a.workspace);
}
END_TEST

/* The roundings of 256 equal terms all have one sign, so a contrast that distinct filters allow is too much. */
START_TEST(a_filter_of_ones_keeps_the_bound_over_many_channels) {
  enum { DEPTH = 256, INPUT_SIDE = 32, OUTPUT_SIDE = 30, FILTERS = 32 };
  static float image[INPUT_SIDE * INPUT_SIDE][DEPTH];
  static float ones[FILTERS * DEPTH * TAPS];
  static float output[OUTPUT_SIDE * OUTPUT_SIDE][FILTERS];
  fill_constant(ones, COUNT_OF(ones), 1);
  deep_args a = {.x = *image, .w = ones, .y = *output};
  a.prepared = aligned_alloc(64, deep_prepared_size());
  a.workspace = aligned_alloc(64, deep_workspace_size(&a));
  ck_assert_int_eq(deep_prepare(&a), OPF_OK);
  for (int contrast = 4; contrast < 40; contrast++) {
    for (int pixel = 0; pixel < INPUT_SIDE * INPUT_SIDE; pixel++) {
      const double value = contrast * (1 + opf_uniform(2, contrast, pixel) / 4);
      fill_constant(image[pixel], DEPTH, opf_uniform(1, contrast, pixel) > 0.9 ? (float)value : 1);
    }
    ck_assert_int_eq(deep_forward(&a), OPF_OK);
    for (int i = 0; i < OUTPUT_SIDE * OUTPUT_SIDE; i++) {
      reference expected = {};
      for (int tap = 0; tap < TAPS; tap++) {
        add_term(&expected, image[(i / OUTPUT_SIDE + tap / 3) * INPUT_SIDE + i % OUTPUT_SIDE + tap % 3][0], DEPTH);
      }
      assert_within_bound("y", i, output[i][0], expected);
    }
  }
  free(a.prepared);
  free(a.workspace);
}
END_TEST

int main() {
  TCase *tests = tcase_create("windows");
  tcase_add_loop_test(tests, outputs_beside_a_non_finite_value_are_right, 0, COUNT_OF(non_finite_values));
  tcase_add_loop_test(tests, gradients_of_other_filters_are_right, 0, COUNT_OF(non_finite_values));
  tcase_add_loop_test(tests, a_faint_background_keeps_the_bound_of_its_own_windows, 0, COUNT_OF(background_scales));
  tcase_add_loop_test(tests, a_tap_ignores_the_border_outside_its_window, 0, COUNT_OF(background_scales));
  tcase_add_loop_test(tests, a_sentinel_under_a_masked_loss_leaves_the_filter_gradient_right, 4, 8);
  tcase_add_test(tests, relu_passes_no_gradient_on_a_zero_background);
  tcase_add_test(tests, a_causal_output_ignores_a_later_sentinel);
  tcase_add_test(tests, a_filter_of_ones_keeps_the_bound_over_many_channels);
  return run_suite("winograd", tests);
}
