/* Part of opforge's runtime: reads tensors in the safetensors format, with no system call. All is checked before
   the first byte is copied. */
#ifndef OPF_LOAD_H
#define OPF_LOAD_H

#include "opf_json.h"
#include "opf_safetensors.h"

/* Joined to the roles in `which` for a load: the file may hold tensors that the list lacks. */
enum { OPF_IGNORE_OTHERS = 256 };

typedef struct {
  const char *name, *dtype; /* an entry of the metadata has no dtype */
  const char *text;         /* such an entry's value, or a tensor's checksum */
  size_t rank;
  int64_t shape[OPF_INFO_RANK_LIMIT], span[2];
  const opf_tensor_info *wanted;
} opf_stored;

typedef struct {
  const unsigned char *data;
  size_t data_size;
  char *header, *message;
  opf_crc_table *table;
  opf_stored *entries;
  size_t count, room;
} opf_reader;

static inline opf_stored *opf_add_stored(opf_reader *reader, const char *name) {
  if (reader->count == reader->room) {
    const size_t room = 2 * reader->room + 16;
    void *grown = room < SIZE_MAX / sizeof(opf_stored) ? realloc(reader->entries, room * sizeof(opf_stored)) : NULL;
    if (!grown) {
      return NULL;
    }
    reader->entries = (opf_stored *)grown, reader->room = room;
  }
  opf_stored *entry = (opf_stored *)memset(&reader->entries[reader->count++], 0, sizeof *entry);
  entry->name = name;
  return entry;
}

static inline size_t opf_read_counts(opf_json *json, int64_t *counts, size_t room) {
  size_t length = 0;
  for (; opf_json_more(json, length, '[', ']'); length++) {
    const int64_t count = opf_json_count(json);
    if (length < room) {
      counts[length] = count;
    }
  }
  return length;
}

static inline int opf_read_tensor(opf_reader *reader, opf_json *json, const char *name) {
  opf_stored *entry = opf_add_stored(reader, name);
  int seen[3] = {0, 0, 0};
  for (size_t items = 0; entry && opf_json_more(json, items, '{', '}'); items++) {
    const char *key = opf_json_key(json);
    if (strcmp(key, "dtype") == 0) {
      seen[0]++, entry->dtype = opf_json_string(json);
    } else if (strcmp(key, "shape") == 0) {
      seen[1]++, entry->rank = opf_read_counts(json, entry->shape, OPF_INFO_RANK_LIMIT);
    } else if (strcmp(key, "data_offsets") == 0) {
      seen[2] += opf_read_counts(json, entry->span, 2) == 2 ? 1 : 2;
    } else {
      opf_json_skip(json);
    }
  }
  json->failed |= seen[0] != 1 || seen[1] != 1 || seen[2] != 1;
  return entry ? OPF_OK : OPF_NO_MEMORY;
}

static inline int opf_read_metadata(opf_reader *reader, opf_json *json) {
  if (opf_json_peek(json) == 'n' && strncmp(json->at, "null", 4) == 0) {
    json->at += 4;
    return OPF_OK;
  }
  for (size_t items = 0; opf_json_more(json, items, '{', '}'); items++) {
    const char *key = opf_json_key(json);
    const char *value = opf_json_string(json);
    if (!json->failed && strcmp(key, OPF_VERSION_KEY) == 0 && strcmp(value, OPF_CHECKPOINT_VERSION) != 0) {
      return OPF_REFUSE(OPF_BAD_CHECKPOINT, reader->message, "the checkpoint has version %s, but this code reads %s",
                        value, OPF_CHECKPOINT_VERSION);
    }
    if (strncmp(key, OPF_CHECKSUM_KEY, strlen(OPF_CHECKSUM_KEY)) == 0) {
      opf_stored *entry = opf_add_stored(reader, key + strlen(OPF_CHECKSUM_KEY));
      if (!entry) {
        return OPF_NO_MEMORY;
      }
      entry->text = value;
    }
  }
  return OPF_OK;
}

/* The length of the header, if the first eight of a file's `size` bytes are plausible; and otherwise 0. */
static inline size_t opf_header_length(const void *bytes, uint64_t size, char *message) {
  uint64_t length = 0;
  memcpy(&length, bytes, size >= sizeof length ? sizeof length : 0);
  if (length < 2 || length > OPF_HEADER_LIMIT || length > size - sizeof length) {
    return OPF_REFUSE(0, message, "this is not a safetensors file, or its header is cut short");
  }
  return (size_t)length;
}

