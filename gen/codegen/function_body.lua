-- The structure of one C function's body: its names, blocks, loops and conditions.
local CodeWriter = require("gen.support.code_writer")
local Graph = require("gen.ir.graph")
local Identifiers = require("gen.support.identifiers")
local List = require("gen.support.list")
local Primitives = require("gen.ir.primitives")
local Size = require("gen.ir.size")
local SizePrinter = require("gen.ir.size_printer")

---@class FunctionBody
---@field out CodeWriter
---@field names Identifiers
---@field target Target
---@field bound table<table, string> The C names of tensors, sizes and loop variables.
---@field parameters (Tensor|Polynomial)[] The free tensors and sizes, in order of first use.
---@field scalar fun(self: FunctionBody, expr: Expr): string Emits the value of a `data` atom in a size.
---@field protected known table<any, string>
---@field private fixed table<string, Polynomial>
local FunctionBody = {}
FunctionBody.__index = FunctionBody

---@param target Target
---@return FunctionBody
function FunctionBody.new(target)
  return setmetatable({
    out = CodeWriter.new(),
    names = Identifiers.new_local_scope(Primitives.math_function_names),
    target = target,
    bound = target.device and { [target.device.side] = target.device.side.name } or {},
    parameters = {},
    known = {},
    fixed = {},
  }, FunctionBody)
end

---@param object Tensor|Polynomial
---@return string
function FunctionBody:name(object)
  if not self.bound[object] then
    self.bound[object], self.parameters[#self.parameters + 1] = self.names:allocate(object.name or "span"), object
  end
  return self.bound[object]
end

-- Whether the caller should compute `atom`. Examples: the length of an axis with its halo, which would be repeated in
-- every address, and the row count of a row tile, whose division C compilers do not hoist out of loops.
local function should_pass_as_parameter(atom, target)
  local has_dynamic_divisor = not target.device
    and List.find(List.concat(Size.find_atoms(atom, "div"), Size.find_atoms(atom, "mod")), function(division)
      return not Size.to_integer(division.operands[2])
    end)
  return (has_dynamic_divisor or atom.kind == "max" and #Size.find_atoms(atom, "max") > 1)
    and not (next(Size.get_variables(atom)) or Size.find_atoms(atom, "data")[1] or Size.find_atoms(atom, "select")[1])
end

---@private
---@return AtomNamer
function FunctionBody:create_namer()
  return function(atom)
    if atom.kind ~= "data" then
      return (not atom.operands or should_pass_as_parameter(atom, self.target)) and self:name(atom) or nil
    end
    return (atom.expr.type == "i64" and "" or "(int64_t)") .. self:scalar(atom.expr)
  end
end

---@param size Size
---@return string
function FunctionBody:size(size)
  return SizePrinter.format(size, self:create_namer(), "opf_")
end

---@param header string
---@param body function
---@param otherwise function?
function FunctionBody:block(header, body, otherwise)
  local function wrap_in_scope(write_branch)
    return write_branch
      and function()
        local outer_constants = self.known
        self.known = setmetatable({}, { __index = outer_constants })
        write_branch()
        self.known = outer_constants
      end
  end
  self.out:block(header, wrap_in_scope(body) --[[@as function]], wrap_in_scope(otherwise))
end

---Creates an index variable in [0, `count`), and declares it if `value` is not nil.
---@param name string
---@param count Size
---@param value string?
---@return Polynomial
function FunctionBody:counter(name, count, value)
  local counter = Size.counter(name, count)
  self.bound[counter] = self.names:allocate(name)
  if value then
    self.out:line("const int64_t %s = (int64_t)(%s);", self.bound[counter], value)
  end
  return counter
end

---Like `counter`, but declared once at the top of the function, because C compilers do not hoist a division out of
---loops.
---@param name string
---@param count Size
---@param value string
---@return Polynomial
function FunctionBody:declare_invariant_counter(name, count, value)
  if not self.fixed[value] then
    self.fixed[value] = self:counter(name, count)
    self.out:line_at_top("const int64_t %s = %s;", self.bound[self.fixed[value]], value)
  end
  return self.fixed[value]
end

---Declares a local array of `count` elements.
---@param qualifier string
---@param name string
---@param type_name TypeName
---@param count Size
---@return Tensor
function FunctionBody:array(qualifier, name, type_name, count)
  local array = Graph.create_tensor({ name = name, type = type_name, shape = { count } })
  self.bound[array] = self.names:allocate(name)
  self.out:line("%s%s %s[%s];", qualifier, self.target.scalar.types[type_name], self.bound[array], self:size(count))
  return array
end

---Emits `body` for each index in [0, `count`). If `count` is 1, it emits no loop.
---@param name string
---@param count Size
---@param body fun(counter: Size)
---@param range {first: Size, limit: Size}? Restricts the iterations to [`first`, `limit`).
function FunctionBody:loop(name, count, body, range)
  if count == 1 then
    return self:when(range and { -range.first, range.limit - 1 } or {}, function()
      body(0)
    end)
  elseif not Size.is_provable(-count) then
    local first, limit = range and Size.max(range.first, 0) or 0, range and Size.min(range.limit, count) or count
    local first_text, limit_text, counter = self:size(first), self:size(limit), self:counter(name, count)
    local counter_name = self.bound[counter]
    self:block(
      ("for (int64_t %s = %s; %s < %s; %s++)"):format(counter_name, first_text, counter_name, limit_text, counter_name),
      function()
        body(counter)
      end
    )
  end
end

-- C compilers warn about a contradictory condition such as `n >= 1 && 0 >= n`.
local function has_contradiction(conditions)
  for index, condition in ipairs(conditions) do
    for earlier_index = 1, index - 1 do
      local sum = condition + conditions[earlier_index]
      if type(sum) == "number" and sum < 0 then
        return true
      end
    end
  end
  return false
end

---@param conditions Size[]
---@param body function
---@param otherwise function?
function FunctionBody:when(conditions, body, otherwise)
  local dynamic_conditions = List.filter(conditions, function(condition)
    return not Size.is_provable(condition)
  end)
  if #dynamic_conditions == 0 then
    return body()
  elseif List.find(dynamic_conditions, Size.is_refutable) or has_contradiction(dynamic_conditions) then
    return otherwise and otherwise()
  end
  -- A condition that loads from a tensor gets a nested `if`, because the preceding conditions may guard that load.
  local _, data_condition_index = List.find(dynamic_conditions, function(condition, condition_index)
    return condition_index > 1 and #Size.find_atoms(condition, "data") > 0
  end)
  local condition_texts = List.map(
    List.slice(dynamic_conditions, 1, data_condition_index and data_condition_index - 1),
    function(condition)
      return SizePrinter.format_condition(condition, self:create_namer(), "opf_")
    end
  )
  self:block(("if (%s)"):format(table.concat(condition_texts, " && ")), data_condition_index and function()
    self:when(List.slice(dynamic_conditions, data_condition_index), body, otherwise)
  end or body, otherwise)
end

---Declares a constant, unless the current block or an enclosing block already has one for `key`.
---@protected
---@param key any
---@param hint string
---@param c_type string
---@param create_text fun(): string
---@return string
function FunctionBody:constant(key, hint, c_type, create_text)
  if not self.known[key] then
    local text = create_text()
    self.known[key] = text:find("^[%w_]+$") and text or self.names:allocate(hint)
    if self.known[key] ~= text then
      self.out:line("const %s %s = %s;", c_type, self.known[key], text)
    end
  end
  return self.known[key]
end

return FunctionBody
