/* Fills opf_kernels, before `main`, from the file that OPFORGE_CALLS names. The command has just written that file. */
#include "program.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WORD_SIZE = 64, ALIGNMENT = 64 };

const opf_kernel *const *opf_kernels;

static FILE *file;
static char word[WORD_SIZE];

static _Noreturn void refuse(const char *wanted) {
  fprintf(stderr, "the list of calls has '%s' where %s should be; the command and the library must be of one version\n",
          word, wanted);
  exit(1);
}

static void expect(bool holds, const char *wanted) {
  if (!holds) {
    refuse(wanted);
  }
}

static void *must_have(void *memory) {
  if (!memory) {
    fprintf(stderr, "out of memory\n");
    exit(1);
  }
  return memory;
}

void *allocate(size_t count, size_t size) { return must_have(calloc(count + 1, size)); }

static const char *read_word(void) {
  expect(fscanf(file, " %63[^ \n:]", word) == 1, "more");
  return word;
}

static int64_t read_whole(void) { return strtoll(read_word(), NULL, 10); }

static int read_int(void) { return (int)read_whole(); }

static double read_real(void) { return strtod(read_word(), NULL); }

static char *read_bytes(void) {
  const size_t count = (size_t)read_whole();
  char *bytes = must_have(aligned_alloc(ALIGNMENT, (count / ALIGNMENT + 1) * ALIGNMENT));
  expect(fgetc(file) == ':' && fread(bytes, 1, count, file) == count, "bytes");
  bytes[count] = 0;
  return bytes;
}

/* The position of the last word among `choices`, which have spaces between them; or their number. */
static int position_in(const char *choices) {
  int position = 0;
  for (size_t length = 0; *choices; choices += length + (choices[length] == ' '), position++) {
    length = strcspn(choices, " ");
    if (length == strlen(word) && strncmp(choices, word, length) == 0) {
      break;
    }
  }
  return position;
}

static int read_choice(const char *choices) {
  read_word();
  expect(strstr(choices, word) != NULL, choices);
  return position_in(choices);
}

static opf_element read_type(void) { return read_choice("f32 f64 f16 i64 i32 i8 u8 bool"); }

static int *read_slots(int *count) {
  *count = read_int();
  int *slots = allocate((size_t)*count, sizeof *slots);
  for (int position = 0; position < *count; position++) {
    slots[position] = read_int();
  }
  return slots;
}

static void read_single(opf_attribute_kind kind, void *member) {
  if (kind == OPF_AN_INT || kind == OPF_SOME_INTS) {
    *(int64_t *)member = read_whole();
  } else if (kind == OPF_A_NUMBER || kind == OPF_SOME_NUMBERS) {
    *(double *)member = read_real();
  } else if (kind == OPF_A_BOOL) {
    *(bool *)member = read_whole() != 0;
  } else {
    *(const char **)member = read_bytes();
  }
}

static void read_option(const opf_op *op, char *options) {
  const opf_attribute *attribute = op->attributes;
  for (read_word(); strcmp(attribute->name, word) != 0;) {
    expect(++attribute < op->attributes + op->attribute_count, "an option");
  }
  if (attribute->kind < OPF_SOME_INTS) {
    read_single(attribute->kind, options + attribute->offset);
    return;
  }
  const int count = read_int();
  int64_t *items = allocate((size_t)count, sizeof *items);
  for (int item = 0; item < count; item++) {
    read_single(attribute->kind, items + item);
  }
  memcpy(options + attribute->offset, &(opf_ints){items, count}, sizeof(opf_ints));
}

static void read_call(program *whole, instruction *call) {
  opf_request *request = &call->request;
  const opf_op *op = request->op = opf_op_named(read_word());
  if (!op) {
    refuse("an op");
  }
  request->is_backward = read_choice("forward backward");
  call->number = read_whole();
  call->sources = read_slots(&request->source_count);
  call->targets = read_slots(&request->target_count);
  const int width = request->source_count + request->target_count;
  whole->widest_call = width > whole->widest_call ? width : whole->widest_call;
  const int count = read_int();
  char *options = count > 0 ? memcpy(allocate(op->options_size, 1), op->defaults, op->options_size) : NULL;
  for (int option = 0; option < count; option++) {
    read_option(op, options);
  }
  request->options = options;
}

static void read_node(node *nodes, node *read) {
  char name[WORD_SIZE];
  memcpy(name, read_word(), sizeof name);
  read->kind = position_in("const variable counter load cast select");
  read->type = read_type();
  read->literal =
      read->kind == CONSTANT && is_real(read->type) ? (cell){.real = read_real()} : (cell){.whole = read_whole()};
  read->loops = read->kind == VARIABLE ? (uint64_t)1 << read->literal.whole : 0;
  const int count = read_int();
  for (int position = 0; position < 3; position++) {
    read->operands[position] = position < count ? read_int() : read->operands[0];
    read->loops |= position < count ? nodes[read->operands[position]].loops : 0;
  }
  if (read->kind == PRIMITIVE) {
    read->apply = primitive_named(name, nodes[read->operands[0]].type);
    memcpy(word, name, sizeof word);
    expect(read->apply != NULL, "a primitive");
  }
}

