/* Part of opforge's runtime: how a kernel describes its tensors. */
#ifndef OPF_TENSOR_LIST_H
#define OPF_TENSOR_LIST_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { OPF_INFO_RANK_LIMIT = 8 };

typedef enum {
  OPF_DTYPE_F32,
  OPF_DTYPE_F64,
  OPF_DTYPE_F16,
  OPF_DTYPE_I64,
  OPF_DTYPE_I32,
  OPF_DTYPE_I8,
  OPF_DTYPE_U8,
  OPF_DTYPE_BOOL
} opf_dtype;

/* Each is a bit, so that several can be asked for. */
typedef enum {
  OPF_ROLE_INPUT = 1,
  OPF_ROLE_PARAM = 2,
  OPF_ROLE_CONST = 4,
  OPF_ROLE_STATE = 8,
  OPF_ROLE_OUTPUT = 16,
  OPF_ROLE_GRADIENT = 32,
  OPF_ROLE_OPTIMIZER = 64,
  OPF_ROLE_CONTROL = 128
} opf_tensor_role;

enum {
  OPF_MODEL = OPF_ROLE_PARAM | OPF_ROLE_CONST | OPF_ROLE_STATE,
  OPF_CHECKPOINT = OPF_MODEL | OPF_ROLE_OPTIMIZER | OPF_ROLE_CONTROL
};

struct _cl_mem; /* NOLINT(bugprone-reserved-identifier): OpenCL chose the name */

typedef struct {
  const char *name; /* the spec's own, in UTF-8 */
  opf_tensor_role role;
  opf_dtype type;
  int rank;
  int64_t shape[OPF_INFO_RANK_LIMIT];
  void *data;             /* null if the caller gave no memory for it, or gave an OpenCL buffer */
  struct _cl_mem *buffer; /* that buffer, in which it starts at `offset` bytes */
  size_t offset;
  void *member; /* the pointer in the arguments struct that says where it is, if it has one to itself */
} opf_tensor_info;

static inline size_t opf_dtype_bytes(opf_dtype type) {
  static const unsigned char bytes[] = {4, 8, 2, 8, 4, 1, 1, 1};
  return bytes[type];
}

static inline size_t opf_info_bytes(const opf_tensor_info *info) {
  size_t bytes = opf_dtype_bytes(info->type);
  for (int axis = 0; axis < info->rank; axis++) {
    bytes *= (size_t)info->shape[axis];
  }
  return bytes;
}

static inline int opf_is_chosen(const opf_tensor_info *info, unsigned which) { return (info->role & which) != 0; }

/* Gives each tensor of the roles in `which` that has no place yet a part of `memory`, in the list and in the arguments
   struct. Returns the bytes that this takes, a multiple of 64; with a null `memory`, it only counts them. */
static inline size_t opf_place(opf_tensor_info *list, size_t count, unsigned which, void *memory) {
  size_t used = 0;
  for (opf_tensor_info *info = list; info < list + count; info++) {
    if (opf_is_chosen(info, which) && info->member && !info->data && !info->buffer) {
      if (memory) {
        info->data = (unsigned char *)memory + used;
        memcpy(info->member, &info->data, sizeof info->data);
      }
      const size_t bytes = (opf_info_bytes(info) + 63) / 64 * 64;
      used = bytes <= SIZE_MAX - 63 - used ? used + bytes : SIZE_MAX - 63;
    }
  }
  return used ? used : 64;
}

#endif
