-- Formats constants as C literals, with the fewest digits that round-trip exactly.
local DType = require("gen.ir.dtype")
local Primitives = require("gen.ir.primitives")

local function format_float(value, is_f32)
  value = is_f32 and Primitives.round_to_f32(value) or value
  if value ~= value then
    return "NAN"
  elseif math.abs(value) == math.huge then
    return value < 0 and "-INFINITY" or "INFINITY"
  end
  local digit_count = 5
  local text
  repeat
    digit_count = digit_count + 1
    text = ("%." .. digit_count .. "g"):format(value)
    local parsed = tonumber(text) * 1.0
  until (is_f32 and Primitives.round_to_f32(parsed) or parsed) == value
  return (text:find("[.e]") and text or text .. ".0") .. (is_f32 and "f" or "")
end

---@param type_name TypeName
---@param value number
---@return string
local function format_literal(type_name, value)
  local text
  if DType.is_float(type_name) then
    text = format_float(value * 1.0, type_name == "f32")
  elseif value == DType.info[type_name].min and DType.info[type_name].bytes >= 4 then
    text = ("(%d - 1)"):format(value + 1)
  else
    text = ("%d"):format(value)
  end
  return text:find("^%-") and "(" .. text .. ")" or text
end

return format_literal
