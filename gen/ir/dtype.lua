-- Element types.
local DType = {}

---@alias TypeName "f32"|"f64"|"f16"|"i64"|"i32"|"i8"|"u8"|"bool"

---@class TypeInfo
---@field c string The C storage type.
---@field bytes integer
---@field order integer Promotion rank: arithmetic on two types yields the one with the higher order.
---@field npy string
---@field float boolean?
---@field min number
---@field max number

local INF = math.huge

---@type table<TypeName, TypeInfo>
DType.info = {
  bool = { c = "uint8_t", bytes = 1, order = 1, npy = "b1", min = 0, max = 1 },
  u8 = { c = "uint8_t", bytes = 1, order = 2, npy = "u1", min = 0, max = 255 },
  i8 = { c = "int8_t", bytes = 1, order = 3, npy = "i1", min = -128, max = 127 },
  i32 = { c = "int32_t", bytes = 4, order = 4, npy = "i4", min = -0x80000000, max = 0x7fffffff },
  i64 = { c = "int64_t", bytes = 8, order = 5, npy = "i8", min = math.mininteger, max = math.maxinteger },
  f16 = { c = "uint16_t", bytes = 2, order = 6, npy = "f2", min = -INF, max = INF },
  f32 = { c = "float", bytes = 4, order = 7, npy = "f4", float = true, min = -INF, max = INF },
  f64 = { c = "double", bytes = 8, order = 8, npy = "f8", float = true, min = -INF, max = INF },
}

---@type TypeName[]
DType.names = { "f32", "f64", "f16", "i64", "i32", "i8", "u8", "bool" }

---Sets of types that an op's `types` may name.
---@type table<string, TypeName[]>
DType.classes = {
  float = { "f32", "f64" },
  number = { "f32", "f64", "i32", "i64" },
  index = { "i32", "i64" },
  any = DType.names,
}

---@param name TypeName
---@return boolean
function DType.is_float(name)
  return DType.info[name].float == true
end

---@param name TypeName
---@return boolean
function DType.is_integer(name)
  return name:match("^[iu]") ~= nil
end

---@param a TypeName
---@param b TypeName
---@return TypeName
function DType.promote(a, b)
  if (a == "i8" and b == "u8") or (a == "u8" and b == "i8") then
    return "i32"
  end
  return DType.info[a].order >= DType.info[b].order and a or b
end

return DType
