-- Branch-free padding: a window that extends outside a tensor reads zeros from a halo in memory.
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")

local Halo = {}

local function list_factor_loads(expr)
  if expr.op == "mul" or expr.op == "dot_pairs" then
    return List.concat(list_factor_loads(expr.args[1]), list_factor_loads(expr.args[2]))
  end
  return expr.op == "load" and { expr } or {}
end

local function compute_halo(load, axis)
  local index = load.sizes[axis]
  local min_index, max_index = Size.get_bound(index, false), Size.get_bound(index, true)
  return min_index
    and max_index
    and { before = Size.max(-min_index, 0), after = Size.max(max_index + 1 - load.tensor.shape[axis], 0) }
end

local function try_replace_with_halo(halos, loads, condition, min_variable_count)
  for _, load in ipairs(loads) do
    for axis, index in ipairs(load.sizes) do
      local is_bounds_check = condition == index or condition == load.tensor.shape[axis] - 1 - index
      local halo = is_bounds_check
        and #Size.find_atoms(index, "variable") >= min_variable_count
        and compute_halo(load, axis)
      if halo then
        halos[load.tensor] = halos[load.tensor] or {}
        halos[load.tensor][axis] = Halo.union(halos[load.tensor][axis], halo)
        return true
      end
    end
  end
end

---@param a {before: Size, after: Size}?
---@param b {before: Size, after: Size}
---@return {before: Size, after: Size}
function Halo.union(a, b)
  return a and { before = Size.max(a.before, b.before), after = Size.max(a.after, b.after) } or b
end

---Removes the guards of a sum or a Winograd transform that are only bounds checks on one of its factors.
---@param statement Statement
---@return Expr body, table<Tensor, table<integer, {before: Size, after: Size}>> halos
function Halo.remove_bounds_checks(statement)
  local halos = {}
  local has_unrolled_axis = List.find(statement.parallel_axes, function(variable)
    return variable.is_unrolled
  end)
  if not has_unrolled_axis and (statement.reducer ~= "sum" or statement.sequential_kind) then
    return statement.body, halos
  end
  local body = Walk.create_rewriter({
    after = function(subexpr)
      if subexpr.op == "guard" and subexpr.args[2].value == 0 then
        local loads = list_factor_loads(subexpr.args[1])
        return Expr.guard(
          List.filter(subexpr.sizes, function(condition)
            return not try_replace_with_halo(halos, loads, condition, has_unrolled_axis and 0 or 2)
          end),
          subexpr.args[1],
          subexpr.args[2]
        )
      end
    end,
  })(statement.body)
  return body, halos
end

return Halo
