-- The gradient with respect to one operand of a product, max or min reduction.
local Expr = require("gen.ir.expr")

---@class ReducerRule
---@field helpers {name: string, reducer: Reducer, of: fun(operand: Expr, result: Expr): Expr}[] Auxiliary reductions.
---@field divides boolean? Whether the gradient of the result is first divided by the first helper.
---@field chain fun(operand: Expr, result: Expr, gradient: Expr, ...: Expr): Expr The varargs are the helper values.

---@param operand Expr
---@return Expr
local function is_zero(operand)
  return Expr.apply("eq", operand, 0)
end

---@param operand Expr
---@param result Expr
---@return Expr
local function is_extremum(operand, result)
  return Expr.apply("either", Expr.apply("eq", operand, result), Expr.apply("ne", operand, operand))
end

---@type ReducerRule
local min_max_rule = {
  helpers = { { name = "ties", reducer = "sum", of = is_extremum } },
  divides = true,
  chain = function(operand, result, gradient_per_tie)
    return Expr.select(is_extremum(operand, result), gradient_per_tie, 0)
  end,
}

-- `result / operand` is the product of the other operands, unless `operand` is zero.
---@type ReducerRule
local product_rule = {
  helpers = {
    { name = "zeros", reducer = "sum", of = is_zero },
    {
      name = "others",
      reducer = "product",
      of = function(operand)
        return Expr.select(is_zero(operand), 1, operand)
      end,
    },
  },
  chain = function(operand, result, gradient, zero_count, nonzero_product)
    return gradient
      * Expr.select(
        is_zero(operand),
        Expr.select(Expr.apply("eq", zero_count, 1), nonzero_product, 0),
        result / operand
      )
  end,
}

---@type table<Reducer, ReducerRule>
return { max = min_max_rule, min = min_max_rule, product = product_rule }
