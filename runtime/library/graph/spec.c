/* Writes a graph as a spec. */
#include "graph.h"
#include "opf_checkpoint.h"

/* A name is truncated to MAX_NAME_BYTES, and may then get the prefix `grad_` and a numeric suffix. */
enum { MAX_NAME_BYTES = 200, NAME_CAPACITY = MAX_NAME_BYTES + 32, GRAD_PREFIX_BYTES = sizeof "grad_" - 1 };

static const char *const reserved_names[] = {"_",     "if",   "else",  "for",  "in",   "and",   "or",
                                             "not",   "scan", "yield", "none", "true", "false", "True",
                                             "False", "inf",  "pi",    "null", "Null", "NULL"};

typedef struct {
  opf_graph *graph;
  arena memory;
  walk walk;
  int output_count;
  opf_node *const *outputs;
  const char **output_names;
  const char *kernel;
  const char **taken; /* an open-addressing hash set of the names in use */
  size_t slots, numbered;
} spec;

/* Returns the byte length of `character` if it is valid in an identifier, and otherwise 0. Beyond ASCII, this excludes
   malformed UTF-8 and the Unicode blocks of spaces, symbols and bidirectional marks. */
static int get_identifier_char_bytes(const char *character) {
  const unsigned char lead_byte = (unsigned char)*character;
  if (lead_byte < 0x80) {
    return lead_byte == '_' || (lead_byte >= '0' && lead_byte <= '9') ||
           ((lead_byte | 32) >= 'a' && (lead_byte | 32) <= 'z');
  }
  const int byte_count = __builtin_clz(~(unsigned)lead_byte << 24 | 1);
  unsigned code_point = lead_byte & (0x7FU >> byte_count);
  for (int index = 1; index < byte_count && byte_count <= 4; index++) {
    if (((unsigned char)character[index] & 0xC0) != 0x80) {
      return 0;
    }
    code_point = code_point << 6 | ((unsigned char)character[index] & 0x3F);
  }
  const bool is_letter =
      (byte_count == 2 && code_point >= 0xC0 && code_point != 0xD7 && code_point != 0xF7 && code_point != 0x61C) ||
      (byte_count == 3 &&
       ((code_point >= 0x800 && code_point < 0x2000) || (code_point > 0x3000 && code_point < 0xD800))) ||
      (byte_count == 4 && code_point >= 0x10000 && code_point < 0x40000);
  return is_letter ? byte_count : 0;
}

static void sanitize_name(char *sanitized, const char *name) {
  size_t length = 0;
  if (!*name || (*name >= '0' && *name <= '9')) {
    sanitized[length++] = '_';
  }
  while (*name && length + 4 <= MAX_NAME_BYTES) {
    const size_t count = (size_t)get_identifier_char_bytes(name);
    memcpy(sanitized + length, count ? name : "_", count ? count : 1);
    length += count ? count : 1;
    name += count ? count : 1;
  }
  sanitized[length] = 0;
}

/* Appends `original_name` as a comment if it differs from `spec_name`. */
static void append_original_name(text *to, const char *original_name, const char *spec_name) {
  if (original_name && strcmp(original_name, spec_name) != 0) {
    append(to, "  # ");
    while (*original_name) {
      const int count = *original_name >= ' ' && *original_name <= '~' && *original_name != '\\'
                            ? 1
                            : get_identifier_char_bytes(original_name);
      if (count > 0) {
        append(to, "%.*s", count, original_name);
      } else {
        append(to, "\\x%02x", (unsigned char)*original_name);
      }
      original_name += count > 0 ? count : 1;
    }
  }
}

static const char **find_slot(const spec *writer, const char *name) {
  uint64_t hash = 0;
  for (const char *character = name; *character; character++) {
    hash = (hash ^ (unsigned char)*character) * 0x9e3779b97f4a7c15U;
  }
  size_t slot = (hash >> 32) % writer->slots;
  while (writer->taken[slot] && strcmp(writer->taken[slot], name) != 0) {
    slot = (slot + 1) % writer->slots;
  }
  return &writer->taken[slot];
}

/* Reserves a name and its `grad_` form. If `may_change` is false and `requested_name` is invalid or in use,
   `*reserved_name` stays null. */
