-- The planner's tables of the basic kernels, of which every op can be composed: primitives, casts, copies and
-- reductions.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local KernelSet = require("gen.library.kernels.kernel_set")
local List = require("gen.support.list")
local Literals = require("gen.library.rules.literals")
local Primitives = require("gen.ir.primitives")
local REDUCER_RULES = require("gen.autodiff.reducers")
local tablex = require("pl.tablex")

local REDUCERS = { "sum", "product", "max", "min" }
-- A copy kernel depends only on the element size.
local COPY_TYPE_BY_BYTES = { "u8", "f16", [4] = "f32", [8] = "f64" }
-- The other primitives are called only by ops that declare their derivatives.
local HAS_GRADIENT_KERNELS = List.to_set({ "add", "sub", "mul", "div", "neg", "floor", "round", "select" })
local MIN_MAX_PRIMITIVES = { maximum = "larger", minimum = "smaller" }

---@param formulas Formulas
---@param types TypeName[]
---@param compute function
---@param options FormulaOptions?
---@return string
local function emit_formula(formulas, types, compute, options)
  local leaves = List.map(types, function(type_name)
    return { type = type_name }
  end)
  local text = formulas:add(leaves, compute, tablex.update({ is_basic = true }, options or {}))
  return text and "&" .. formulas:constant("formula", text) or "NULL"
end

---@param formulas Formulas
---@param name string
---@param operand_count integer
---@param common_type TypeName
---@param is_weak boolean
---@return string
local function emit_primitive(formulas, name, operand_count, common_type, is_weak)
  local options = { has_gradients = HAS_GRADIENT_KERNELS[name] }
  if name == "select" then
    return emit_formula(formulas, { "bool", common_type, common_type }, Expr.select, options)
  end
  local is_supported, type_name =
    pcall(Primitives.get_operand_type, MIN_MAX_PRIMITIVES[name] or name, common_type, is_weak)
  return is_supported
      and emit_formula(formulas, { type_name, operand_count > 1 and type_name or nil }, function(...)
        return MIN_MAX_PRIMITIVES[name] and Expr.apply_min_max(MIN_MAX_PRIMITIVES[name], ...) or Expr.apply(name, ...)
      end, options)
    or "NULL"
end

---@param formulas Formulas
---@param type_name TypeName
---@param rule ReducerRule?
---@return string
local function emit_gradient_rule(formulas, type_name, rule)
  if not (rule and DType.is_float(type_name)) then
    return "NULL"
  end
  local helpers = List.map(rule.helpers, function(helper)
    return emit_formula(formulas, { type_name, type_name }, function(operand, result)
      return Expr.cast(helper.of(operand, result), type_name)
    end, { reducer = helper.reducer })
  end)
  local operands = List.build(3 + #helpers, function()
    return type_name
  end)
  local text = ("{%d, %s, {%s}, %s, {%s}}"):format(
    #helpers,
    rule.divides or false,
    table.concat(helpers, ", "),
    emit_formula(formulas, operands, rule.chain),
    table.concat(List.map(List.pluck(rule.helpers, "reducer"), Literals.reducer), ", ")
  )
  return "&" .. formulas:constant("reducer_rule", text)
end

---@param formulas Formulas
---@param type_name TypeName
---@return string
local function emit_type_kernels(formulas, type_name)
  local members, copy_operand = {}, KernelSet.create_operand(1, COPY_TYPE_BY_BYTES[DType.info[type_name].bytes])
  local function add_kernel(member, kind, value, reducer)
    members[#members + 1] = (".%s = %d"):format(member, formulas.kernels:add(kind, value, reducer, true))
  end
  add_kernel("copy", "map", copy_operand)
  for _, kind in ipairs({ "strided", "every_other", "interleave", "transpose", "gather_rows", "gather_elements" }) do
    add_kernel(kind, kind, copy_operand)
  end
  add_kernel("land_rows[LAST]", "land_rows", copy_operand, "last")
  add_kernel("land_elements[LAST]", "land_elements", copy_operand, "last")
  local typed_operand = KernelSet.create_operand(1, type_name == "bool" and "u8" or type_name)
  for _, reducer in ipairs(type_name ~= "f16" and REDUCERS or {}) do
    local index = ("[%s]"):format(Literals.reducer(reducer))
    for _, kind in ipairs({ "along", "across", "land_rows", "land_elements" }) do
      add_kernel(kind .. index, kind, typed_operand, reducer)
    end
    members[#members + 1] = (".gradients%s = %s"):format(
      index,
      emit_gradient_rule(formulas, type_name, REDUCER_RULES[reducer])
    )
  end
  if List.index_of(DType.classes.number, type_name) then
    for _, kind in ipairs({ "running_along", "running_across", "running_strided" }) do
      add_kernel(kind, kind, typed_operand, "sum")
    end
    add_kernel("largest", "ranking", typed_operand, "max")
    add_kernel("smallest", "ranking", typed_operand, "min")
    add_kernel("product", "product", typed_operand * KernelSet.create_operand(2, type_name), "sum")
  end
  return "{" .. table.concat(members, ", ") .. "}"
end

---@param emit_item fun(type_name: TypeName): string
---@return string
local function emit_type_array(emit_item)
  return "{" .. table.concat(List.map(DType.names, emit_item), ", ") .. "}"
end

---@param formulas Formulas
---@param primitives table<string, integer> The operand count of each primitive.
---@return table<string, any> values For templates/library/tables.c.in.
local function build_primitive_tables(formulas, primitives)
  return {
    ramp = formulas.kernels:add("ramp", Expr.const("i64", 0), nil, true),
    kernels = List.map(DType.names, function(type_name)
      return emit_type_kernels(formulas, type_name)
    end),
    primitives = List.map(List.sorted_keys(primitives), function(name)
      local function emit_row(is_weak)
        return emit_type_array(function(common_type)
          local is_supported = not is_weak or DType.info[common_type].bytes == 8
          return is_supported and emit_primitive(formulas, name, primitives[name], common_type, is_weak) or "NULL"
        end)
      end
      return ("[PRIMITIVE_%s] = {%s, %s}"):format(name, emit_row(false), emit_row(true))
    end),
    casts = List.map(DType.names, function(from)
      return emit_type_array(function(to)
        return emit_formula(formulas, { from }, function(x)
          return Expr.cast(x, to)
        end, { has_gradients = true })
      end)
    end),
    promotions = List.map(DType.names, function(a)
      return emit_type_array(function(b)
        return Literals.type(DType.promote(a, b))
      end)
    end),
  }
end

return build_primitive_tables
