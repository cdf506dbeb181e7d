/* Trains the GPT of gpt.yaml on a text file, and then lets it go on from the start of that file.
   Usage: write FILE [STEPS] */
#include "../common.h"
#include "decoder.h"
#include "gpt.h"
#include <ctype.h>
#include <errno.h>
#include <string.h>

enum { BATCH = 12, CONTEXT = 64, BYTES = 256, WIDTH = 128, LAYERS = 4, PROMPT = 16, WRITTEN = 600 };

static float tokens[BYTES * WIDTH], places[CONTEXT * WIDTH], norms[(2 * LAYERS + 1) * WIDTH], head[WIDTH * BYTES];
static float qkv[LAYERS * WIDTH * 3 * WIDTH], out[LAYERS * WIDTH * WIDTH];
static float up[LAYERS * WIDTH * 4 * WIDTH], down[LAYERS * 4 * WIDTH * WIDTH];
#define WEIGHTS                                                                                                        \
  .tokens = tokens, .places = places, .norms = norms, .qkv = qkv, .out = out, .up = up, .down = down, .head = head

static int32_t token[BATCH * CONTEXT], next[BATCH * CONTEXT], latest;
static float loss, keys[LAYERS * CONTEXT * WIDTH], values[LAYERS * CONTEXT * WIDTH], log_prob[BYTES];
static gpt_args gpt = {WEIGHTS, .batch = BATCH, .token = token, .next = next, .loss = &loss};
/* A workspace for the last position serves the earlier ones too. */
static decoder_args decoder = {WEIGHTS,      .pos = CONTEXT - 1, .token = &latest,
                               .keys = keys, .values = values,   .log_prob = log_prob};

static unsigned char *read_text(const char *path, long *length) {
  FILE *file = fopen(path, "rb");
  if (!file || (fgetc(file) == EOF && ferror(file)) || fseek(file, 0, SEEK_END) || (*length = ftell(file)) < 0 ||
      fseek(file, 0, SEEK_SET)) {
    stop(path, strerror(errno));
  }
  unsigned char *text = must_have(malloc((size_t)*length + 1));
  if (*length <= CONTEXT || fread(text, 1, (size_t)*length, file) != (size_t)*length) {
    stop(path, "expected a text of more than 64 bytes");
  }
  fclose(file);
  return text;
}

static void train(const unsigned char *text, long length, long steps) {
  const double start = seconds();
  for (long step = 1; step <= steps; step++) {
    for (int row = 0; row < BATCH; row++) {
      const unsigned char *window = text + (long)(drand48() * (double)(length - CONTEXT));
      for (int pos = 0; pos < CONTEXT; pos++) {
        token[row * CONTEXT + pos] = window[pos], next[row * CONTEXT + pos] = window[pos + 1];
      }
    }
    must_succeed(gpt_train_step(&gpt));
    if (step == 1 || step % 100 == 0 || step == steps) {
      printf("Step %ld: loss %.3f, %.1f ms a step\n", step, loss, 1e3 * (seconds() - start) / (double)step);
      fflush(stdout);
    }
  }
}

/* Leaves in `log_prob` the log of the probability of each byte after this one. */
static void decode(int byte, int pos) {
  latest = byte, decoder.pos = pos;
  must_succeed(decoder_forward(&decoder));
}

/* One token at a time, the cache must give the loss that a whole window has. */
static void check_cache(void) {
  float decoded = 0;
  for (int pos = 0; pos < CONTEXT; pos++) {
    decode(token[pos], pos);
    decoded -= log_prob[next[pos]] / CONTEXT;
  }
  gpt.batch = 1;
  must_succeed(gpt_forward(&gpt));
  must_agree("the loss with the cache", &decoded, &loss, 1, 1e-4);
}

static unsigned char sample(void) {
  int byte = 0;
  for (double left = drand48(); byte < BYTES - 1 && (left -= expf(log_prob[byte])) > 0;) {
    byte++;
  }
  return (unsigned char)byte;
}

/* When the context is full, it starts again from its second half. */
static void write_on(const unsigned char *prompt) {
  unsigned char text[WRITTEN];
  memcpy(text, prompt, PROMPT);
  int calls = 0;
  const double start = seconds();
  for (int first = 0, pos = 0, length = PROMPT; length < WRITTEN; calls++) {
    decode(text[first + pos], pos);
    if (first + ++pos == length) {
      text[length++] = sample();
    }
    if (pos == CONTEXT) {
      first += CONTEXT / 2, pos = 0;
    }
  }
  printf("Decoding takes %.0f us a token.\n\n", 1e6 * (seconds() - start) / calls);
  for (int position = 0; position < WRITTEN; position++) {
    putchar(iscntrl(text[position]) && !isspace(text[position]) ? '?' : text[position]);
  }
  putchar('\n');
}

int main(int count, char **words) {
  char *rest = "";
  const long steps = count == 3 ? strtol(words[2], &rest, 10) : 2000;
  if (count < 2 || count > 3 || steps < 1 || *rest) {
    stop("usage", "write FILE [STEPS]");
  }
  long length = 0;
  unsigned char *text = read_text(words[1], &length);
  gpt.workspace = must_have(aligned_alloc(64, gpt_workspace_size(&gpt)));
  gpt.prepared = must_have(aligned_alloc(64, gpt_prepared_size()));
  gpt.optimizer = must_have(calloc(1, gpt_optimizer_size()));
  must_succeed(gpt_init(&gpt));
  must_succeed(gpt_prepare(&gpt));
  train(text, length, steps);

  decoder.workspace = must_have(aligned_alloc(64, decoder_workspace_size(&decoder)));
  decoder.prepared = must_have(aligned_alloc(64, decoder_prepared_size()));
  must_succeed(decoder_prepare(&decoder));
  check_cache();
  write_on(text);
  free(text);
  return 0;
}