static int reserve_name(spec *writer, const char **reserved_name, const char *requested_name, bool may_change) {
  char gradient_name[NAME_CAPACITY] = "grad_";
  char *name = gradient_name + GRAD_PREFIX_BYTES;
  if (*reserved_name || !requested_name) {
    return OPF_OK;
  }
  sanitize_name(name, requested_name);
  const size_t length = strlen(name);
  while (*find_slot(writer, name) || *find_slot(writer, gradient_name)) {
    if (!may_change) {
      return OPF_OK;
    }
    snprintf(name + length, NAME_CAPACITY - GRAD_PREFIX_BYTES - length, "_%zu", ++writer->numbered);
  }
  if (!may_change && strcmp(name, requested_name) != 0) {
    return OPF_OK;
  }
  const char *copy = arena_copy_string(&writer->memory, gradient_name);
  if (!copy) {
    return OPF_NO_MEMORY;
  }
  *find_slot(writer, copy) = copy;
  *reserved_name = *find_slot(writer, copy + GRAD_PREFIX_BYTES) = copy + GRAD_PREFIX_BYTES;
  return OPF_OK;
}

/* The caller's names that need no change have priority: first those of variables and outputs, then the others. */
static int assign_node_names(spec *writer) {
  int status = OPF_OK;
  for (operation *current = writer->walk.first; current && status == OPF_OK; current = current->later) {
    status =
        current->op ? OPF_OK : reserve_name(writer, &current->results->name_in_spec, current->results->name, false);
  }
  for (int index = 0; index < writer->output_count && status == OPF_OK; index++) {
    status = reserve_name(writer, &writer->outputs[index]->name_in_spec, writer->outputs[index]->name, false);
  }
  for (int may_change = 0; may_change <= 1; may_change++) {
    for (operation *current = writer->walk.first; current; current = current->later) {
      for (int index = 0; index < current->result_count && status == OPF_OK; index++) {
        opf_node *node = &current->results[index];
        const char *requested_name = may_change ? opf_node_name(node) : node->name;
        status =
            current->targets[index] ? reserve_name(writer, &node->name_in_spec, requested_name, may_change) : OPF_OK;
      }
    }
  }
  return status;
}

/* An output that is a variable, or that repeats an earlier output, gets a separate name. */
static int assign_output_names(spec *writer) {
  int status = OPF_OK;
  for (int index = 0; index < writer->output_count && status == OPF_OK; index++) {
    const opf_node *output = writer->outputs[index];
    bool is_name_available = output->maker->op != NULL;
    for (int other = 0; other < index && is_name_available; other++) {
      is_name_available = writer->outputs[other] != output;
    }
    writer->output_names[index] = is_name_available ? output->name_in_spec : NULL;
    status = reserve_name(writer, &writer->output_names[index], opf_node_name(output), true);
  }
  return status;
}

static int prepare_spec(spec *writer) {
  size_t name_count = (size_t)writer->output_count + COUNT_OF(reserved_names);
  writer->walk = start_walk(writer->graph);
  for (int index = 0; index < writer->output_count; index++) {
    extend_walk(&writer->walk, writer->outputs[index]->maker, ALL_OF_THEM);
  }
  for (operation *current = writer->walk.first; current; current = current->later) {
    for (int index = 0; index < current->result_count; index++) {
      current->results[index].name_in_spec = NULL;
      name_count++;
    }
  }
  writer->slots = 4 * name_count;
  writer->taken = arena_take(&writer->memory, (writer->slots + (size_t)writer->output_count) * sizeof(char *));
  if (!writer->taken) {
    return OPF_NO_MEMORY;
  }
  writer->output_names = writer->taken + writer->slots;
  for (int index = 0; index < COUNT_OF(reserved_names); index++) {
    *find_slot(writer, reserved_names[index]) = reserved_names[index];
  }
  const int status = assign_node_names(writer);
  return status ? status : assign_output_names(writer);
}

static void append_variables(text *to, const spec *writer, const char *section, bool need_grad) {
  for (const operation *current = writer->walk.first; current; current = current->later) {
    const opf_node *node = current->results;
    if (!current->op && node->needs_grad == need_grad) {
      append(to, "%s      %s: ", section, node->name_in_spec);
      append_tensor(to, &node->like);
      append_original_name(to, node->name, node->name_in_spec);
      append(to, "\n");
      section = "";
    }
  }
}

