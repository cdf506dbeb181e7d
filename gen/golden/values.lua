-- Converts tensor elements between raw bytes, numbers and text. The text round-trips exactly, except for NaN bits.
local DType = require("gen.ir.dtype")

local Values = {}

local PACK_FORMATS =
  { f32 = "<f", f64 = "<d", f16 = "<I2", i64 = "<i8", i32 = "<i4", i8 = "<i1", u8 = "<I1", bool = "<I1" }
local SPECIAL_VALUES = { nan = 0 / 0, inf = math.huge, ["-inf"] = -math.huge, ["-0"] = -0.0 }
local FLOAT_FORMATS = { f32 = { "%.7g", "%.8g", "%.9g" }, f64 = { "%.15g", "%.16g", "%.17g" } }

---@param type_name TypeName
---@param bytes string
---@param index integer Zero-based.
---@return number
function Values.read_element(type_name, bytes, index)
  return (string.unpack(PACK_FORMATS[type_name], bytes, 1 + index * DType.info[type_name].bytes))
end

---@param type_name TypeName
---@param value number
---@return string
function Values.to_bytes(type_name, value)
  return string.pack(PACK_FORMATS[type_name], value)
end

---@param type_name TypeName
---@param value number
---@return number
function Values.round_to_type(type_name, value)
  return Values.read_element(type_name, Values.to_bytes(type_name, value), 0)
end

---@param type_name TypeName
---@param text string
---@return number
function Values.parse(type_name, text)
  return Values.round_to_type(type_name, SPECIAL_VALUES[text] or assert(tonumber(text)))
end

---@param type_name TypeName
---@param value number
---@return string
function Values.format_value(type_name, value)
  if value ~= value then
    return "nan"
  end
  local text = ""
  for _, format in ipairs(FLOAT_FORMATS[type_name] or { "%d" }) do
    text = format:format(value)
    if Values.parse(type_name, text) == value then
      break
    end
  end
  return text
end

---Returns the distance between the finite floats `a` and `b`, in ULPs.
---@param type_name TypeName
---@param a number
---@param b number
---@return number
function Values.compute_ulp_distance(type_name, a, b)
  local function get_magnitude_bits(value)
    return (string.unpack("<i" .. DType.info[type_name].bytes, Values.to_bytes(type_name, math.abs(value))))
  end
  return (a < 0) == (b < 0) and math.abs(get_magnitude_bits(a) - get_magnitude_bits(b))
    or get_magnitude_bits(a) + 0.0 + get_magnitude_bits(b)
end

---@param bytes string
---@return string
function Values.compute_checksum(bytes)
  return ("%016x"):format(require("gen.support.onnx_module").hash(bytes))
end

return Values
