/* Plays several voices through the models of effects.yaml, block by block. The voices share the weights and the
   workspace, and each has a state of its own. */
#include "../common.h"
#include "dilated.h"
#include "recurrent.h"
#include <string.h>

enum { VOICES = 4, SAMPLES = 48000, BLOCK = 64, LONGEST_BLOCK = 700, HIDDEN = 32, CHANNELS = 16, LAYERS = 8 };

typedef struct {
  float h[HIDDEN], past[CHANNELS * 510];
} voice_state;

typedef void effect(voice_state *state, const float *x, float *y, int samples);

static recurrent_args recurrent = {.samples = SAMPLES};
static dilated_args dilated = {.samples = SAMPLES};
static float input[VOICES][SAMPLES], whole[VOICES][SAMPLES], streamed[VOICES][SAMPLES];

static void play_recurrent(voice_state *state, const float *x, float *y, int samples) {
  recurrent_args a = recurrent;
  a.h = state->h, a.x = x, a.y = y, a.samples = samples;
  must_succeed(recurrent_forward(&a));
}

static void play_dilated(voice_state *state, const float *x, float *y, int samples) {
  dilated_args a = dilated;
  a.past = state->past, a.x = x, a.y = y, a.samples = samples;
  must_succeed(dilated_forward(&a));
}

/* Random weights stand in for trained ones. Only `prepare` reads them. */
static void prepare(void) {
  static struct {
    float w[3 * HIDDEN], r[3 * HIDDEN * HIDDEN], b[6 * HIDDEN], mix[HIDDEN];
  } gru;
  recurrent.w = DRAW(gru.w, 1), recurrent.r = DRAW(gru.r, 0.3);
  recurrent.b = DRAW(gru.b, 0.3), recurrent.mix = DRAW(gru.mix, 0.3);
  recurrent.prepared = must_have(aligned_alloc(64, recurrent_prepared_size()));
  recurrent.workspace = must_have(aligned_alloc(64, recurrent_workspace_size(&recurrent)));
  must_succeed(recurrent_prepare(&recurrent));

  static struct {
    float spread[CHANNELS], w[LAYERS * CHANNELS * CHANNELS * 3], b[LAYERS * CHANNELS], mix[CHANNELS];
  } stack;
  dilated.spread = DRAW(stack.spread, 1), dilated.w = DRAW(stack.w, 0.2);
  dilated.b = DRAW(stack.b, 0.2), dilated.mix = DRAW(stack.mix, 0.2);
  dilated.prepared = must_have(aligned_alloc(64, dilated_prepared_size()));
  dilated.workspace = must_have(aligned_alloc(64, dilated_workspace_size(&dilated)));
  must_succeed(dilated_prepare(&dilated));
}

/* The voices take turns. A block of 0 stands for random lengths, some 0. Gives the longest time. */
static double stream(effect *play, int block, float (*output)[SAMPLES]) {
  static voice_state states[VOICES];
  memset(states, 0, sizeof states);
  memset(output, 0, VOICES * sizeof *output);
  double worst = 0;
  for (int first = 0, length = 0; first < SAMPLES; first += length) {
    length = block ? block : (int)(LONGEST_BLOCK * pow(drand48(), 4));
    length = length < SAMPLES - first ? length : SAMPLES - first;
    for (int voice = 0; voice < VOICES; voice++) {
      const double start = seconds();
      play(&states[voice], &input[voice][first], &output[voice][first], length);
      worst = fmax(worst, seconds() - start);
    }
  }
  return worst;
}

static double must_match_whole(const char *name) {
  double worst = 0;
  for (int voice = 0; voice < VOICES; voice++) {
    worst = fmax(worst, must_agree(name, streamed[voice], whole[voice], SAMPLES, 1e-5));
  }
  return worst;
}

static void report(const char *name, effect *play) {
  stream(play, SAMPLES, whole);
  stream(play, 0, streamed);
  printf("%s: blocks of any length are within %.1g of one long call.\n", name, must_match_whole(name));

  const double start = seconds();
  const double worst = stream(play, BLOCK, streamed);
  const double mean = (seconds() - start) * BLOCK / (VOICES * SAMPLES);
  must_match_whole(name);
  printf("%s: a block of %d takes %.1f us, and %.1f us at worst.\n", name, BLOCK, 1e6 * mean, 1e6 * worst);
}

int main(void) {
  prepare();
  for (int voice = 0; voice < VOICES; voice++) {
    DRAW(input[voice], 1);
  }
  report("recurrent", play_recurrent);
  report("dilated", play_dilated);
  return 0;
}
