-- Reduction operators.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")

local Reducers = {}

---@alias Reducer "sum"|"product"|"max"|"min"|"last"

-- `last` has no identity element, so an opaque variable per type represents a skipped operand.
local last_identities = {}

---@param reducer Reducer
---@param type_name TypeName
---@return Expr
function Reducers.get_identity(reducer, type_name)
  if reducer == "last" then
    last_identities[type_name] = last_identities[type_name] or Expr.variable("nothing", type_name, {})
    return last_identities[type_name]
  end
  local type_info = DType.info[type_name]
  return Expr.const(type_name, ({ sum = 0, product = 1, max = type_info.min, min = type_info.max })[reducer])
end

---@param reducer Reducer
---@param accumulator Expr
---@param operand Expr
---@return Expr
function Reducers.combine(reducer, accumulator, operand)
  if reducer == "max" or reducer == "min" then
    return Expr.cast(
      Expr.apply_min_max(reducer == "max" and "larger" or "smaller", accumulator, operand),
      accumulator.type
    )
  elseif reducer == "last" then
    return operand
  elseif reducer == "product" then
    return accumulator * operand
  elseif operand.op == "mul" and DType.is_float(operand.type) then
    return Expr.apply("fma", operand.args[1], operand.args[2], accumulator)
  end
  return accumulator + operand
end

---Combines `operands` as a balanced tree, which keeps dependency chains short.
---@param reducer Reducer
---@param operands Expr[]
---@return Expr
function Reducers.combine_pairwise(reducer, operands)
  local function combine_range(first, last)
    if first == last then
      return operands[first]
    end
    local middle = (first + last) // 2
    return Reducers.combine(reducer, combine_range(first, middle), combine_range(middle + 1, last))
  end
  return combine_range(1, #operands)
end

---One step of Kahan summation: `compensation` is the accumulated rounding error of `accumulator`.
---@param accumulator Expr
---@param compensation Expr
---@param operand Expr
---@return Expr sum, Expr compensation
function Reducers.add_compensated(accumulator, compensation, operand)
  local addend = operand + compensation
  local sum = accumulator + addend
  local is_finite = Expr.apply("lt", Expr.apply("abs", sum), math.huge)
  return sum, Expr.select(is_finite, addend - (sum - accumulator), 0)
end

return Reducers
