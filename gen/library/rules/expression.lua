-- Compiles an expression of the op language to C that calls the planner, runtime/library/planner/builder.h.
local Builtins = require("gen.frontend.elaborate.builtins")
local Fusion = require("gen.library.rules.fusion")
local Identifiers = require("gen.support.identifiers")
local List = require("gen.support.list")
local Literals = require("gen.library.rules.literals")
local Primitives = require("gen.ir.primitives")
local Value = require("gen.frontend.elaborate.value")

---Compiles one case of one op.
---@class Compiler
---@field library Library
---@field op Op
---@field prefix string The prefix of the generated function names.
---@field members string[] The members of the frame struct, parameters first.
---@field lazy_values table<string, Syntax> Defaults and definitions, which are evaluated lazily.
---@field static_names table<string, true> The names that never hold a tensor or an index.
---@field wanted string[] The names in `lazies` that are referenced.
---@field declared table<string, string> By name, the C expression of its declared shape.
---@field indices table<string, string>? Within an index statement: the C name of each index variable.
---@field temporaries integer The number of temporaries in the current function.
---@field has_gradients boolean Fused kernels in the current function need gradient kernels.
---@field fuses boolean
---@field first_leaf integer The index of the temporary that holds the current fused expression's first leaf.
local Compiler = {}
Compiler.__index = Compiler

local CONSTANTS = { none = Value.NONE, inf = math.huge, pi = math.pi, ["true"] = true, ["false"] = false }
-- stylua: ignore
local OPERATIONS = {
  ["+"] = "PLUS", ["-"] = "MINUS", ["*"] = "TIMES", ["/"] = "OVER", ["//"] = "FLOOR_OVER", ["%"] = "MODULO",
  ["^"] = "POWER", ["<"] = "BELOW", ["<="] = "AT_MOST", ["=="] = "EQUAL", ["!="] = "UNEQUAL", ["and"] = "BOTH",
  ["or"] = "EITHER", max = "LARGER", min = "SMALLER",
}
local SWAPPED_COMPARISONS = { [">"] = "<", [">="] = "<=" }

