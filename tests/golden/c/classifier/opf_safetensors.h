/* Part of opforge's runtime: what saving and loading checkpoints share. A function that takes a `message`
   returns a status, and says more there. It is null, or has OPF_MESSAGE_SIZE bytes. */
#ifndef OPF_SAFETENSORS_H
#define OPF_SAFETENSORS_H

#include "opf_status.h"
#include "opf_tensor_list.h"
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "checkpoints need a little-endian processor"
#endif

enum { OPF_MESSAGE_SIZE = 512, OPF_HEADER_LIMIT = 100000000 };

#define OPF_VERSION_KEY "opforge"
#define OPF_CHECKPOINT_VERSION "1"
#define OPF_CHECKSUM_KEY "opforge.crc32."

#ifdef __GNUC__
__attribute__((format(printf, 2, 3)))
#endif
static inline void opf_explain(char *message, const char *format, ...) {
  va_list values;
  va_start(values, format);
  if (message) {
    vsnprintf(message, OPF_MESSAGE_SIZE, format, values); /* NOLINT(clang-analyzer-valist.Uninitialized) */
  }
  va_end(values);
}

#define OPF_REFUSE(status, ...) (opf_explain(__VA_ARGS__), (status))

static inline const char *opf_dtype_name(opf_dtype type) {
  static const char names[][5] = {"F32", "F64", "F16", "I64", "I32", "I8", "U8", "BOOL"};
  return names[type];
}

/* The CRC-32 of zlib, eight bytes at a time. */
typedef struct {
  uint32_t at[8][256];
} opf_crc_table;

static inline opf_crc_table *opf_new_crc_table(void) {
  opf_crc_table *table = (opf_crc_table *)malloc(sizeof *table);
  for (uint32_t byte = 0; table && byte < 256; byte++) {
    uint32_t crc = byte;
    for (int bit = 0; bit < 64; bit++) {
      crc = crc >> 1 ^ (crc & 1 ? 0xedb88320U : 0);
      table->at[bit / 8][byte] = crc;
    }
  }
  return table;
}

static inline uint32_t opf_crc(const opf_crc_table *table, const void *data, size_t size) {
  const unsigned char *bytes = (const unsigned char *)data;
  uint32_t crc = 0xffffffffU;
  for (; size >= 8; size -= 8, bytes += 8) {
    crc = table->at[7][(bytes[0] ^ crc) & 255] ^ table->at[6][(bytes[1] ^ crc >> 8) & 255] ^
          table->at[5][(bytes[2] ^ crc >> 16) & 255] ^ table->at[4][bytes[3] ^ crc >> 24] ^ table->at[3][bytes[4]] ^
          table->at[2][bytes[5]] ^ table->at[1][bytes[6]] ^ table->at[0][bytes[7]];
  }
  for (; size > 0; size--) {
    crc = crc >> 8 ^ table->at[0][(*bytes++ ^ crc) & 255];
  }
  return ~crc;
}

static inline int opf_is_described(const opf_tensor_info *info) {
  int is_valid = (unsigned)info->type <= OPF_DTYPE_BOOL && info->rank >= 0 && info->rank <= OPF_INFO_RANK_LIMIT;
  double bytes = 8;
  for (int axis = 0; is_valid && axis < info->rank; axis++) {
    is_valid = info->shape[axis] >= 0;
    bytes *= (double)info->shape[axis];
  }
  return is_valid && bytes < (double)SIZE_MAX;
}

static inline int opf_check_list(const opf_tensor_info *list, size_t count, unsigned which, char *message) {
  size_t chosen = 0;
  for (size_t i = 0; i < count; i++) {
    if (!list || !list[i].name) {
      return OPF_REFUSE(OPF_NULL_POINTER, message, "entry %lu of the list has no name", (unsigned long)i);
    }
    const opf_tensor_info *info = &list[i];
    if (!opf_is_chosen(info, which)) {
      continue;
    }
    chosen++;
    if (!opf_is_described(info)) {
      return OPF_REFUSE(OPF_BAD_SIZE, message, "the tensor '%s' has a bad type or shape", info->name);
    }
    if (!info->data && opf_info_bytes(info) > 0) {
      return OPF_REFUSE(OPF_NULL_POINTER, message, "the tensor '%s' %s", info->name,
                        info->buffer ? "is in an OpenCL buffer: map it, and set `data`" : "has no memory");
    }
    int is_taken = strcmp(info->name, "__metadata__") == 0;
    for (size_t other = 0; other < i; other++) {
      is_taken |= opf_is_chosen(&list[other], which) && strcmp(list[other].name, info->name) == 0;
    }
    if (is_taken) {
      return OPF_REFUSE(OPF_BAD_CHECKPOINT, message, "the name '%s' is taken: rename that tensor", info->name);
    }
  }
  return chosen ? OPF_OK
                : OPF_REFUSE(OPF_BAD_CHECKPOINT, message, "no tensor has one of the roles that were asked for");
}

/* What goes past the room is only counted. */
typedef struct {
  char *start;
  size_t length, room;
} opf_text;

static inline void opf_put(opf_text *text, const char *part) {
  for (; *part; part++, text->length++) {
    if (text->length < text->room) {
      text->start[text->length] = *part;
    }
  }
}

/* The C libraries of microcontrollers may not print 64 bits. */
static inline void opf_put_count(opf_text *text, uint64_t count) {
  char digits[21] = {0};
  char *first = digits + 20;
  do {
    *--first = (char)('0' + count % 10);
    count /= 10;
  } while (count > 0);
  opf_put(text, first);
}

static inline void opf_put_shape(opf_text *text, const int64_t *shape, size_t rank) {
  opf_put(text, "[");
  for (size_t axis = 0; axis < rank && axis < OPF_INFO_RANK_LIMIT; axis++) {
    opf_put(text, axis ? ", " : ""), opf_put_count(text, (uint64_t)shape[axis]);
  }
  opf_put(text, rank > OPF_INFO_RANK_LIMIT ? ", ...]" : "]");
}

#endif
