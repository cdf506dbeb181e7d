-- A key that is equal for steps that differ only in their tensors, loop variables and derived sizes.
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Polynomial = require("gen.ir.polynomial")
local Size = require("gen.ir.size")
local Storage = require("gen.ir.storage")

-- These fields of a step describe when it runs or where it comes from, and not what it computes. Every other field is
-- part of the key, so a new one cannot make two different steps equal.
local IGNORED_FIELDS = List.to_set({ "origins", "execution_scope", "only_entry", "whole", "parallel_condition" })

---@class KeyBuilder
---@field words any[]
---@field objects table[] The tables that have been visited, in order.
---@field numbers table<table, integer> The index of each in `objects`.

local append_value

local function append_all(builder, ...)
  for index = 1, select("#", ...) do
    append_value(builder, (select(index, ...)))
  end
end

local function append_list(builder, items)
  append_value(builder, #items)
  for _, item in ipairs(items) do
    append_value(builder, item)
  end
end

local function append_polynomial(builder, size)
  if size.kind == "variable" then
    append_all(builder, size.kind, size.extent, size.is_unrolled, size.is_phase)
  elseif size.kind == "symbol" then
    -- Only a derived size can be exchanged for another.
    append_all(builder, size.kind, size.value or size.id, size.max)
  elseif size.kind then
    append_all(builder, size.kind, size.expr)
    append_list(builder, size.operands or {})
  else
    append_all(builder, "sum", #size.terms)
    for _, term in ipairs(size.terms) do
      append_value(builder, term.factor)
      append_list(builder, term.atoms)
    end
  end
end

local function append_record(builder, record)
  local names = {}
  for name in pairs(record) do
    names[#names + 1] = type(name) == "string" and not IGNORED_FIELDS[name] and name or nil
    assert(type(name) == "string" or name <= #record, "a step may contain only lists and records")
  end
  table.sort(names)
  append_all(builder, "record", #names)
  for _, name in ipairs(names) do
    append_all(builder, name, name == "isa" and record.isa.name or record[name])
  end
  append_list(builder, record)
end

---@param builder KeyBuilder
---@param value any
function append_value(builder, value)
  local words = builder.words
  if type(value) ~= "table" then
    words[#words + 1] = math.type(value) == "float" and ("%a"):format(value) or tostring(value)
    return
  elseif builder.numbers[value] then
    words[#words + 1] = "@" .. builder.numbers[value]
    return
  end
  table.insert(builder.objects, value)
  builder.numbers[value] = #builder.objects
  if Polynomial.is_polynomial(value) then
    append_polynomial(builder, value)
  elseif Expr.is_expr(value) then
    append_all(builder, value.op, value.type, value.weak, value.value, value.tensor)
    append_list(builder, value.args)
    append_list(builder, value.sizes)
  elseif Graph.is_tensor(value) then
    -- The owner and the size of a tensor decide whether it is prefetched.
    append_all(builder, "tensor", value.type, value.argument ~= nil, Size.estimate(Storage.count_bytes(value)))
  else
    append_record(builder, value)
  end
end

---@param step Step
---@return string key
---@return table[] objects If two keys are equal, the objects at the same index correspond.
local function compute_structural_key(step)
  local builder = { words = {}, objects = {}, numbers = {} }
  append_value(builder, step)
  return table.concat(builder.words, " "), builder.objects
end

return compute_structural_key