static inline int opf_read_header(opf_reader *reader, const unsigned char *bytes, size_t size) {
  const size_t length = opf_header_length(bytes, size, reader->message);
  if (length == 0) {
    return OPF_BAD_CHECKPOINT;
  }
  reader->data = bytes + 8 + length, reader->data_size = size - 8 - length;
  reader->header = (char *)calloc(length + 1, 1), reader->table = opf_new_crc_table();
  if (!reader->header || !reader->table) {
    return OPF_NO_MEMORY;
  }
  opf_json json = {(char *)memcpy(reader->header, bytes + 8, length), 0};
  const char *name = "";
  for (size_t items = 0; opf_json_more(&json, items, '{', '}'); items++) {
    const char *key = opf_json_key(&json);
    name = json.failed ? name : key;
    const int status =
        strcmp(key, "__metadata__") == 0 ? opf_read_metadata(reader, &json) : opf_read_tensor(reader, &json, key);
    if (status) {
      return status;
    }
  }
  if (opf_json_peek(&json) || json.failed || json.at != reader->header + length) {
    return OPF_REFUSE(OPF_BAD_CHECKPOINT, reader->message, "the header is damaged at byte %lu, in or after '%s'",
                      (unsigned long)(json.at - reader->header + 8), name);
  }
  return OPF_OK;
}

static inline int opf_by_name(const void *a, const void *b) {
  return strcmp(((const opf_stored *)a)->name, ((const opf_stored *)b)->name);
}

static inline int opf_by_name_and_kind(const void *a, const void *b) {
  const int order = opf_by_name(a, b);
  return order ? order : !((const opf_stored *)a)->dtype - !((const opf_stored *)b)->dtype;
}

static inline int opf_by_span(const void *a, const void *b) {
  const int64_t *first = ((const opf_stored *)a)->span;
  const int64_t *second = ((const opf_stored *)b)->span;
  const int end = first[0] == second[0];
  return (first[end] > second[end]) - (first[end] < second[end]);
}

/* Leaves the tensors alone in the entries, by name, each with its checksum. */
static inline int opf_index_entries(opf_reader *reader) {
  opf_stored *entries = reader->entries;
  size_t kept = 0;
  if (entries) {
    qsort(entries, reader->count, sizeof *entries, opf_by_name_and_kind);
  }
  for (size_t i = 0; entries && i < reader->count; i++) {
    const int repeats = kept > 0 && opf_by_name(&entries[kept - 1], &entries[i]) == 0;
    if (repeats && entries[i].dtype) {
      return OPF_REFUSE(OPF_BAD_CHECKPOINT, reader->message, "the file has the tensor '%s' twice", entries[i].name);
    }
    if (repeats) {
      entries[kept - 1].text = entries[i].text;
    } else if (entries[i].dtype) {
      entries[kept++] = entries[i];
    }
  }
  reader->count = kept;
  return OPF_OK;
}

static inline opf_stored *opf_find_stored(const opf_reader *reader, const char *name) {
  opf_stored key;
  key.name = name;
  return reader->count ? (opf_stored *)bsearch(&key, reader->entries, reader->count, sizeof key, opf_by_name) : NULL;
}

static inline int opf_match(opf_reader *reader, const opf_tensor_info *info) {
  opf_stored *entry = opf_find_stored(reader, info->name);
  if (!entry) {
    return OPF_REFUSE(OPF_BAD_CHECKPOINT, reader->message, "the file lacks the tensor '%s'", info->name);
  }
  if (strcmp(entry->dtype, opf_dtype_name(info->type)) != 0 || entry->rank != (size_t)info->rank ||
      memcmp(entry->shape, info->shape, entry->rank * sizeof *entry->shape) != 0) {
    char shapes[2][96] = {{0}, {0}};
    opf_text theirs = {shapes[0], 0, sizeof shapes[0] - 1};
    opf_text ours = {shapes[1], 0, sizeof shapes[1] - 1};
    opf_put_shape(&theirs, entry->shape, entry->rank), opf_put_shape(&ours, info->shape, (size_t)info->rank);
    return OPF_REFUSE(OPF_BAD_CHECKPOINT, reader->message, "the tensor '%s' is %s%s in the file, but should be %s%s",
                      info->name, entry->dtype, shapes[0], opf_dtype_name(info->type), shapes[1]);
  }
  entry->wanted = info;
  return OPF_OK;
}

