-- Emits the expressions of a function body. Each is emitted once: as a scalar or, if it varies across lanes, with the
-- primitives of the function's vector ISA.
local Expr = require("gen.ir.expr")
local FunctionBody = require("gen.codegen.function_body")
local List = require("gen.support.list")
local Polynomial = require("gen.ir.polynomial")
local Size = require("gen.ir.size")
local VectorIsa = require("gen.target.vector_isa")
local Walk = require("gen.ir.walk")
local format_literal = require("gen.codegen.literal")

---@class Code: FunctionBody
---@field isa VectorIsa
---@field vector_axis Polynomial The lane index within a vector.
---@field active {first: Size, limit: Size} The lanes that loads and stores may access.
local Code = setmetatable({}, FunctionBody)
Code.__index = Code

---A C variable. Each assignment replaces `value` with a new expression, so a stale result is never reused.
---@class Variable
---@field value Expr

---@param target Target
---@param isa VectorIsa
---@return Code
function Code.new(target, isa)
  local code = setmetatable(FunctionBody.new(target), Code) --[[@as Code]]
  code.isa, code.vector_axis, code.active = isa, Size.counter("lane", isa.lanes), { first = 0, limit = isa.lanes }
  return code
end

---Runs `body` with only the lanes in [`first`, `limit`) active.
---@param first Size
---@param limit Size
---@param body function
---@return any
function Code:with_lanes(first, limit, body)
  local outer_active = self.active
  self.active = { first = first, limit = limit }
  local result = body()
  self.active = outer_active
  return result
end

local function get_name_hint(expr)
  return expr.tensor and expr.tensor.name or "t"
end

local function expand_pattern(pattern, ...)
  local operands = { ... }
  return (pattern:gsub("%$(%d)", function(index)
    return operands[tonumber(index)]
  end))
end

-- Returns the terms of `address` that are common to all points of a tile.
---@param address Size
---@return Size
local function get_tile_base_address(address)
  local base = 0 ---@type Size
  for _, term in ipairs(Polynomial.get_terms(address)) do
    local is_variable = List.find(term.atoms, function(atom)
      return next(atom.uses) or atom.kind == "div" or atom.kind == "data"
    end)
    base = is_variable and base + term.factor * Size.product(term.atoms) or base
  end
  return base
end

---@param tensor Tensor
---@param address Size
---@return string
function Code:element(tensor, address)
  -- `opf_opaque` stops the C compiler from emitting a gather instruction, which is slower than scalar loads.
  local is_gathered = self.isa.lanes == 1 and self.target.vectors[1] and Size.find_atoms(address, "data")[1]
  local base = (is_gathered or self.isa.keep_in_register and Size.find_atoms(address, "symbol")[1])
      and get_tile_base_address(address)
    or 0
  if base ~= 0 then
    local name = self:constant("start " .. Size.get_key(base), "at", "int64_t", function()
      return ("opf_opaque(%s)"):format(self:size(base))
    end)
    local offset = address - base
    return ("%s[%s%s]"):format(self:name(tensor), name, offset == 0 and "" or (" + (%s)"):format(self:size(offset)))
  end
  return ("%s[%s]"):format(self:name(tensor), self:size(address))
end

---@private
---@param size Size
---@return Size at_lane_zero, Size stride
function Code:split_lane_stride(size)
  local stride = assert(Size.get_stride(size, self.vector_axis), "an address must be affine in the lane")
  return size - stride * self.vector_axis, stride
end

---@private
---@param key string|integer
---@return string key The cache key for a value that depends on the active lanes.
function Code:get_lane_cache_key(key)
  return key .. " " .. Size.get_key(self.active.first) .. " " .. Size.get_key(self.active.limit)
end

---@private
---@return string
function Code:mask()
  return self:constant(self:get_lane_cache_key("mask"), "lanes", self.isa.types.bool, function()
    return expand_pattern(self.isa.mask, self:size(self.active.first), self:size(self.active.limit))
  end)
end

---@private
---@return boolean
function Code:is_full()
  return self.active.first == 0 and self.active.limit == self.isa.lanes
end

---@private
---@param expr Expr
---@return string
function Code:format_vector_load(expr)
  local ops, address, stride = self.isa.ops[expr.type], self:split_lane_stride(expr.sizes[1])
  local pointer = "&" .. self:element(expr.tensor, address)
  if stride == 1 and ops[self:is_full() and "load" or "load_masked"] then
    return self:is_full() and expand_pattern(ops.load, pointer) or expand_pattern(ops.load_masked, pointer, self:mask())
  elseif Size.is_broadcast_stride(stride) and self:is_full() and ops.load then
    return ("%s ? %s : %s"):format(
      self:size(stride),
      expand_pattern(ops.load, pointer),
      expand_pattern(ops.broadcast, "*" .. pointer)
    )
  end
  return expand_pattern(
    ops.load_strided,
    pointer,
    self:size(stride),
    self:size(self.active.first),
    self:size(self.active.limit)
  )
end

