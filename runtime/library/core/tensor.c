/* Tensor allocation, and transfers between host and device memory. */
#include "context.h"
#include "opf_scalar.h"

const char *shape_problem(const opf_tensor *tensor) {
  if (!is_describable(tensor)) {
    return "has an unknown type, or a rank that is not from 0 to 8";
  }
  double element_count = 1;
  for (int axis = 0; axis < tensor->rank; axis++) {
    if (tensor->shape[axis] < 0) {
      return "has a negative size";
    }
    element_count *= tensor->shape[axis] > 0 ? (double)tensor->shape[axis] : 1;
  }
  return element_count <= 0x1p48 ? NULL : "has more than 2^48 elements";
}

int check_tensor(opf_context *context, const char *function, const opf_tensor *tensor) {
  if (!context) {
    return OPF_NULL_POINTER;
  }
  if (!tensor || !is_live(context, tensor)) {
    return fail(context, OPF_NULL_POINTER, "%s: the tensor is missing, released or of another context", function);
  }
  const char *error_message = shape_problem(tensor);
  if (error_message) {
    return fail(context, OPF_BAD_SIZE, "%s: the tensor %s", function, error_message);
  }
  return has_memory(tensor) || tensor_bytes(tensor) == 0
             ? OPF_OK
             : fail(context, OPF_NULL_POINTER, "%s: the tensor has no data", function);
}

opf_tensor opf_tensor_wrap(void *data, opf_element type, int rank, const int64_t *shape) {
  opf_tensor tensor = {.data = data, .type = type, .rank = shape || rank == 0 ? rank : -1};
  for (int axis = 0; axis < tensor.rank && axis < OPF_RANK_LIMIT; axis++) {
    tensor.shape[axis] = shape[axis];
  }
  return tensor;
}

size_t opf_tensor_bytes(const opf_tensor *tensor) {
  return !tensor || shape_problem(tensor) ? 0 : tensor_bytes(tensor);
}

void attach_storage(opf_tensor *tensor, storage *attached) {
  tensor->storage = attached;
  tensor->generation = attached->generation;
  tensor->data = attached->data;
}

static int add_host_memory(storage *record) {
  if (!record->data) {
    record->on_host = take_block(record->context, &record->context->host, record->bytes);
    record->data = record->on_host ? record->on_host->memory : NULL;
  }
  return record->data ? OPF_OK : OPF_NO_MEMORY;
}

static int add_device_memory(storage *record, device_memory *device) {
  block *device_block = take_block(record->context, &device->pool, record->bytes);
  if (device_block) {
    if (record->device) {
      return_block(record->context, &record->device->pool, record->on_device);
    }
    record->device = device;
    record->on_device = device_block;
  }
  return device_block ? OPF_OK : OPF_NO_MEMORY;
}

int give_memory(opf_context *context, opf_tensor *tensor, device_memory *device) {
  storage *created = new_storage(context, tensor_bytes(tensor));
  if (!created) {
    return OPF_NO_MEMORY;
  }
  const int status = device ? add_device_memory(created, device) : add_host_memory(created);
  if (status != OPF_OK) {
    drop_storage(created);
    return status;
  }
  created->host_is_stale = device != NULL;
  attach_storage(tensor, created);
  return OPF_OK;
}

int opf_tensor_new(opf_context *context, opf_element type, int rank, const int64_t *shape, opf_tensor *tensor) {
  if (!context || !tensor) {
    return context ? fail(context, OPF_NULL_POINTER, "opf_tensor_new: there is no tensor to set") : OPF_NULL_POINTER;
  }
  opf_tensor created = opf_tensor_wrap(NULL, type, rank, shape);
  const char *error_message = shape_problem(&created);
  const int status = error_message ? fail(context, OPF_BAD_SIZE, "opf_tensor_new: the tensor %s", error_message)
                                   : give_memory(context, &created, NULL);
  *tensor = status == OPF_OK ? created : *tensor;
  return status;
}

int opf_tensor_new_like(opf_context *context, const opf_tensor *like, opf_tensor *tensor) {
  return like ? opf_tensor_new(context, like->type, like->rank, like->shape, tensor)
              : check_tensor(context, "opf_tensor_new_like", like);
}

void opf_tensor_release(opf_tensor *tensor) {
  if (tensor) {
    if (tensor->storage && tensor->storage->generation == tensor->generation) {
      drop_storage(tensor->storage);
    }
    *tensor = (opf_tensor){0};
  }
}

opf_location opf_tensor_location(const opf_tensor *tensor) {
  if (!tensor || !tensor->storage || !tensor->storage->device) {
    return OPF_ON_HOST;
  }
  return tensor->storage->data ? OPF_ON_BOTH : OPF_ON_DEVICE;
}

