/* Random calls of every op. Usage: fuzz_test [SEED [TRIES [opencl]]] */
#include "drawn_call.h"

enum { SHARDS = 4, MOST_ACCEPTED_SHARE = 20 };

static int seed = 1;
static int tries = 500;
static bool is_on_device;
static opf_backend *tested, *compare;

/* As `opforge check` does, it passes over a result that has all but cancelled. The terms here are about 1. */
static void keep_mismatch(void *user, const char *line) {
  const char *output = strstr(line, " of output ");
  if (!output || !(fabs(strtod(strstr(output, " is ") + strlen(" is "), NULL) -
                        strtod(strstr(output, " gives ") + strlen(" gives "), NULL)) < 1e-6)) {
    keep_line(user, line);
  }
}

static void expect(bool is_right, const drawn_call *c, const char *what) {
  if (!is_right) {
    opf_use(context, opf_trace_backend(tested, keep_line, NULL));
    opf_apply(context, &c->request);
    ck_abort_msg("%s: %.1500s", what, printed);
  }
}

static int run_on(opf_backend *backend, drawn_call *c) {
  opf_use(context, backend);
  return opf_apply(opf_saving(context, c->saves ? &c->saved : NULL), &c->request);
}

/* With the first input that is like it for its first result. */
static void repeat_in_place(drawn_call *c, opf_random random) {
  opf_tensor *expected = c->request.target_count > 0 ? c->targets[0] : NULL;
  for (int position = 0; expected && position < c->request.source_count; position++) {
    opf_tensor *source = &c->tensors[position];
    opf_tensor copy = {0};
    if (c->sources[position] && source->type == expected->type && source->rank == expected->rank &&
        memcmp(source->shape, expected->shape, (size_t)source->rank * sizeof *source->shape) == 0 &&
        opf_copy_back(context, source) == OPF_OK && opf_tensor_new_like(context, source, &copy) == OPF_OK) {
      memcpy(copy.data, source->data, opf_tensor_bytes(source));
      c->sources[position] = c->targets[0] = &copy;
      *opf_random_state(context) = random;
      expect(run_on(tested, c) == OPF_OK && has_same_bits(&copy, expected), c, "differs in place");
      c->sources[position] = source;
      c->targets[0] = expected;
      return;
    }
  }
}

static bool is_accepted(drawn_call *c) {
  const opf_random random = *opf_random_state(context);
  *printed = 0;
  const int status = run_on(c->is_wild ? tested : compare, c);
  expect(!*printed, c, "a mismatch");
  if (status == OPF_OK) {
    repeat_in_place(c, random);
    return true;
  }
  const char *name = c->request.op->name;
  expect(status == OPF_NO_MEMORY || strncmp(opf_message(context), name, strlen(name)) == 0, c, opf_message(context));
  expect(status != OPF_DEVICE_ERROR && status != OPF_NO_TARGET, c, opf_message(context));
  for (int position = 0; position < c->request.target_count; position++) {
    expect(!c->results[position].storage && !c->results[position].data, c, "a refusal has set an output");
  }
  return false;
}

static int fuzz(const opf_op *op) {
  int accepted = 0;
  for (int attempt = 0; attempt < tries && accepted * MOST_ACCEPTED_SHARE < tries; attempt++) {
    drawn_call c;
    draw_forward(&c, op, attempt % 4 == 3);
    if (is_accepted(&c)) {
      accepted++;
      draw_backward(&c);
      is_accepted(&c);
    }
    for (size_t position = 0; position < sizeof c.results / sizeof *c.results; position++) {
      opf_tensor_release(&c.results[position]);
    }
    opf_memory_reset(context, attempt % 16 != 0);
  }
  return accepted;
}

START_TEST(any_call_is_right_or_refused) {
  opf_backend *cpu = opf_cpu_backend(context, NULL, 1 + _i % 2);
  tested = is_on_device ? opf_opencl_backend(context, cpu, NULL) : cpu;
  compare = opf_compare_backend(tested, opf_reference_backend(context), keep_mismatch, NULL);
  int ops = 0;
  int reached = 0;
  for (int position = _i; opf_op_at(position); position += SHARDS) {
    seed_draws(1000 * seed + position);
    ops++;
    reached += fuzz(opf_op_at(position)) > 0;
  }
  ck_assert_msg(reached * 4 >= ops * 3, "only %d of %d ops accepted any call", reached, ops);
}
END_TEST

int main(int count, char **arguments) {
  seed = count > 1 ? (int)strtol(arguments[1], NULL, 10) : seed;
  tries = count > 2 ? (int)strtol(arguments[2], NULL, 10) : tries;
  is_on_device = count > 3;
  TCase *tests = tests_with_context();
  tcase_add_loop_test(tests, any_call_is_right_or_refused, 0, SHARDS);
  return run_suite("library: fuzz", tests);
}