---@param name string
---@return string
function Compiler:member(name)
  self.members[#self.members + 1] = not List.index_of(self.members, name) and name or nil
  return "f->" .. Identifiers.sanitize(name)
end

---@param count integer?
---@return string
---@return integer first
function Compiler:temporary(count)
  self.temporaries = self.temporaries + (count or 1)
  return ("t[%d]"):format(self.temporaries - (count or 1)), self.temporaries - (count or 1)
end

---@param name string
---@return string
function Compiler:name(name)
  if self.indices and self.indices[name] then
    return self.indices[name]
  elseif self.lazy_values[name] then
    self.wanted[#self.wanted + 1] = not List.index_of(self.wanted, name) and name or nil
    return ("%s_%s(b, f)"):format(self.prefix, name)
  elseif CONSTANTS[name] ~= nil then
    return Literals.value(CONSTANTS[name])
  end
  local is_parameter = List.index_of(List.pluck(List.concat(self.op.inputs, self.op.attributes), "name"), name)
  return is_parameter and self:member(name) or ('known(b, %s, "%s")'):format(self:member(name), name)
end

---@param trees Syntax[]
---@return string[]
function Compiler:each(trees)
  return List.map(trees, function(tree)
    return self:value(tree)
  end)
end

---@param items Syntax[]
---@return string
function Compiler:items(items)
  local texts = self:each(items)
  if not List.index_of(List.pluck(items, "spread"), true) then
    return Literals.list(texts)
  end
  return ("spliced(b, %s)"):format(Literals.list(List.map(items, function(item, index)
    return item.spread and ("items_of(b, %s)"):format(texts[index]) or Literals.list({ texts[index] })
  end)))
end

---@param tree Syntax A subscript of a tensor, within an index statement.
---@param out_of_bounds_value string
---@return string
function Compiler:load(tree, out_of_bounds_value)
  local name = tree.base.name
  return ("load(b, &%s, %s, %s, %s)"):format(
    self:member(name),
    self.declared[name] or "NULL",
    Literals.list(self:each(tree.items)),
    out_of_bounds_value
  )
end

---@param tree Syntax
---@return boolean
function Compiler:is_load(tree)
  return self.indices ~= nil
    and tree.kind == "subscript"
    and tree.base.kind == "name"
    and not self.static_names[tree.base.name]
end

---@param tree Syntax
---@return string
function Compiler:compile_primitive_call(tree)
  local name, arguments = tree.name:gsub("^_", ""), self:items(tree.items)
  if not (Primitives.by_name[name] or name == "maximum" or name == "minimum") then
    return ("special_%s(b, %s)"):format(name, arguments)
  end
  self.library.primitives[name] = #tree.items
  return ("primitive(b, PRIMITIVE_%s, %s)"):format(name, arguments)
end

---@param tree Syntax
---@return string? results Nil unless `tree` calls an op.
function Compiler:compile_op_call(tree)
  local name = tree.kind == "call" and tree.name
  local op_name_source = List.find(self.op.attributes, function(attribute)
    return attribute.name == name and attribute.type == "string"
  end) or self.op.definitions[name]
  local op = name and not Builtins.static[name] and self.library.ops:find(name, self.op)
  if not (op_name_source or op) then
    return nil
  end
  local keywords = List.filter_map(tree.items, function(item)
    return item.keyword and ('{"%s", %s}'):format(item.keyword, self:value(item))
  end)
  return ("call(b, %s, %s, %d, %s)"):format(
    op_name_source and ("op_called(b, %s)"):format(self:name(tree.name)) or self.library.descriptor(op --[[@as Op]]),
    self:items(List.slice(tree.items, 1, #tree.items - #keywords)),
    #keywords,
    #keywords > 0 and ("(keyword[]){%s}"):format(table.concat(keywords, ", ")) or "NULL"
  )
end

---@type table<string, fun(compiler: Compiler, tree: Syntax): string>
local rules = {}

function rules.literal(_, tree)
  return Literals.value(tree.value)
end

function rules.name(compiler, tree)
  return tree.leaf and ("t[%d]"):format(compiler.first_leaf + tree.leaf - 1) or compiler:name(tree.name)
end

function rules.list(compiler, tree)
  return compiler:items(tree.items)
end

function rules.unary(compiler, tree)
  return ("%s(b, %s)"):format(tree.operator == "-" and "negate" or "invert", compiler:value(tree.operands[1]))
end

function rules.binary(compiler, tree)
  local operator, left, right = tree.operator, table.unpack(compiler:each(tree.operands))
  if SWAPPED_COMPARISONS[operator] then
    operator, left, right = SWAPPED_COMPARISONS[operator], right, left
  elseif operator == "and" or operator == "or" then
    local first = compiler:temporary()
    local text = "($ = %s, may_be($, %s) ? operate(b, %s, $, %s) : truth(b, %s))"
    return text:gsub("%$", first):format(left, operator == "and", OPERATIONS[operator], right, operator == "or")
  end
  return ("operate(b, %s, %s, %s)"):format(OPERATIONS[operator], left, right)
end

function rules.conditional(compiler, tree)
  local text = "($ = %s, choose(b, $, may_be($, true) ? %s : NULL, may_be($, false) ? %s : NULL))"
  return text:gsub("%$", (compiler:temporary())):format(table.unpack(compiler:each(tree.operands)))
end

function rules.subscript(compiler, tree)
  if compiler:is_load(tree) then
    return compiler:load(tree, "NULL")
  end
  local base, item = compiler:value(tree.base), tree.items[1]
  return item.kind == "slice"
      and ("part_of_list(b, %s, %s, %s)"):format(base, table.unpack(compiler:each(item.operands)))
    or ("pick(b, %s, %s)"):format(base, compiler:value(item))
end

function rules.call(compiler, tree)
  local name, results = tree.name, compiler:compile_op_call(tree)
  if results then
    return ("result_of(b, %s, 0)"):format(results)
  elseif name == "fill" or name == "skip" then
    return compiler:load(tree.items[1], name == "skip" and "none" or compiler:value(tree.items[2]))
  elseif name == compiler.op.name then
    return compiler:compile_primitive_call(tree)
  end
  local head = Builtins.static[name] and "operate(b, " .. OPERATIONS[name] or ("function_%s(b"):format(name)
  return table.concat(List.concat({ head }, compiler:each(tree.items)), ", ") .. ")"
end

---@param tree Syntax
---@param reducer Reducer? The reduction that is applied to the value.
---@return string
function Compiler:value(tree, reducer)
  local fused = self.fuses
    and Fusion.fuse_expression(self.library, self.op, tree, function(leaf)
      local text = self:value(leaf)
      return text, (text:gsub("t%[%d+%]", "t"))
    end, { reducer = reducer, has_gradients = self.has_gradients })
  if not fused then
    return rules[tree.kind](self, tree)
  end
  local result, first = self:temporary(#fused.leaves + 1)
  local assignments = List.map(fused.leaves, function(leaf, index)
    return ("t[%d] = %s"):format(first + index, leaf)
  end)
  self.first_leaf = first + 1
  local text = "(%s, $ = fused(b, %s, t + %d), $ ? $ : %s)"
  return text
    :gsub("%$", result)
    :format(table.concat(assignments, ", "), fused.formulas, first + 1, self:value(fused.tree))
end

return Compiler