int refresh_host(storage *kept) {
  int status = OPF_OK;
  if (kept->host_is_stale) {
    status = add_host_memory(kept);
    status = status ? status : kept->device->download(kept->device, kept->on_device->memory, kept->data, kept->bytes);
    kept->host_is_stale = status != OPF_OK;
  }
  return status;
}

int refresh_device(storage *kept) {
  int status = OPF_OK;
  if (kept->device_is_stale) {
    status = kept->device->upload(kept->device, kept->on_device->memory, kept->data, kept->bytes);
    kept->device_is_stale = status != OPF_OK;
  }
  return status;
}

device_memory *device_of(const opf_backend *backend) {
  while (!backend->device && backend->inner) {
    backend = backend->inner;
  }
  return backend->device;
}

int opf_copy_back(opf_context *context, opf_tensor *tensor) {
  int status = check_tensor(context, "opf_copy_back", tensor);
  if (status == OPF_OK && tensor->storage) {
    status = refresh_host(tensor->storage);
    tensor->data = tensor->storage->data;
  }
  return status;
}

int opf_copy_in(opf_context *context, opf_tensor *tensor) {
  const int status = check_tensor(context, "opf_copy_in", tensor);
  if (status != OPF_OK || opf_tensor_location(tensor) != OPF_ON_BOTH) {
    return status;
  }
  tensor->storage->host_is_stale = false;
  tensor->storage->device_is_stale = true;
  return refresh_device(tensor->storage);
}

/* Allocates memory on `device` without uploading. Afterwards the values are in host memory, unless `tensor` was already
   on `device`. */
static int ensure_device_memory(opf_context *context, opf_tensor *tensor, device_memory *device) {
  if (tensor->storage && tensor->storage->device == device) {
    return OPF_OK;
  }
  int status = opf_copy_back(context, tensor);
  storage *record = tensor->storage;
  if (status != OPF_OK || !device || (!record && (record = new_storage(context, tensor_bytes(tensor))) == NULL)) {
    return status || !device ? status : OPF_NO_MEMORY;
  }
  record->data = tensor->data;
  status = add_device_memory(record, device);
  if (status == OPF_OK) {
    record->device_is_stale = true;
    attach_storage(tensor, record);
  } else if (!tensor->storage) {
    drop_storage(record);
  }
  return status;
}

int opf_pin(opf_context *context, opf_tensor *tensor) {
  int status = check_tensor(context, "opf_pin", tensor);
  status = status ? status : ensure_device_memory(context, tensor, device_of(context->backend));
  return status || !device_of(context->backend) ? status : refresh_device(tensor->storage);
}

int opf_prepare(opf_context *context, opf_tensor *tensor, bool clears) {
  int status = check_tensor(context, "opf_prepare", tensor);
  if (status == OPF_OK && is_read_only(tensor)) {
    return fail(context, OPF_BAD_TYPE, "opf_prepare: the tensor is read-only");
  }
  device_memory *device = status ? NULL : device_of(context->backend);
  status = status ? status : ensure_device_memory(context, tensor, device);
  if (status != OPF_OK || tensor_bytes(tensor) == 0) {
    return status;
  }
  if (tensor->storage && tensor->storage->device) {
    tensor->storage->host_is_stale = device != NULL;
    tensor->storage->device_is_stale = device == NULL;
  }
  if (clears && !device) {
    memset(tensor->data, 0, tensor_bytes(tensor));
  }
  return clears && device ? device->upload(device, tensor->storage->on_device->memory, NULL, tensor_bytes(tensor))
                          : OPF_OK;
}

int opf_wait(opf_context *context) {
  device_memory *device = context ? device_of(context->backend) : NULL;
  if (!device) {
    return context ? OPF_OK : OPF_NULL_POINTER;
  }
  return device->wait(device);
}

double read_element(const opf_tensor *tensor, int64_t index) {
  switch (tensor->type) {
  case OPF_TYPE_F32:
    return ((const float *)tensor->data)[index];
  case OPF_TYPE_F64:
    return ((const double *)tensor->data)[index];
  case OPF_TYPE_F16:
    return opf_from_half(((const uint16_t *)tensor->data)[index]);
  case OPF_TYPE_I64:
    return (double)((const int64_t *)tensor->data)[index];
  case OPF_TYPE_I32:
    return ((const int32_t *)tensor->data)[index];
  case OPF_TYPE_I8:
    return ((const int8_t *)tensor->data)[index];
  default:
    return ((const uint8_t *)tensor->data)[index];
  }
}

int copy_tensor(opf_context *context, const opf_tensor *source, opf_tensor *copy) {
  opf_tensor readable = *source;
  int status = opf_copy_back(context, &readable);
  status = status ? status : opf_tensor_new_like(context, source, copy);
  if (status == OPF_OK && readable.data && copy->data) {
    memcpy(copy->data, readable.data, tensor_bytes(source));
  }
  return status;
}
