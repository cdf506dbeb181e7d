-- Reverse-mode differentiation of one scalar expression with respect to its loads.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")

---@class Contribution
---@field load Expr
---@field term Expr Zero where a guard skips the load.

-- Every other primitive is used only inside ops that declare their derivatives.
-- stylua: ignore
local RULES = {
  add = function(_, _, gradient) return gradient end,
  sub = function(_, arg_index, gradient) return arg_index == 1 and gradient or -gradient end,
  neg = function(_, _, gradient) return -gradient end,
  mul = function(expr, arg_index, gradient) return gradient * expr.args[3 - arg_index] end,
  cast = function(_, _, gradient) return gradient end,
  floor = function(_, _, gradient) return Expr.const(gradient.type, 0) end,
  round = function(_, _, gradient) return Expr.const(gradient.type, 0) end,
}

function RULES.div(expr, arg_index, gradient)
  return arg_index == 1 and gradient / expr.args[2] or -gradient * (expr / expr.args[2])
end

-- Selecting, unlike multiplying by zero, keeps an infinite gradient out of the other branch.
function RULES.select(expr, arg_index, gradient)
  return Expr.select(expr.args[1], arg_index == 2 and gradient or 0, arg_index == 2 and 0 or gradient)
end

function RULES.guard(expr, _, gradient)
  return Expr.guard(expr.sizes, 0, gradient)
end

function RULES.call(expr, arg_index, gradient)
  return arg_index == 1 and gradient or expr.rule(expr, arg_index - 1, gradient)
end

---@param root Expr
---@param seed Expr The gradient of `root`.
---@param requires_gradient fun(tensor: Tensor): boolean
---@return Contribution[]
local function differentiate_scalar(root, seed, requires_gradient)
  local active = {}
  local function is_active(expr)
    if active[expr] == nil then
      active[expr] = DType.is_float(expr.type)
        and expr.op ~= "stop_gradient"
        and (expr.op == "load" and requires_gradient(expr.tensor) or List.find(expr.args, is_active) ~= nil)
    end
    return active[expr]
  end

  local contributions = {}
  -- A guarded subexpression is differentiated separately, since it must not be evaluated outside its guard.
  local function propagate_gradient(subtree, subtree_gradient, conditions)
    local gradients, pending = { [subtree] = subtree_gradient }, { subtree }
    while #pending > 0 do
      local expr = List.min_by(pending, function(candidate)
        return -candidate.id
      end)
      pending = List.without(pending, expr)
      local gradient = gradients[expr]
      if expr.op == "load" then
        contributions[#contributions + 1] = { load = expr, term = Expr.guard(conditions, gradient, 0) }
      end
      for arg_index, arg in ipairs(expr.args) do
        if is_active(arg) and expr.op == "guard" and arg_index == 1 then
          propagate_gradient(arg, gradient, List.concat(conditions, expr.sizes))
        elseif is_active(arg) then
          local term = assert(RULES[expr.op], expr.op)(expr, arg_index, gradient)
          if term then
            term = Expr.cast(term, arg.type)
            pending[#pending + 1] = not gradients[arg] and arg or nil
            gradients[arg] = gradients[arg] and gradients[arg] + term or term
          end
        end
      end
    end
  end
  if is_active(root) then
    propagate_gradient(root, seed, {})
  end
  return contributions
end

return differentiate_scalar
