-- Reads and writes NumPy's .npy format.
local DType = require("gen.ir.dtype")
local Diagnostic = require("gen.support.diagnostic")
local Files = require("gen.support.files")
local List = require("gen.support.list")

local Npy = {}

---@class Array
---@field file string
---@field shape integer[]
---@field code string NumPy's type code: the element's kind and size in bytes, such as `f4`.
---@field order string The byte order: `<` or `>`.
---@field is_fortran_order boolean
---@field data string

local MAGIC, LATEST_VERSION = "\147NUMPY", 3
-- Elements per conversion batch. This bounds memory use, since each element allocates a string.
local BATCH_SIZE = 1 << 12
local PACK_FORMATS = {
  f4 = "f",
  f8 = "d",
  b1 = "I1",
  i1 = "i1",
  i2 = "i2",
  i4 = "i4",
  i8 = "i8",
  u1 = "I1",
  u2 = "I2",
  u4 = "I4",
  u8 = "I8",
  f2 = "I2",
}

local function count_elements(shape)
  local count = 1.0
  for _, size in ipairs(shape) do
    count = count * size
  end
  return count
end

---@param file string
---@return Array
function Npy.read(file)
  local bytes = Files.read(file)
  local ok, header, data_start = pcall(string.unpack, bytes:byte(7) == 1 and "<s2" or "<s4", bytes, 9)
  if bytes:sub(1, #MAGIC) ~= MAGIC then
    local hint = bytes:sub(1, 4) == "PK\3\4" and "; it is an archive, so save each array with numpy.save" or ""
    Diagnostic.raise("%s is not a NumPy .npy file%s", file, hint)
  elseif not ok then
    Diagnostic.raise("%s is cut short in its header", file)
  elseif bytes:byte(7) < 1 or bytes:byte(7) > LATEST_VERSION then
    Diagnostic.raise("%s has version %d of the .npy format; 1 to %d are known", file, bytes:byte(7), LATEST_VERSION)
  end
  local is_fortran_order = ({ True = true, False = false })[header:match("fortran_order['\"]%s*:%s*(%a+)") or ""]
  local byte_order, type_code = header:match("descr['\"]%s*:%s*['\"]([<>|=])(%a%d+)['\"]")
  local shape_text, shape = header:match("shape['\"]%s*:%s*%(([%d%s,L]*)%)"), {}
  if not PACK_FORMATS[type_code] or not shape_text or is_fortran_order == nil then
    Diagnostic.raise(
      "%s does not hold a plain array of numbers: %s",
      file,
      header:match("^[%g ]-}") or "its header is damaged"
    )
  end
  for digits in shape_text:gmatch("%d+") do
    shape[#shape + 1] = #digits <= 18 and tonumber(digits) or Diagnostic.raise("%s has an axis that is too long", file)
  end
  local expected_byte_count = count_elements(shape) * tonumber(type_code:sub(2))
  if #bytes - data_start + 1 ~= expected_byte_count then
    Diagnostic.raise(
      "%s should hold %.0f bytes of data, but holds %d",
      file,
      expected_byte_count,
      #bytes - data_start + 1
    )
  end
  return {
    file = file,
    shape = shape,
    code = type_code,
    order = byte_order == ">" and ">" or "<",
    is_fortran_order = is_fortran_order,
    -- NumPy treats every nonzero byte as true.
    data = type_code == "b1" and bytes:sub(data_start):gsub("[\2-\255]", "\1") or bytes:sub(data_start),
  }
end

local function get_source_index(array, index)
  if not array.is_fortran_order then
    return index
  end
  local column_major_index = 0
  for axis = #array.shape, 1, -1 do
    column_major_index, index =
      column_major_index * array.shape[axis] + index % array.shape[axis], index // array.shape[axis]
  end
  return column_major_index
end

---Returns the elements as `type_name`, row-major and little-endian. Only float conversions may round.
---@param array Array
---@param type_name TypeName
---@return string
function Npy.convert_to_bytes(array, type_name)
  local type_info = DType.info[type_name]
  if array.code == type_info.npy and array.order == "<" and not array.is_fortran_order then
    return array.data
  elseif (array.code == "f2") ~= (type_name == "f16") or (array.code:find("^f") and not type_info.npy:find("^f")) then
    Diagnostic.raise("%s holds float%d, but %s is expected", array.file, 8 * array.code:sub(2), type_name)
  end
  local source_format, destination_format, element_size =
    array.order .. PACK_FORMATS[array.code], "<" .. PACK_FORMATS[type_info.npy], tonumber(array.code:sub(2))
  local function convert_element(index)
    local value = string.unpack(source_format, array.data, 1 + element_size * get_source_index(array, index))
    local is_in_range = not (value < type_info.min or value > type_info.max or (array.code == "u8" and value < 0))
    local bytes = is_in_range and string.pack(destination_format, value)
    local overflows = bytes
      and destination_format == "<f"
      and math.abs(value) < math.huge
      and math.abs((string.unpack(destination_format, bytes))) == math.huge
    return not overflows and bytes
      or Diagnostic.raise("%s holds a value that %s cannot, at position %d", array.file, type_name, index)
  end
  local count = #array.data // element_size
  return table.concat(List.build((count + BATCH_SIZE - 1) // BATCH_SIZE, function(batch)
    local first_index = (batch - 1) * BATCH_SIZE
    return table.concat(List.build(math.min(BATCH_SIZE, count - first_index), function(batch_element)
      return convert_element(first_index + batch_element - 1)
    end))
  end))
end

---@param type_name TypeName
---@param shape integer[]
---@param data string
---@return string file_contents
function Npy.encode(type_name, shape, data)
  local type_info = DType.info[type_name]
  local shape_text = table.concat(shape, ", ") .. (#shape == 1 and "," or "")
  local header = ("{'descr': '%s%s', 'fortran_order': False, 'shape': (%s), }"):format(
    type_info.bytes == 1 and "|" or "<",
    type_info.npy,
    shape_text
  )
  return MAGIC .. "\1\0" .. string.pack("<s2", header .. (" "):rep(-(#header + 11) % 64) .. "\n") .. data
end

return Npy
