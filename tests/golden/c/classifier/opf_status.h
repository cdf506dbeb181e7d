/* Part of opforge's runtime: what an entry point returns. */
#ifndef OPF_STATUS_H
#define OPF_STATUS_H

enum opf_status {
  OPF_OK = 0,
  OPF_BAD_INDEX = 1,
  OPF_DIVISION_BY_ZERO = 2,
  OPF_BAD_SIZE = 3,
  OPF_NULL_POINTER = 4,
  OPF_SMALL_WORKSPACE = 5,
  OPF_NO_DEVICE = 6,
  OPF_DEVICE_ERROR = 7,
  OPF_BAD_TYPE = 8,
  OPF_NO_MEMORY = 9,
  OPF_BAD_WEIGHTS = 10,
  OPF_NO_TARGET = 11,
  OPF_BAD_CHECKPOINT = 12,
  OPF_FILE_ERROR = 13,
  OPF_NOT_PREPARED = 14,
  OPF_NO_FORWARD = 15
};

static inline const char *opf_status_text(int status) {
  switch (status) {
  case OPF_OK:
    return "success";
  case OPF_BAD_INDEX:
    return "index out of range";
  case OPF_DIVISION_BY_ZERO:
    return "integer division by zero";
  case OPF_BAD_SIZE:
    return "bad size: it is negative or too large, or does not fit the shapes that depend on it";
  case OPF_NULL_POINTER:
    return "null pointer: a tensor or buffer that the call needs is missing";
  case OPF_SMALL_WORKSPACE:
    return "bad size: the workspace is smaller than the call needs";
  case OPF_NO_DEVICE:
    return "no OpenCL device was found";
  case OPF_DEVICE_ERROR:
    return "an OpenCL call failed, or the queue is not the one that was prepared";
  case OPF_BAD_TYPE:
    return "the op does not take that type";
  case OPF_NO_MEMORY:
    return "out of memory";
  case OPF_BAD_WEIGHTS:
    return "the weights are missing or cut short, or belong to another model";
  case OPF_NO_TARGET:
    return "this processor can run none of the targets that were built";
  case OPF_BAD_CHECKPOINT:
    return "the checkpoint is damaged, or does not fit the tensors";
  case OPF_FILE_ERROR:
    return "a file could not be read or written";
  case OPF_NOT_PREPARED:
    return "not prepared: call this kernel's prepare on the buffer `prepared` first";
  case OPF_NO_FORWARD:
    return "no forward pass: call forward with the same workspace and sizes before backward";
  default:
    return "unknown status";
  }
}

#endif
