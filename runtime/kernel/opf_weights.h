/* Part of opforge's runtime: finds tensors in a file of weights. docs/onnx.md has the format. */
#ifndef OPF_WEIGHTS_H
#define OPF_WEIGHTS_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef struct {
  const void *bytes;
  size_t size;
} opf_weights;

/* Null unless the file is whole and has the tensor. A `content` other than 0 must be the hash of its values. */
static inline const void *opf_weight(opf_weights file, uint64_t key, uint64_t content, uint64_t bytes) {
  const struct opf_weights_header {
    char magic[16];
    uint64_t size, count;
    struct {
      uint64_t key, content, offset, bytes;
    } entries[];
  } *header = file.bytes;
  if (!header || (uintptr_t)header % 8 != 0 || file.size < sizeof *header ||
      memcmp(header->magic, "opforge weights1", 16) != 0 || header->size != file.size ||
      header->count > (file.size - sizeof *header) / sizeof *header->entries) {
    return NULL;
  }
  uint64_t first = 0;
  for (uint64_t limit = header->count; first < limit;) {
    const uint64_t middle = first + (limit - first) / 2;
    if (header->entries[middle].key < key) {
      first = middle + 1;
    } else {
      limit = middle;
    }
  }
  if (first == header->count || header->entries[first].key != key || header->entries[first].bytes != bytes ||
      (content && header->entries[first].content != content)) {
    return NULL;
  }
  const uint64_t offset = header->entries[first].offset;
  return offset % 64 == 0 && offset <= file.size && bytes <= file.size - offset ? (const char *)file.bytes + offset
                                                                                : NULL;
}

#endif
