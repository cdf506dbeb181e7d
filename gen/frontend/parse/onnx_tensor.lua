-- Decodes each of ONNX's tensor encodings to raw bytes.
local DType = require("gen.ir.dtype")
local Diagnostic = require("gen.support.diagnostic")
local Files = require("gen.support.files")
local Limits = require("gen.support.limits")
local List = require("gen.support.list")
local OnnxModule = require("gen.support.onnx_module")
local path = require("pl.path")

local OnnxTensor = {}

---@class Weight
---@field name string
---@field type TypeName
---@field shape integer[]
---@field bytes string Row-major and little-endian.
---@field size integer The length of `bytes`, available before they are loaded.
---@field key integer? The hash that identifies it in a weights file.
---@field model OnnxModel?
---@field is_overridable boolean? True if it is the default value of an input.

-- stylua: ignore
local TYPE_NAMES = {
  "f32", "u8", "i8", "uint16", "int16", "i32", "i64", "string", "bool", "f16", "f64", "uint32", "uint64", "complex64",
  "complex128", "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4", "int4",
  "float4e2m1", "float8e8m0", "uint2", "int2",
}
local PACK_FORMATS = { f32 = "f", f64 = "d", i64 = "i8", i32 = "i4", i8 = "i1", u8 = "I1", bool = "I1", f16 = "I2" }
local TYPED_DATA_FIELDS = { f32 = "float_data", f64 = "double_data", i64 = "int64_data" }
local EXTERNAL = 1

---@param code integer?
---@return TypeName
function OnnxTensor.get_type_name(code)
  local name = TYPE_NAMES[code] or ("number %s"):format(code)
  return DType.info[name] and name or Diagnostic.raise("the type %s is not supported", name)
end

---@param bytes string
---@param type_name TypeName
---@return number[]
function OnnxTensor.unpack_numbers(bytes, type_name)
  local element_size = DType.info[type_name].bytes
  return List.build(#bytes // element_size, function(index)
    local value = string.unpack("<" .. PACK_FORMATS[type_name], bytes, 1 + element_size * (index - 1))
    return type_name == "bool" and math.min(value, 1) or value
  end)
end

local function compute_byte_count(shape, type_name, max_byte_count)
  local byte_count = DType.info[type_name].bytes * 1.0
  for _, size in ipairs(shape) do
    byte_count = size >= 0 and byte_count * size or Diagnostic.raise("it has a negative size")
  end
  return byte_count <= max_byte_count and math.tointeger(byte_count)
    or Diagnostic.raise("it is larger than the limit of %d GiB", max_byte_count >> 30)
end

-- Defers `read_bytes` to the first access of `weight.bytes`, so that every size limit is checked before data is loaded.
local function attach_lazy_bytes(weight, read_bytes)
  return setmetatable(weight, {
    __index = function(_, key)
      weight.bytes = key == "bytes" and read_bytes() or rawget(weight, "bytes")
      return rawget(weight, key)
    end,
  })
end

-- In Hugging Face's cache, each file of a snapshot is a symbolic link to a blob. `location` must reach the blob
-- through such a link, not through `..`, so a model can read only the blobs of its own snapshot.
local function is_linked_blob(model_file, location, file)
  local blob_directory = path.dirname(assert(OnnxModule.real_path(model_file)))
  return path.basename(blob_directory) == "blobs"
    and path.dirname(file) == blob_directory
    and not ("/" .. location):find("/%.%./")
end

