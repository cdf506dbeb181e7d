-- Converts elementwise expressions to the planner's `formula`s: one kernel for the value, and one for each gradient.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local KernelSet = require("gen.library.kernels.kernel_set")
local List = require("gen.support.list")
local Literals = require("gen.library.rules.literals")
local Walk = require("gen.ir.walk")
local differentiate_scalar = require("gen.autodiff.scalar")

---An operand of an expression: a typed tensor, a number passed at run time, or a constant that is inlined.
---@class Leaf
---@field type TypeName?
---@field is_number boolean?
---@field fixed any
---@field is_single boolean? A tensor of one element.

---@class FormulaOptions
---@field reducer Reducer? Also generate kernels that reduce the value with this reducer.
---@field has_gradients boolean?
---@field is_basic boolean?

---@class Formulas
---@field kernels KernelSet
---@field lines string[] The C definitions that the formulas refer to.
---@field private names table<string, string>
local Formulas = {}
Formulas.__index = Formulas

local MAX_OPERAND_COUNT = 8

---@return Formulas
function Formulas.new()
  return setmetatable({ kernels = KernelSet.new(), lines = {}, names = {} }, Formulas)
end

---Declares a deduplicated C constant, and returns its name.
---@param c_type string
---@param initializer string
---@param is_array boolean?
---@return string
function Formulas:constant(c_type, initializer, is_array)
  local key = c_type .. initializer
  if not self.names[key] then
    self.names[key] = ("%s_%d"):format(c_type:match("^[%w_]+"), #self.lines + 1)
    table.insert(
      self.lines,
      ("const %s %s%s = %s;"):format(c_type, self.names[key], is_array and "[]" or "", initializer)
    )
  end
  return self.names[key]
end

-- Removes the `call` and `stop_gradient` nodes, which only differentiation needs.
---@param expr Expr
---@return Expr
local function strip_autodiff_nodes(expr)
  local rewrite
  rewrite = Walk.create_rewriter({
    before = function(subexpr)
      return (subexpr.op == "call" or subexpr.op == "stop_gradient") and rewrite(subexpr.args[1]) or nil
    end,
  })
  return rewrite(expr)
end

---@private
---@param expr Expr Its loads read tensors that have a `position` field.
---@param options FormulaOptions
---@return string
function Formulas:site(expr, options)
  local loads, kernels = Walk.list_loads({ expr }), self.kernels
  local value = Walk.create_rewriter({
    before = function(subexpr)
      return subexpr.tensor
        and KernelSet.create_operand(assert(List.index_of(loads, subexpr)), subexpr.type, subexpr.tensor.is_scalar)
    end,
  })(expr)
  local is_product = value.op == "mul" and #loads == 2 and List.equals(value.args, Walk.list_loads({ value }))
  local has_scalars = #List.pluck(List.pluck(loads, "tensor"), "is_scalar") > 0
  local reducer = is_product and not has_scalars and "sum" or options.reducer
  reducer = value.op ~= "load" and value.type ~= "bool" and reducer or nil
  local function add_kernel(kind, kernel_reducer)
    return value.op ~= "load" and kernels:add(kind, value, kernel_reducer, options.is_basic) or 0
  end
  return self:constant(
    "site",
    ("{%s, %d, {%s}, %d, %d, %d, %s, %s, %s}"):format(
      Literals.type(value.type),
      #loads,
      #loads > 0 and table.concat(List.pluck(List.pluck(loads, "tensor"), "position"), ", ") or "0",
      add_kernel("map"),
      reducer and add_kernel("along", reducer) or 0,
      reducer and not has_scalars and add_kernel("across", reducer) or 0,
      Literals.reducer(reducer),
      value.op == "load",
      is_product and not has_scalars
    )
  )
end

---@param index integer 0-based.
---@param leaf Leaf
---@return Expr
local function create_leaf_load(index, leaf)
  local fields = { name = "x", type = leaf.type, shape = {}, position = index, is_number = leaf.is_number }
  fields.is_scalar = leaf.is_number or leaf.is_single
  return Expr.load(Graph.create_tensor(fields), {})
end

---@private
---@param root Expr
---@param operands any[]
---@param options FormulaOptions
---@return string?
function Formulas:gradients(root, operands, options)
  local result, seed, fused_kernels =
    create_leaf_load(#operands, { type = root.type }), create_leaf_load(#operands + 1, { type = root.type }), {}
  local contributions = DType.is_float(root.type)
      and differentiate_scalar(root, seed, function(tensor)
        return not tensor.is_number
      end)
    or {}
  for index, operand in ipairs(operands) do
    local operand_contribution = List.find(contributions, function(contribution)
      return contribution.load == operand
    end)
    local gradient = operand_contribution
      and strip_autodiff_nodes(Walk.replace(operand_contribution.term, root, result))
    if gradient and #Walk.list_loads({ gradient }) > MAX_OPERAND_COUNT then
      return nil
    end
    fused_kernels[index] = gradient
        and gradient.value ~= 0
        and "&" .. self:site(gradient, { is_basic = options.is_basic })
      or "NULL"
  end
  return self:constant("site *const", "{" .. table.concat(fused_kernels, ", ") .. "}", true)
end

---@param leaf Leaf
---@return string
local function format_leaf(leaf)
  local kind = not leaf.type and "EXACTLY"
    or leaf.is_single and "ONE_ELEMENT"
    or not leaf.is_number and "A_TENSOR"
    or DType.is_float(leaf.type) and "ANY_NUMBER"
    or "A_WHOLE_NUMBER"
  return ("{%s, %s, %s}"):format(kind, Literals.type(leaf.type or "i64"), Literals.datum(leaf.fixed))
end

---@param leaves Leaf[]
---@param compute fun(...: any): any Receives an expression or a constant for each leaf.
---@param options FormulaOptions
---@return string? initializer Nil if the result needs no kernel, or has more than MAX_OPERAND_COUNT operands.
function Formulas:add(leaves, compute, options)
  local operands = List.build(#leaves, function(index)
    local leaf = leaves[index]
    local load = leaf.type and create_leaf_load(index - 1, leaf)
    if not load then
      return leaf.fixed
    end
    return leaf.is_number and Expr.cast(load, leaf.type, true) or load
  end)
  local root = compute(table.unpack(operands))
  local value = Expr.is_expr(root) and not root.weak and #leaves <= MAX_OPERAND_COUNT and strip_autodiff_nodes(root)
  if not value or value.op == "load" or value.op == "const" then
    return nil
  end
  return ("{%d, %s, &%s, %s}"):format(
    #leaves,
    self:constant("leaf", "{" .. table.concat(List.map(leaves, format_leaf), ", ") .. "}", true),
    self:site(value, options),
    options.has_gradients and self:gradients(root, operands, options) or "NULL"
  )
end

return Formulas
