/* Shares tensors through DLPack's versioned struct, and through its deprecated unversioned one. */
#include "context.h"
#include "dlpack_versioned.h"

/* kDLBool, which headers before DLPack 0.8 lack. */
enum { DL_BOOL = 6 };

static const uint8_t type_codes[TYPE_COUNT] = {kDLFloat, kDLFloat, kDLFloat, kDLInt, kDLInt, kDLInt, kDLUInt, DL_BOOL};

typedef struct {
  union {
    DLManagedTensorVersioned versioned;
    DLManagedTensor unversioned;
  };
  opf_context *context;
  opf_tensor tensor;
  int64_t strides[OPF_RANK_LIMIT];
} tensor_export;

static void release_versioned_import(void *foreign) {
  DLManagedTensorVersioned *managed = foreign;
  if (managed->deleter) {
    managed->deleter(managed);
  }
}

static void release_unversioned_import(void *foreign) {
  DLManagedTensor *managed = foreign;
  if (managed->deleter) {
    managed->deleter(managed);
  }
}

static bool is_row_major(const DLTensor *source) {
  int64_t stride = 1;
  bool is_dense = true;
  for (int axis = source->ndim - 1; source->strides && axis >= 0; axis--) {
    is_dense = is_dense && (source->shape[axis] == 1 || source->strides[axis] == stride);
    stride *= source->shape[axis];
  }
  return is_dense || stride == 0;
}

/* `owner` supplies `foreign`, `release_foreign` and `is_read_only` for the new storage. */
static int import_tensor(opf_context *context, const DLTensor *source, storage owner, opf_tensor *tensor) {
  int type = 0;
  while (type < TYPE_COUNT && (source->dtype.code != type_codes[type] || source->dtype.bits != 8 * type_bytes[type])) {
    type++;
  }
  if (type == TYPE_COUNT || source->dtype.lanes != 1 || source->device.device_type != kDLCPU) {
    return fail(context, OPF_BAD_TYPE,
                "opf_from_dlpack: the tensor is not in host memory, or has a type that no op takes");
  }
  void *data = source->data ? (char *)source->data + source->byte_offset : nullptr;
  const opf_tensor wrapped = opf_tensor_wrap(data, (opf_element)type, source->ndim, source->shape);
  const int status = check_tensor(context, "opf_from_dlpack", &wrapped);
  if (status != OPF_OK || !is_row_major(source)) {
    return status ? status : fail(context, OPF_BAD_SIZE, "opf_from_dlpack: the tensor is not dense and row-major");
  }
  storage *imported = new_storage(context, tensor_bytes(&wrapped));
  if (!imported) {
    return OPF_NO_MEMORY;
  }
  imported->data = data;
  imported->foreign = owner.foreign;
  imported->release_foreign = owner.release_foreign;
  imported->is_read_only = owner.is_read_only;
  imported->is_held = true;
  *tensor = wrapped;
  attach_storage(tensor, imported);
  return OPF_OK;
}

int opf_from_dlpack_versioned(opf_context *context, DLManagedTensorVersioned *source, opf_tensor *tensor) {
  if (!context || !source || !tensor) {
    return check_tensor(context, "opf_from_dlpack", nullptr);
  }
  if (source->version.major != DLPACK_MAJOR_VERSION) {
    return fail(context, OPF_BAD_TYPE, "opf_from_dlpack: the tensor has major version %u, but only %d is supported",
                source->version.major, DLPACK_MAJOR_VERSION);
  }
  const storage owner = {.foreign = source,
                         .release_foreign = release_versioned_import,
                         .is_read_only = source->flags & DLPACK_FLAG_BITMASK_READ_ONLY};
  return import_tensor(context, &source->dl_tensor, owner, tensor);
}

int opf_from_dlpack(opf_context *context, DLManagedTensor *source, opf_tensor *tensor) {
  if (!context || !source || !tensor) {
    return check_tensor(context, "opf_from_dlpack", nullptr);
  }
  const storage owner = {.foreign = source, .release_foreign = release_unversioned_import};
  return import_tensor(context, &source->dl_tensor, owner, tensor);
}

static void release_export(tensor_export *exported) {
  opf_context *context = exported->context;
  if (exported->tensor.storage) {
    exported->tensor.storage->exports--;
  }
  opf_tensor_release(&exported->tensor);
  give_back(context, exported);
  context->exports--;
  end_if_unused(context);
}

static void release_versioned_export(DLManagedTensorVersioned *managed) { release_export(managed->manager_ctx); }

static void release_unversioned_export(DLManagedTensor *managed) { release_export(managed->manager_ctx); }

DLManagedTensorVersioned *opf_to_dlpack_versioned(opf_context *context, opf_tensor *tensor) {
  if (!context || !tensor) {
    check_tensor(context, "opf_to_dlpack", nullptr);
    return nullptr;
  }
  tensor_export *exported = opf_copy_back(context, tensor) == OPF_OK ? take_zeros(context, sizeof *exported) : nullptr;
  if (!exported) {
    return nullptr;
  }
  exported->context = context;
  exported->tensor = *tensor;
  int64_t stride = 1;
  for (int axis = tensor->rank - 1; axis >= 0; axis--) {
    exported->strides[axis] = stride;
    stride *= tensor->shape[axis] > 0 ? tensor->shape[axis] : 1;
  }
  exported->versioned = (DLManagedTensorVersioned){
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = exported,
      .deleter = release_versioned_export,
      .flags = is_read_only(tensor) ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
      .dl_tensor = {.data = tensor_bytes(tensor) > 0 ? tensor->data : nullptr,
                    .device = {kDLCPU, 0},
                    .ndim = tensor->rank,
                    .dtype = {type_codes[tensor->type], (uint8_t)(8 * type_bytes[tensor->type]), 1},
                    .shape = exported->tensor.shape,
                    .strides = exported->strides},
  };
  if (tensor->storage) {
    tensor->storage->references++;
    tensor->storage->exports++;
  }
  context->exports++;
  return &exported->versioned;
}

DLManagedTensor *opf_to_dlpack(opf_context *context, opf_tensor *tensor) {
  if (context && tensor && is_read_only(tensor)) {
    fail(context, OPF_BAD_TYPE, "opf_to_dlpack: a read-only tensor needs opf_to_dlpack_versioned");
    return nullptr;
  }
  const DLManagedTensorVersioned *versioned = opf_to_dlpack_versioned(context, tensor);
  if (!versioned) {
    return nullptr;
  }
  tensor_export *exported = versioned->manager_ctx;
  const DLTensor description = versioned->dl_tensor;
  exported->unversioned = (DLManagedTensor){description, exported, release_unversioned_export};
  return &exported->unversioned;
}