local function create_external_reader(proto, model_file, byte_count)
  local model_directory = path.dirname(model_file)
  local settings = {}
  for _, entry in ipairs(proto.external_data) do
    settings[entry.key or ""] = entry.value
  end
  local location, offset = settings.location or "", math.tointeger(tonumber(settings.offset or 0) or -1)
  local file, directory_prefix =
    OnnxModule.real_path(path.join(model_directory, location)),
    assert(OnnxModule.real_path(model_directory)):gsub("/?$", "/")
  if not file then
    Diagnostic.raise("its data is in '%s', which is missing", location)
  elseif
    path.isabs(location)
    or not (file:sub(1, #directory_prefix) == directory_prefix or is_linked_blob(model_file, location, file))
    or not path.isfile(file)
  then
    Diagnostic.raise("its data is in '%s', which is not a file within the model's folder", location)
  elseif
    not offset
    or offset < 0
    or offset > path.getsize(file) - byte_count
    or tonumber(settings.length or byte_count) ~= byte_count
  then
    Diagnostic.raise("'%s' does not hold its %d bytes at the offset %s", location, byte_count, settings.offset or 0)
  end
  return function()
    return Files.read(file --[[@as string]], byte_count, offset)
  end
end

---@param proto table A TensorProto.
---@param model_file string External data paths are relative to this file's directory.
---@return Weight
function OnnxTensor.read(proto, model_file)
  local type_name, shape = OnnxTensor.get_type_name(proto.data_type), OnnxTensor.unpack_numbers(proto.dims, "i64")
  local byte_count, element_size =
    compute_byte_count(shape, type_name, Limits.WEIGHT_BYTES), DType.info[type_name].bytes
  local weight = { name = proto.name or "", type = type_name, shape = shape, size = byte_count }
  if proto.data_location == EXTERNAL then
    return attach_lazy_bytes(weight, create_external_reader(proto, model_file, byte_count))
  end
  weight.bytes = (proto.raw_data or "") ~= "" and proto.raw_data
    or proto[TYPED_DATA_FIELDS[type_name]]
    -- `int32_data` stores each element of a narrower type in 4 bytes.
    or proto.int32_data:gsub(("(%s)%s"):format(("."):rep(element_size), ("."):rep(4 - element_size)), "%1")
  if #weight.bytes ~= byte_count then
    Diagnostic.raise("it should hold %d bytes, but holds %d", byte_count, #weight.bytes)
  end
  return weight
end

---@param proto table A SparseTensorProto.
---@param model_file string
---@return Weight
function OnnxTensor.read_sparse(proto, model_file)
  if not proto.values or not proto.indices then
    Diagnostic.raise("it needs values and indices")
  end
  local values, indices = OnnxTensor.read(proto.values, model_file), OnnxTensor.read(proto.indices, model_file)
  local shape, element_size = OnnxTensor.unpack_numbers(proto.dims, "i64"), DType.info[values.type].bytes
  local element_count, coordinates =
    compute_byte_count(shape, values.type, Limits.SPARSE_BYTES) // element_size,
    OnnxTensor.unpack_numbers(indices.bytes, "i64")
  local sizes, gaps, next_index = #indices.shape == 2 and shape or { element_count }, {}, 0
  if indices.type ~= "i64" or #coordinates ~= #sizes * values.size // element_size then
    Diagnostic.raise("it needs indices of type i64 for each of its values")
  end
  for value_index = 0, #values.bytes // element_size - 1 do
    local flat_index = 0
    for axis, size in ipairs(sizes) do
      local coordinate = coordinates[value_index * #sizes + axis]
      flat_index = coordinate >= 0 and coordinate < size and flat_index * size + coordinate
        or Diagnostic.raise("an index is out of range")
    end
    if flat_index < next_index then
      Diagnostic.raise("its indices are not in rising order")
    end
    gaps[value_index + 1], next_index = flat_index - next_index, flat_index + 1
  end
  return attach_lazy_bytes(
    { name = values.name, type = values.type, shape = shape, size = element_count * element_size },
    function()
      return table.concat(List.map(gaps, function(gap, value_index)
        return ("\0"):rep(gap * element_size)
          .. values.bytes:sub((value_index - 1) * element_size + 1, value_index * element_size)
      end)) .. ("\0"):rep((element_count - next_index) * element_size)
    end
  )
end

return OnnxTensor