static void append_call(text *to, const operation *call) {
  int count = call->result_count;
  while (!call->targets[count - 1]) {
    count--;
  }
  for (int index = 0; index < count; index++) {
    append(to, "%s%s", index ? ", " : "      ", call->targets[index] ? call->results[index].name_in_spec : "_");
  }
  append(to, " = %s(", call->op->name);
  for (int index = 0; index < shown_inputs(call); index++) {
    append(to, "%s%s", index ? ", " : "", call->inputs[index] ? call->inputs[index]->name_in_spec : "none");
  }
  append_call_end(to, call);
  for (int index = 0; index < count; index++) {
    const opf_node *result = &call->results[index];
    append_original_name(to, result->name, result->name_in_spec);
  }
  append(to, "\n");
  for (const opf_node *result = call->results; result < call->results + count; result++) {
    if (result->wish == NEVER && may_have_gradient(&result->like)) {
      append(to, "      %s = stop_gradient(%s)\n", result->name_in_spec, result->name_in_spec);
    }
  }
}

static void append_spec(text *to, const spec *writer) {
  char kernel[NAME_CAPACITY];
  sanitize_name(kernel, writer->kernel);
  append(to, "kernels:\n  \"%s\":", kernel);
  append_original_name(to, writer->kernel, kernel);
  append(to, "\n");
  append_variables(to, writer, "    inputs:\n", false);
  append_variables(to, writer, "    params:\n", true);
  append(to, "    body: |\n");
  for (const operation *current = writer->walk.first; current; current = current->later) {
    if (current->op) {
      append_call(to, current);
    }
  }
  bool has_gradients = false;
  for (int index = 0; index < writer->output_count; index++) {
    const opf_node *output = writer->outputs[index];
    has_gradients = has_gradients || output->needs_grad;
    if (writer->output_names[index] != output->name_in_spec) {
      append(to, "      %s = %s\n", writer->output_names[index], output->name_in_spec);
    }
  }
  for (int index = 0; index < writer->output_count; index++) {
    append(to, "%s%s", index ? ", " : "    outputs: [", writer->output_names[index]);
  }
  append(to, "]\n");
  int gradient_count = 0;
  for (const operation *current = writer->walk.first; current && has_gradients; current = current->later) {
    if (!current->op && current->results->needs_grad) {
      append(to, "%s%s", gradient_count++ ? ", " : "    grad: [", current->results->name_in_spec);
    }
  }
  append(to, "%s", gradient_count ? "]\n" : "");
}

static int write_spec_text(opf_draft *temporary_file, const void *user_data,
                           char *message) { /* NOLINT(readability-non-const-parameter) */
  (void)message;
  const text *spec_text = user_data;
  return opf_write_draft(temporary_file, spec_text->at, spec_text->length) ? OPF_FILE_ERROR : OPF_OK;
}

static int write_spec(spec *writer, const char *path) {
  text spec_text = {0};
  append_spec(&spec_text, writer);
  spec_text = (text){arena_take(&writer->memory, spec_text.length + 1), spec_text.length + 1, 0};
  char *temporary_path = spec_text.at ? arena_take(&writer->memory, strlen(path) + OPF_DRAFT_SUFFIX_SIZE) : NULL;
  if (!temporary_path) {
    return OPF_NO_MEMORY;
  }
  append_spec(&spec_text, writer);
  char reason[OPF_MESSAGE_SIZE];
  const int status = opf_replace_file(path, temporary_path, write_spec_text, &spec_text, reason);
  return status ? fail(writer->graph->context, status, "opf_graph_save: %s", reason) : OPF_OK;
}

int opf_graph_save(const char *path, const char *kernel, int count, opf_node *const *outputs) {
  if (count < 1 || !outputs || !outputs[0]) {
    return OPF_NULL_POINTER;
  }
  opf_graph *graph = outputs[0]->maker->graph;
  for (int index = 0; index < count; index++) {
    if (!outputs[index] || outputs[index]->maker->graph != graph) {
      return fail(graph->context, OPF_NULL_POINTER, "opf_graph_save: output %d is missing or of another graph", index);
    }
  }
  if (!path) {
    return fail(graph->context, OPF_NULL_POINTER, "opf_graph_save: the path is missing");
  }
  spec writer = {graph,
                 {.context = graph->context},
                 .output_count = count,
                 .outputs = outputs,
                 .kernel = kernel ? kernel : "graph"};
  int status = prepare_spec(&writer);
  status = status ? status : write_spec(&writer, path);
  arena_free(&writer.memory);
  return status;
}