static void read_statement(statement *read) {
  read->target = read_int();
  read->reducer = read_choice("last sum product max min");
  read->ordering = read_choice("plain running ranking");
  read->loop_count = read_int();
  expect(read->loop_count < MOST_LOOPS, "fewer than 64 loops");
  read->extents = allocate((size_t)read->loop_count, sizeof *read->extents);
  for (int loop = 0; loop < read->loop_count; loop++) {
    read->extents[loop] = read_whole();
  }
  read->node_count = read_int();
  read->nodes = allocate((size_t)read->node_count, sizeof *read->nodes);
  for (int position = 0; position < read->node_count; position++) {
    read_node(read->nodes, &read->nodes[position]);
  }
  read->address = read_int();
  read->value = read_int();
  read->condition = read_int();
}

static void read_instruction(program *whole, instruction *read) {
  read->action = read_choice("call formula copy new release check draw scan");
  read->step = read->action <= COPY ? read_int() : -1;
  read->slot = read->action >= COPY && read->action != SCAN ? read_int() : -1;
  if (read->action == CALL) {
    read_call(whole, read);
  } else if (read->action == FORMULA) {
    read_statement(&read->statement);
  } else if (read->action == COPY || read->action == SCAN) {
    read->number = read_whole();
  } else if (read->action == CHECK) {
    read->number = read_choice("OPF_OK OPF_BAD_INDEX OPF_DIVISION_BY_ZERO");
  } else if (read->action == DRAW) {
    read->number = read_choice("normal uniform");
    read->spread = read_real();
  }
}

/* NOLINTNEXTLINE(misc-no-recursion): no scan stands inside another. */
static block read_block(program *whole) {
  const int count = read_int();
  instruction *all = allocate((size_t)count, sizeof *all);
  for (instruction *read = all; read < all + count; read++) {
    read_instruction(whole, read);
    read->body = read->action == SCAN ? read_block(whole) : (block){0};
  }
  return (block){count, all};
}

static void read_slot(slot *read) {
  read->like.type = read_type();
  read->like.rank = read_int();
  expect(read->like.rank <= OPF_RANK_LIMIT, "a rank of at most 8");
  for (int axis = 0; axis < read->like.rank; axis++) {
    read->like.shape[axis] = read_whole();
  }
  read->place = read_choice("temporary field optimizer data seed step");
  read->offset = read->place == OPTIMIZER ? read_whole() : 0;
  read->like.data = read->place == DATA ? read_bytes() : NULL;
}

static void read_field(opf_field *read, const opf_tensor *like) {
  *read = (opf_field){.name = read_bytes(), .type = (opf_type)like->type, .rank = like->rank};
  read->role = read_choice("input param const state output seed gradient");
  read->bound = read_choice("OPF_ELEMENTWISE OPF_ONE_SUM OPF_WHOLE_GRAPH");
  read->of = read_int();
  read->spread = read_real();
  read->is_stopped = read_int();
}

static const opf_kernel *read_kernel(void) {
  program *read = allocate(1, sizeof *read);
  read->kernel.name = read_bytes();
  read->kernel.size_count = read_int();
  read->threads = read_int();
  read->optimizer_size = (size_t)read_whole();
  read->kernel.step_count = read_int();
  read->slot_count = read_int();
  read->slots = allocate((size_t)read->slot_count, sizeof *read->slots);
  for (int position = 0; position < read->slot_count; position++) {
    read_slot(&read->slots[position]);
  }
  read->kernel.field_count = read_int();
  opf_field *fields = allocate((size_t)read->kernel.field_count, sizeof *fields);
  for (int field = 0; field < read->kernel.field_count; field++) {
    read_field(&fields[field], &read->slots[field].like);
  }
  read->kernel.fields = fields;
  for (int count = read_int(); count > 0; count--) {
    const opf_entry entry = read_choice("init prepare forward backward train_step");
    read->entries[entry] = read_block(read);
  }
  make_runnable(read);
  return &read->kernel;
}

__attribute__((constructor)) static void read_kernels(void) {
  const char *path = getenv("OPFORGE_CALLS");
  file = path ? fopen(path, "rb") : NULL;
  if (!file) {
    fprintf(stderr, "OPFORGE_CALLS names no list of calls; this program is run by `opforge --target library`\n");
    exit(2);
  }
  const int count = read_int();
  const opf_kernel **kernels = (const opf_kernel **)allocate((size_t)count, sizeof(opf_kernel *));
  for (int kernel = 0; kernel < count; kernel++) {
    kernels[kernel] = read_kernel();
  }
  opf_kernels = kernels;
  fclose(file);
}