/* A kernel that does not train, or a load of the model alone, passes over what only training needs. */
static inline int opf_is_spare(const char *name, const opf_tensor_info *list, size_t count, unsigned which) {
  unsigned roles = 0;
  for (size_t i = 0; i < count; i++) {
    roles |= list[i].role & which;
    if (strcmp(list[i].name, name) == 0) {
      return 1;
    }
  }
  return (!(roles & OPF_ROLE_OPTIMIZER) && strncmp(name, "optimizer.", 10) == 0) ||
         (!(roles & OPF_ROLE_GRADIENT) && strncmp(name, "gradients.", 10) == 0) ||
         (!(roles & OPF_ROLE_CONTROL) && strncmp(name, "control.", 8) == 0);
}

static inline int opf_match_all(opf_reader *reader, const opf_tensor_info *list, size_t count, unsigned which) {
  int status = OPF_OK;
  for (size_t i = 0; i < count && !status; i++) {
    status = opf_is_chosen(&list[i], which) ? opf_match(reader, &list[i]) : OPF_OK;
  }
  for (size_t i = 0; i < reader->count && !status && !(which & OPF_IGNORE_OTHERS); i++) {
    const opf_stored *entry = &reader->entries[i];
    if (!entry->wanted && !opf_is_spare(entry->name, list, count, which)) {
      status = OPF_REFUSE(OPF_BAD_CHECKPOINT, reader->message, "the file has a tensor '%s' that is not expected",
                          entry->name);
    }
  }
  return status;
}

static inline const char *opf_fault_of(const opf_reader *reader, const opf_stored *entry, int64_t start) {
  const uint64_t bytes = (uint64_t)(entry->span[1] - entry->span[0]);
  if (entry->span[0] != start || entry->span[1] < start || (entry->wanted && bytes != opf_info_bytes(entry->wanted))) {
    return "has the wrong offsets";
  }
  if ((uint64_t)entry->span[1] > reader->data_size) {
    return "is cut short";
  }
  if (!entry->wanted || !entry->text) {
    return NULL;
  }
  char checksum[24];
  snprintf(checksum, sizeof checksum, "%08lx",
           (unsigned long)opf_crc(reader->table, reader->data + start, (size_t)bytes));
  return strcmp(checksum, entry->text) != 0 ? "is damaged: its checksum differs" : NULL;
}

static inline int opf_check_data(opf_reader *reader) {
  int64_t end = 0;
  if (reader->entries) {
    qsort(reader->entries, reader->count, sizeof *reader->entries, opf_by_span);
  }
  for (size_t i = 0; reader->entries && i < reader->count; i++) {
    const char *fault = opf_fault_of(reader, &reader->entries[i], end);
    if (fault) {
      return OPF_REFUSE(OPF_BAD_CHECKPOINT, reader->message, "the tensor '%s' %s", reader->entries[i].name, fault);
    }
    end = reader->entries[i].span[1];
  }
  return (uint64_t)end == reader->data_size
             ? OPF_OK
             : OPF_REFUSE(OPF_BAD_CHECKPOINT, reader->message, "the file goes on after its last tensor");
}

/* After a refusal, every tensor is as it was. */
static inline int opf_load_from(const void *bytes, size_t size, const opf_tensor_info *list, size_t count,
                                unsigned which, char *message) {
  opf_reader reader = {NULL, 0, NULL, message, NULL, NULL, 0, 0};
  int status = bytes ? opf_check_list(list, count, which, message)
                     : OPF_REFUSE(OPF_NULL_POINTER, message, "the checkpoint is a null pointer");
  status = status ? status : opf_read_header(&reader, (const unsigned char *)bytes, size);
  status = status ? status : opf_index_entries(&reader);
  status = status ? status : opf_match_all(&reader, list, count, which);
  status = status ? status : opf_check_data(&reader);
  for (size_t i = 0; i < reader.count && !status; i++) {
    const opf_stored *entry = &reader.entries[i];
    if (entry->wanted && entry->span[1] > entry->span[0]) {
      memcpy(entry->wanted->data, reader.data + entry->span[0], opf_info_bytes(entry->wanted));
    }
  }
  free(reader.header), free(reader.table), free(reader.entries);
  if (status == OPF_OK || status == OPF_NO_MEMORY) {
    opf_explain(message, "%s", opf_status_text(status));
  }
  return status;
}

#endif