---@private
---@param expr Expr
---@return string
function Code:lane_by_lane(expr)
  local ops, first, limit = self.isa.ops[expr.type], self.active.first, self.active.limit
  local function substitute_lane(lane)
    return Walk.substitute(expr, { [self.vector_axis] = lane })
  end
  if self:is_full() and ops.from_lanes then
    local values = List.build(self.isa.lanes, function(lane)
      return self:scalar(substitute_lane(lane - 1))
    end)
    return expand_pattern(ops.from_lanes, table.concat(values, ", "))
  end
  local values = self:array("", get_name_hint(expr), expr.type, self.isa.lanes)
  self:loop("lane", self.isa.lanes, function(lane)
    local value = Expr.guard({ lane - first, limit - 1 - lane }, substitute_lane(lane), Expr.const(expr.type, 0))
    self:store({ { tensor = values, address = lane, value = value } })
  end)
  return expand_pattern(ops.load_strided, self:name(values), 1, 0, self.isa.lanes)
end

-- A condition that is affine in the lane holds on an interval of lanes.
---@private
---@param conditions Size[]
---@param expr Expr
---@return string
function Code:guard_lanes(conditions, expr)
  local first, limit = self.active.first, self.active.limit
  for _, condition in ipairs(conditions) do
    local start, stride = self:split_lane_stride(condition)
    if Size.is_provable(stride) then
      first = Size.max(first, Size.ceil_div(-start, stride))
    else
      limit = Size.min(limit, start // -stride + 1)
    end
  end
  local value = expr.args[1]
  local is_zeroed = value.op == "load" and value.uses[self.vector_axis] and expr.args[2] == Expr.const(expr.type, 0)
  if is_zeroed and not (Size.is_provable(first - limit) or VectorIsa.is_gather(value, self.vector_axis)) then
    return self:with_lanes(first, limit, function()
      return self:vector(value)
    end)
  end
  local otherwise = self:vector(expr.args[2])
  return Size.is_provable(first - limit) and otherwise
    or self:with_lanes(first, limit, function()
      return expand_pattern(self.isa.ops[expr.type].select, self:mask(), self:vector(value), otherwise)
    end)
end

-- If `conditions` hold for only one element of a row, as in a one-hot gradient, most vectors need no mask.
---@private
---@param conditions Size[]
---@param expr Expr
---@return string
function Code:guard_one_lane(conditions, expr)
  local result = self:variable("guarded", expr.args[2], true)
  local any_lane_conditions = List.map(conditions, function(condition)
    local start, stride = self:split_lane_stride(condition)
    return start + Size.max(stride, 0) * (self.isa.lanes - 1)
  end)
  self:when(any_lane_conditions, function()
    local masked = self:constant({}, "t", self.isa.types[expr.type], function()
      return self:guard_lanes(conditions, expr)
    end)
    self:assign(result, Expr.variable(masked, expr.type, { self.vector_axis }))
  end)
  return result.value.name
end

---@private
---@param expr Expr
---@param is_vector boolean
---@return string
function Code:guard(expr, is_vector)
  local uniform, per_lane = {}, {}
  for _, condition in ipairs(expr.sizes) do
    table.insert(Size.get_variables(condition)[self.vector_axis] and per_lane or uniform, condition)
  end
  if #uniform == 0 then
    local is_single_lane = #per_lane == 2 and per_lane[1] + per_lane[2] == 0
    return is_single_lane and self:guard_one_lane(per_lane, expr) or self:guard_lanes(per_lane, expr)
  end
  local result = self:variable("guarded", expr.args[2], is_vector)
  self:when(uniform, function()
    self:assign(result, Expr.guard(per_lane, expr.args[1], expr.args[2]))
  end)
  return result.value.name
end

---@private
---@param expr Expr
---@param isa VectorIsa
---@return string
function Code:format_operation(expr, isa)
  local is_vector, operand = isa ~= self.target.scalar, expr.args[#expr.args]
  if is_vector and VectorIsa.is_gather(expr, self.vector_axis) then
    return self:lane_by_lane(expr)
  elseif is_vector and (expr.op == "index" or (expr.op == "cast" and operand.op == "index")) then
    local start, stride = self:split_lane_stride((operand or expr).sizes[1])
    return expand_pattern(isa.ops[expr.type].ramp, self:size(start), self:size(stride))
  elseif expr.op == "load" then
    return is_vector and self:format_vector_load(expr) or self:element(expr.tensor, expr.sizes[1])
  elseif expr.op == "index" then
    return self:size(expr.sizes[1])
  elseif expr.op == "guard" then
    return self:guard(expr, is_vector)
  end
  local args, condition = expr.args, expr.op == "select" and expr.args[1]
  local pattern = expr.op == "cast" and isa.casts[operand.type .. ">" .. expr.type] or isa.ops[operand.type][expr.op]
  -- `select_below` avoids narrowing the comparison mask of 64-bit values and then widening it again.
  if
    condition
    and condition.op == "lt"
    and condition.args[1].type == expr.type
    and isa.ops[expr.type].select_less_than
  then
    pattern, args = isa.ops[expr.type].select_less_than, List.concat(condition.args, List.slice(args, 2))
  end
  local operands = List.map(args, function(arg)
    return is_vector and self:vector(arg) or self:scalar(arg)
  end)
  return expand_pattern(assert(pattern, expr.op), table.unpack(operands))
end

---@param expr Expr
---@return string name_or_literal
function Code:scalar(expr)
  if expr.op == "const" or expr.op == "name" then
    return expr.name or format_literal(expr.type, expr.value)
  end
  return self:constant(expr, get_name_hint(expr), self.target.scalar.types[expr.type], function()
    return self:format_operation(expr, self.target.scalar)
  end)
end

---@param expr Expr
---@return string name
function Code:vector(expr)
  local varies = expr.uses[self.vector_axis]
  if self.isa.lanes == 1 or (varies and expr.op == "name") then
    return self:scalar(expr)
  end
  return self:constant(
    varies and self:get_lane_cache_key(expr.id) or -expr.id,
    get_name_hint(expr),
    self.isa.types[expr.type],
    function()
      if varies then
        return self:format_operation(expr, self.isa)
      end
      local element = expr.op == "load" and not self.known[expr] and self:element(expr.tensor, expr.sizes[1])
      return expand_pattern(self.isa.ops[expr.type].broadcast, element or self:scalar(expr))
    end
  )
end

---Emits `load` as a vector that stays in a register for all its uses.
---@param load Expr
function Code:load_into_register(load)
  if
    load.op == "load"
    and self.isa.keep_in_register
    and self.isa.ops[load.type].load
    and load.uses[self.vector_axis]
  then
    self:constant(self:get_lane_cache_key(load.id), get_name_hint(load), self.isa.types[load.type], function()
      return expand_pattern(self.isa.keep_in_register, self:format_operation(load, self.isa))
    end)
  end
end

---Keeps the compiler from moving loads across this point.
function Code:emit_fence()
  if self.isa.keep_in_register then
    self.out:line("OPF_FENCE;")
  end
end

---Applies `pattern`, a format string of the vector ISA that has no corresponding `Expr` primitive.
---@param pattern string
---@param operand Expr
---@param returns_vector boolean
---@param second Expr?
---@return Expr
function Code:primitive(pattern, operand, returns_vector, second)
  local c_type = (returns_vector and self.isa or self.target.scalar).types[operand.type]
  return Expr.variable(
    self:constant({}, "t", c_type, function()
      return expand_pattern(pattern, self:vector(operand), second and self:vector(second))
    end),
    operand.type,
    { returns_vector and self.isa.lanes > 1 and self.vector_axis or nil }
  )
end

---@param hint string
---@param initial_value Expr
---@param is_vector boolean
---@return Variable
function Code:variable(hint, initial_value, is_vector)
  is_vector = is_vector and self.isa.lanes > 1
  local text, name = is_vector and self:vector(initial_value) or self:scalar(initial_value), self.names:allocate(hint)
  self.out:line("%s %s = %s;", (is_vector and self.isa or self.target.scalar).types[initial_value.type], name, text)
  return { value = Expr.variable(name, initial_value.type, { is_vector and self.vector_axis or nil }) }
end

---@param variable Variable
---@param expr Expr
function Code:assign(variable, expr)
  local previous = variable.value
  local isa, text = previous.uses[self.vector_axis] and self.isa or self.target.scalar, nil
  if #expr.args > 0 and expr.uses[self.vector_axis] == previous.uses[self.vector_axis] then
    text = self:format_operation(expr, isa)
  end
  self.out:line("%s = %s;", previous.name, text or (isa == self.isa and self:vector(expr) or self:scalar(expr)))
  variable.value =
    Expr.variable(previous.name, previous.type, { previous.uses[self.vector_axis] and self.vector_axis or nil })
end

---Computes all values before the first store, because a store may overwrite an operand of another value.
---@param stores {tensor: Tensor, address: Size, value: Expr}[]
function Code:store(stores)
  local value_texts = List.map(stores, function(store)
    return Size.get_variables(store.address)[self.vector_axis] and self:vector(store.value) or self:scalar(store.value)
  end)
  for index, store in ipairs(stores) do
    local address, stride = self:split_lane_stride(store.address)
    local element, ops, text = self:element(store.tensor, address), self.isa.ops[store.tensor.type], value_texts[index]
    if stride == 0 then
      self.out:line("%s = %s;", element, text)
    elseif stride == 1 and ops[self:is_full() and "store" or "store_first"] then
      self.out:line(
        "%s;",
        expand_pattern(
          self:is_full() and ops.store or ops.store_first,
          "&" .. element,
          text,
          self:size(self.active.limit)
        )
      )
    else
      self.out:line(
        "%s;",
        expand_pattern(ops.store_strided, "&" .. element, text, self:size(stride), self:size(self.active.limit))
      )
    end
  end
end

return Code
