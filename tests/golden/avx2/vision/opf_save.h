/* Part of opforge's runtime: writes tensors in the safetensors format, with no system call. */
#ifndef OPF_SAVE_H
#define OPF_SAVE_H

#include "opf_safetensors.h"

/* Takes the next bytes of a checkpoint, and returns 0 if it could. */
typedef int (*opf_sink)(void *context, const void *bytes, size_t size);

static inline void opf_put_key(opf_text *text, const char *prefix, const char *name) {
  opf_put(text, ",\""), opf_put(text, prefix);
  for (; *name; name++) {
    char character[8] = {*name, 0};
    if ((unsigned char)*name < ' ' || *name == '"' || *name == '\\') {
      snprintf(character, sizeof character, "\\u%04x", (unsigned char)*name);
    }
    opf_put(text, character);
  }
  opf_put(text, "\":");
}

/* The tensor that stands at a turn from 0 to 4 * count, if any. Wide types go first, which aligns them all. */
static inline const opf_tensor_info *opf_in_turn(const opf_tensor_info *list, size_t count, unsigned which,
                                                 size_t turn) {
  const opf_tensor_info *info = &list[turn % count];
  return opf_is_chosen(info, which) && opf_dtype_bytes(info->type) == 8U >> turn / count ? info : NULL;
}

/* Without a table, the checksums only take their room. */
static inline void opf_put_header(opf_text *text, const opf_tensor_info *list, size_t count, unsigned which,
                                  const opf_crc_table *table) {
  opf_put(text, "{\"__metadata__\":{\"format\":\"pt\",\"" OPF_VERSION_KEY "\":\"" OPF_CHECKPOINT_VERSION "\"");
  for (const opf_tensor_info *info = list; info < list + count; info++) {
    if (opf_is_chosen(info, which)) {
      char checksum[24];
      snprintf(checksum, sizeof checksum, "\"%08lx\"",
               table ? (unsigned long)opf_crc(table, info->data, opf_info_bytes(info)) : 0);
      opf_put_key(text, OPF_CHECKSUM_KEY, info->name), opf_put(text, checksum);
    }
  }
  opf_put(text, "}");
  uint64_t offset = 0;
  for (size_t turn = 0; turn < 4 * count; turn++) {
    const opf_tensor_info *info = opf_in_turn(list, count, which, turn);
    if (info) {
      opf_put_key(text, "", info->name);
      opf_put(text, "{\"dtype\":\""), opf_put(text, opf_dtype_name(info->type));
      opf_put(text, "\",\"shape\":"), opf_put_shape(text, info->shape, (size_t)info->rank);
      opf_put(text, ",\"data_offsets\":["), opf_put_count(text, offset);
      offset += opf_info_bytes(info);
      opf_put(text, ","), opf_put_count(text, offset), opf_put(text, "]}");
    }
  }
  opf_put(text, "}");
  while (text->length % 8 != 0) {
    opf_put(text, " ");
  }
}

static inline int opf_save_to(opf_sink sink, void *context, const opf_tensor_info *list, size_t count, unsigned which,
                              char *message) {
  const int refusal = sink ? opf_check_list(list, count, which, message)
                           : OPF_REFUSE(OPF_NULL_POINTER, message, "the sink is a null pointer");
  if (refusal) {
    return refusal;
  }
  opf_text header = {NULL, 0, 0};
  opf_put_header(&header, list, count, which, NULL);
  const uint64_t length = header.length;
  if (length > OPF_HEADER_LIMIT) {
    return OPF_REFUSE(OPF_BAD_SIZE, message, "the header would have more than %d bytes", OPF_HEADER_LIMIT);
  }
  opf_crc_table *table = opf_new_crc_table();
  header.room = header.length, header.length = 0, header.start = (char *)malloc(header.room);
  int status = OPF_NO_MEMORY;
  if (table && header.start) {
    opf_put_header(&header, list, count, which, table);
    int failed = sink(context, &length, sizeof length) || sink(context, header.start, header.length);
    for (size_t turn = 0; turn < 4 * count && !failed; turn++) {
      const opf_tensor_info *info = opf_in_turn(list, count, which, turn);
      failed = info && opf_info_bytes(info) > 0 && sink(context, info->data, opf_info_bytes(info));
    }
    status = failed ? OPF_FILE_ERROR : OPF_OK;
  }
  free(table), free(header.start);
  return OPF_REFUSE(status, message, "%s", opf_status_text(status));
}

#endif
