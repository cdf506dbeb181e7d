/* The ABI of DLPack 1.x, for older headers such as Debian 12's. */
#ifndef OPF_DLPACK_VERSIONED_H
#define OPF_DLPACK_VERSIONED_H

#include <dlpack/dlpack.h>

#ifndef DLPACK_MAJOR_VERSION
#define DLPACK_MAJOR_VERSION 1
#define DLPACK_MINOR_VERSION 4
#define DLPACK_FLAG_BITMASK_READ_ONLY 1UL

typedef struct DLManagedTensorVersioned {
  struct {
    uint32_t major, minor;
  } version;
  void *manager_ctx;
  void (*deleter)(struct DLManagedTensorVersioned *self);
  uint64_t flags;
  DLTensor dl_tensor;
} DLManagedTensorVersioned;
#endif

#endif
