-- Traversal and rewriting of expressions, including the expressions in data-dependent indices.
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local Primitives = require("gen.ir.primitives")
local Size = require("gen.ir.size")

local Walk = {}

---@class Rewriter
---@field atoms table<Polynomial, Size>? Replacements for variables and symbols.
---@field before (fun(expr: Expr): Expr?)? Pre-order hook; a replacement is not traversed.
---@field after (fun(expr: Expr): Expr?)? Post-order hook; receives the expression with its operands rewritten.

---@param rewriter Rewriter
---@return (fun(expr: Expr): Expr), (fun(size: Size): Size)
function Walk.create_rewriter(rewriter)
  local rewritten, atoms = {}, rewriter.atoms or {}
  local rewrite
  local function replace_atom(atom)
    if atom.kind ~= "data" then
      return atoms[atom]
    end
    return Walk.to_size(rewrite(atom.expr))
  end
  local function rewrite_size(size)
    return Size.map(size, replace_atom)
  end
  function rewrite(expr)
    if not rewritten[expr] then
      local result = rewriter.before and rewriter.before(expr)
      if not result then
        result = Expr.rebuild(expr, List.map(expr.args, rewrite), List.map(expr.sizes, rewrite_size))
        result = rewriter.after and rewriter.after(result) or result
      end
      rewritten[expr] = result
    end
    return rewritten[expr]
  end
  return rewrite, rewrite_size
end

---@param expr Expr An integer.
---@return Size
function Walk.to_size(expr)
  if expr.op == "cast" and expr.type == "i64" and expr.args[1].type == "i64" then
    return Walk.to_size(expr.args[1])
  end
  return expr.value --[[@as integer]] or (expr.op == "index" and expr.sizes[1]) or Size.data(expr)
end

---@param expr Expr
---@param atoms table<Polynomial, Size>
---@return Expr
function Walk.substitute(expr, atoms)
  return (Walk.create_rewriter({ atoms = atoms }))(expr)
end

---@param size Size
---@param atoms table<Polynomial, Size>
---@return Size
function Walk.substitute_size(size, atoms)
  return select(2, Walk.create_rewriter({ atoms = atoms }))(size)
end

---@param expr Expr
---@param old Expr
---@param new Expr
---@return Expr
function Walk.replace(expr, old, new)
  return Walk.create_rewriter({
    before = function(subexpr)
      return subexpr == old and new or nil
    end,
  })(expr)
end

---@param replace fun(load: Expr): Expr?
---@return (fun(expr: Expr): Expr), (fun(size: Size): Size)
function Walk.create_load_rewriter(replace)
  return Walk.create_rewriter({
    after = function(subexpr)
      return subexpr.op == "load" and replace(subexpr) or nil
    end,
  })
end

---Returns the distinct subexpressions of `exprs`, in post-order.
---@param exprs Expr[]
---@return Expr[]
function Walk.list_subexprs(exprs)
  local subexprs, seen = {}, {}
  local function visit(expr)
    if not seen[expr] then
      seen[expr] = true
      for _, size in ipairs(expr.sizes) do
        for _, atom in ipairs(Size.find_atoms(size, "data")) do
          visit(atom.expr)
        end
      end
      for _, arg in ipairs(expr.args) do
        visit(arg)
      end
      subexprs[#subexprs + 1] = expr
    end
  end
  for _, expr in ipairs(exprs) do
    visit(expr)
  end
  return subexprs
end

---@param exprs Expr[]
---@return Expr[]
function Walk.list_loads(exprs)
  return List.filter(Walk.list_subexprs(exprs), function(subexpr)
    return subexpr.op == "load"
  end)
end

---Returns the approximate instruction count of `exprs`, excluding loads.
---@param exprs Expr[]
---@param variable Polynomial? If set, only subexpressions that depend on it are counted.
---@return integer
function Walk.estimate_cost(exprs, variable)
  local cost = 0
  for _, subexpr in ipairs(Walk.list_subexprs(exprs)) do
    local primitive = Primitives.by_name[subexpr.op]
    local is_counted = not variable or subexpr.uses[variable]
    cost = cost + (is_counted and (primitive and primitive.cost or math.min(#subexpr.args, 1)) or 0)
  end
  return cost
end

---If `expr` is a guard whose fallback value is `otherwise`, splits it into its conditions and guarded value.
---@param expr Expr
---@param otherwise Expr
---@return Size[] conditions, Expr value
function Walk.split_guard(expr, otherwise)
  if expr.op == "guard" and expr.args[2] == otherwise then
    return expr.sizes, expr.args[1]
  end
  return {}, expr
end

return Walk
