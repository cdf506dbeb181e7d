-- Formats values of the op language as C for the library's rules.
local DType = require("gen.ir.dtype")
local List = require("gen.support.list")
local Value = require("gen.frontend.elaborate.value")
local format_literal = require("gen.codegen.literal")

local Literals = {}

local REDUCERS = { sum = "SUM", product = "PRODUCT", max = "MAXIMUM", min = "MINIMUM", last = "LAST" }

---@param text string
---@return string
function Literals.string(text)
  return '"' .. text:gsub('[\\"?]', "\\%0"):gsub("\n", '\\n"\n    "') .. '"'
end

---@param type_name TypeName
---@return string
function Literals.type(type_name)
  return "OPF_TYPE_" .. type_name:upper()
end

---@param names TypeName[]? Defaults to all types.
---@return string
function Literals.type_set(names)
  local mask = 0
  for index, name in ipairs(DType.names) do
    mask = mask | (List.index_of(names or DType.names, name) and 1 << index - 1 or 0)
  end
  return ("0x%x"):format(mask)
end

---@param reducer Reducer?
---@return string
function Literals.reducer(reducer)
  return REDUCERS[reducer] or "NO_REDUCER"
end

---@param value any
---@return string? kind
---@return string member
---@return string text
local function describe_scalar(value)
  if type(value) == "boolean" then
    return "truth", "whole", tostring(value)
  elseif type(value) == "string" then
    return "string", "text", Literals.string(value)
  elseif math.type(value) == "integer" then
    return "whole", "whole", format_literal("i64", value)
  end
  return type(value) == "number" and "real" or nil,
    "real",
    type(value) == "number" and format_literal("f64", value) or "0"
end

---Returns the C initializer of a scalar value.
---@param value any
---@return string
function Literals.datum(value)
  local kind, member, text = describe_scalar(value)
  return ("{.kind = %s, .%s = %s}"):format(kind == "string" and "TEXT" or (kind or "nothing"):upper(), member, text)
end

---@param items string[]
---@return string
function Literals.list(items)
  return #items > 0 and ("LIST_OF(b, %s)"):format(table.concat(items, ", ")) or "list(b, 0, NULL)"
end

---@param value any
---@return string
function Literals.value(value)
  if Value.is_list(value) then
    return Literals.list(List.map(value, Literals.value))
  end
  local kind, _, text = describe_scalar(value)
  return kind and ("%s(b, %s)"):format(kind, text) or "none"
end

return Literals
