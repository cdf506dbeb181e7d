-- Random mutations of text, protobuf messages and raw bytes.
local List = require("gen.support.list")
local Onnx = require("tests.onnx.writer")
local split_words = require("pl.stringx").split

local Mutate = {}

local NUMBERS = { 0, 1, -1, 2, -2, 3, 7, 9, 64, 65537, (1 << 31) - 1, 1 << 32, 1 << 40, math.maxinteger, math.mininteger }
local VALUES = List.concat(
  List.map(NUMBERS, tostring),
  split_words(
    '0.5 -0.0 1e30 1e999 inf (0/0) true false none "a" "" [] [0] [-1] [1,1] [[1]] [0.5] ["a"] x x0 y0 n _ ...'
  ),
  split_words("f32 f64 f16 i64 i32 u8 bool T f32[] f32[0] f32[n] shape_of(x0) rank(x0) x0[0] grad(y0,x0) [x0,x0]")
)
local TOKENS = List.concat(
  split_words("( ) [ ] { } , : = += max= + - * / // % ^ @ < == .. ... # \" ' | > & *a << ! ~ if for in"),
  { "\n", "\t", "  ", "\0", "\255", "é" }
)

---@generic T
---@param items T[]
---@return T
function Mutate.pick(items)
  return items[math.random(#items)]
end
local pick_random = Mutate.pick

---@param type_name string The type of an attribute.
---@return string value Source text, usually of type `type_name`.
function Mutate.value(type_name)
  local function sample_scalar()
    return tostring(
      math.random(4) == 1 and pick_random(VALUES) or math.random(2) == 1 and pick_random(NUMBERS) or math.random(-2, 3)
    )
  end
  return type_name:find("s$") and "[" .. table.concat(List.build(math.random(0, 4), sample_scalar), ", ") .. "]"
    or sample_scalar()
end

local function replace_random_match(text, pattern, replace)
  local spans = {}
  for first, after in text:gmatch("()" .. pattern .. "()") do
    spans[#spans + 1] = { first, after - 1 }
  end
  if #spans == 0 then
    return text
  end
  local span = pick_random(spans)
  local replacement = replace(text:sub(table.unpack(span)), text:sub(table.unpack(pick_random(spans))))
  return text:sub(1, span[1] - 1) .. replacement .. text:sub(span[2] + 1)
end

-- stylua: ignore
local TEXT_MUTATIONS = {
  { "%f[%w_]%d[%d.]*", function() return pick_random(NUMBERS) end },
  { "%f[%w_]%d[%d.]*", function() return pick_random(VALUES) end },
  { "[%w_.]+", function() return pick_random(VALUES) end },
  { "[%a_][%w_]*", function(_, other) return other end },
  { "%b[]", function() return pick_random(VALUES) end },
  { "%b[]", function(match) return match:sub(1, -2) .. ", " .. pick_random(VALUES) .. "]" end },
  { "%b[]", function(_, other) return other end },
  { "%f[%w_][fiu]%d+", function() return pick_random(split_words("f32 f64 f16 i64 i32 i8 u8 bool")) end },
  { ", [%w_=]+", function() return "" end },
  { ": [^\n]+", function(_, other)
    return pick_random({ other, ":", ": []", ": {}", ": {a: b}", ": " .. pick_random(VALUES) })
  end },
  { "%p", function(match) return pick_random({ "", pick_random(TOKENS), match .. pick_random(TOKENS) }) end },
  { "[^\n]*\n", function(match, other) return pick_random({ "", match .. match, other, match .. other }) end },
}

---@param text string
---@return string
function Mutate.text(text)
  return replace_random_match(text, table.unpack(pick_random(TEXT_MUTATIONS)))
end

---@param bytes string
---@return string
function Mutate.bytes(bytes)
  local offset = math.random(math.max(#bytes, 1))
  local before, byte = bytes:sub(1, offset - 1), string.char(math.random(0, 255))
  return pick_random({
    before,
    before .. byte .. bytes:sub(offset + 1),
    before .. byte .. bytes:sub(offset),
    before .. bytes:sub(offset + 1),
  })
end

local function read_varint(bytes, offset)
  local digits = bytes:match("^[\128-\255]*[\0-\127]", offset)
  local value = 0
  for index = #(digits or ""), 1, -1 do
    value = value << 7 | digits:byte(index) & 127
  end
  return digits and value, offset + #(digits or "")
end

-- Decodes without a schema: bytes that parse as a message are treated as one. A field's value is a number, a string
-- or a message.
local function decode_message(bytes, all_fields)
  local fields, offset = {}, 1
  while offset <= #bytes do
    local tag, value
    tag, offset = read_varint(bytes, offset)
    if tag and tag & 7 == 5 and offset + 3 <= #bytes then
      value, offset = string.unpack("<f", bytes, offset)
    elseif tag and tag & 5 == 0 then
      value, offset = read_varint(bytes, offset)
    end
    if not value or tag < 8 or (tag & 7 == 2 and not math.ult(value, #bytes - offset + 2)) then
      return nil
    elseif tag & 7 == 2 then
      value, offset = bytes:sub(offset, offset + value - 1), offset + value
    end
    fields[#fields + 1] = { number = tag >> 3, value = value, among = fields }
  end
  for _, field in ipairs(fields) do
    field.value = type(field.value) == "string"
        and not field.value:find("^%g*$")
        and decode_message(field.value, all_fields)
      or field.value
  end
  List.extend(all_fields, fields)
  return fields
end

local function encode_message(fields)
  return table.concat(List.map(fields, function(field)
    return Onnx.field(field.number, type(field.value) == "table" and encode_message(field.value) or field.value)
      :rep(field.times or 1)
  end))
end

---@param bytes string A protobuf message.
---@param op_names string[] Candidate replacements for the strings in the message.
---@return string
function Mutate.message(bytes, op_names)
  local all_fields = {}
  local fields = decode_message(bytes, all_fields)
  if #all_fields == 0 or math.random(12) == 1 then
    return Mutate.bytes(bytes)
  end
  local field, other = pick_random(all_fields), pick_random(all_fields).value
  local value = field.value
  if type(value) == "table" or math.random(5) == 1 then
    field.times = pick_random({ 0, 0, 2 })
  elseif type(value) == "number" then
    field.value = math.type(value) == "float" and pick_random({ 0.0, -1.0, 1e30, math.huge, 0 / 0 })
      or pick_random({ pick_random(NUMBERS), math.random(0, 22), value + 1, value - 1 })
  elseif value:find("^%u%a+$") then
    field.value = pick_random(op_names)
  elseif #value % 8 == 0 and value:find("%c") then
    field.value = replace_random_match(value, ("."):rep(8), function()
      return string.pack("<i8", pick_random(NUMBERS))
    end)
  else
    field.value = type(other) == "string" and other or pick_random({ "", Mutate.bytes(value) })
  end
  return encode_message(fields)
end

return Mutate
