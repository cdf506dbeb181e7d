-- Matches tensors against declared shapes such as `T[N, C at axis, I...]`, and builds shapes from them.
local DType = require("gen.ir.dtype")
local Diagnostic = require("gen.support.diagnostic")
local Evaluator = require("gen.frontend.elaborate.evaluator")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local Value = require("gen.frontend.elaborate.value")

local Shapes = {}

local function evaluate_explicit_axes(scope, item)
  local value = Evaluator.evaluate(scope, item.axis)
  return List.map(Value.is_list(value) and value or { value }, Value.expect_integer)
end

---Items with `at` occupy the axes that it specifies; the other items fill the remaining axes in order.
---@param explicit_axes table<integer, integer[]> Keyed by item index.
---@param groups integer[]
---@param rank integer
---@return AxisMap
local function build_axis_map(explicit_axes, groups, rank)
  local is_assigned, axes, next_axis = {}, {}, 1
  for item_index = 1, #groups do
    for _, axis in ipairs(explicit_axes[item_index] or {}) do
      if axis < -rank or axis >= rank then
        Diagnostic.raise("there is no axis %d in a tensor of rank %d", axis, rank)
      elseif is_assigned[axis % rank + 1] then
        Diagnostic.raise("the axis %d is named twice", axis)
      end
      is_assigned[axis % rank + 1] = true
    end
  end
  for item_index, count in ipairs(groups) do
    for member = 1, count do
      while is_assigned[next_axis] do
        next_axis = next_axis + 1
      end
      axes[#axes + 1] = explicit_axes[item_index] and explicit_axes[item_index][member] % rank + 1 or next_axis
      is_assigned[axes[#axes]] = true
    end
  end
  return { axes = axes, groups = groups }
end

local function is_unbound(scope, item)
  return item.kind == "name" and not scope:has(item.name)
end

local function is_unbound_pack(scope, item)
  return item.spread and not item.axis and is_unbound(scope, item)
end

---@return AxisMap? axis_map Nil if `rank` is incompatible with `items`.
local function match_rank(scope, items, rank)
  local groups, explicit_axes, unbound_packs, remaining_count = {}, {}, {}, rank
  for item_index, item in ipairs(items) do
    explicit_axes[item_index] = item.axis and evaluate_explicit_axes(scope, item)
    unbound_packs[#unbound_packs + 1] = is_unbound_pack(scope, item) and item_index or nil
    groups[item_index] = explicit_axes[item_index] and #explicit_axes[item_index]
      or is_unbound_pack(scope, item) and 0
      or item.spread and #Value.expect_list(Evaluator.evaluate(scope, item))
      or 1
    remaining_count = remaining_count - groups[item_index]
  end
  -- With two unbound packs, the first ends at the explicit axis of the item that follows it.
  if #unbound_packs == 2 and (explicit_axes[unbound_packs[1] + 1] or {})[1] and remaining_count >= 0 then
    local pack_length = explicit_axes[unbound_packs[1] + 1][1] % rank - (unbound_packs[1] - 1)
    groups[unbound_packs[1]] = math.max(0, math.min(pack_length, remaining_count))
    remaining_count = remaining_count - groups[table.remove(unbound_packs, 1)]
  end
  if #unbound_packs > 1 then
    Diagnostic.raise_at(items[unbound_packs[2]].location, "a shape can have only one '...' of unknown length")
  elseif remaining_count < 0 or (remaining_count > 0 and #unbound_packs == 0) then
    return nil
  elseif #unbound_packs == 1 then
    groups[unbound_packs[1]] = remaining_count
  end
  return build_axis_map(explicit_axes, groups, rank)
end

local function raise_shape_mismatch(declaration, tensor, detail)
  return Diagnostic.raise(
    "'%s' should be %s%s, but is %s",
    declaration.name,
    declaration.text:gsub("^optional ", ""):gsub("%s+", " "),
    detail,
    Graph.describe(tensor)
  )
end

local function bind_type(scope, declaration, tensor)
  local expected = DType.info[declaration.type] and scope.graph:resolve(declaration.type) or scope:get(declaration.type)
  local allowed = expected and { expected } or scope.op.types[declaration.type] or DType.names
  if
    not List.index_of(allowed, tensor.type)
    and not List.index_of(
      List.map(allowed, function(name)
        return scope.graph:resolve(name)
      end),
      tensor.type
    )
  then
    Diagnostic.raise(
      "'%s' should be of type %s, but is %s",
      declaration.name,
      table.concat(allowed, " or "),
      Graph.describe(tensor)
    )
  end
  scope.values[declaration.type] = tensor.type
end

local function get_item_sizes(tensor, axis_map, item_index)
  local first = 1
  for previous_index = 1, item_index - 1 do
    first = first + axis_map.groups[previous_index]
  end
  return List.map(List.slice(axis_map.axes, first, first + axis_map.groups[item_index] - 1), function(axis)
    return tensor.shape[axis]
  end)
end

local function check_item_sizes(scope, declaration, tensor, item, sizes)
  local expected = List.map(Evaluator.evaluate_items(scope, { item }), Value.expect_size)
  if scope.graph:unify_shapes(expected, sizes) then
    return
  end
  local expected_text = Value.format(item.spread and Value.create_list(expected) or expected[1])
  raise_shape_mismatch(
    declaration,
    tensor,
    item.kind == "name" and (" with %s = %s"):format(item.name, expected_text)
      or (" with a size of %s"):format(expected_text)
  )
end

---Binds the type and size variables in the input declarations, and checks those that are already bound.
---@param scope Scope
---@param declarations OperandDeclaration[]
function Shapes.match(scope, declarations)
  local checks = {}
  for _, declaration in ipairs(declarations) do
    local tensor = scope.values[declaration.name]
    if tensor ~= Value.NONE then
      bind_type(scope, declaration, tensor)
      local axis_map = match_rank(scope, declaration.shape, #tensor.shape)
        or raise_shape_mismatch(declaration, tensor, "")
      scope.named_axis_maps[declaration.name] = { tensor = tensor, form = axis_map }
      for item_index, item in ipairs(declaration.shape) do
        local sizes = get_item_sizes(tensor, axis_map, item_index)
        if is_unbound(scope, item) then
          scope.values[item.name] = item.spread and Value.create_list(sizes) or sizes[1]
        else
          -- In `group * C`, an unbound C is inferred as the axis size divided by `group`.
          if item.operator == "*" and is_unbound(scope, item.operands[2]) then
            scope.values[item.operands[2].name] =
              Size.div(sizes[1], Value.expect_size(Evaluator.evaluate(scope, item.operands[1])))
          end
          checks[#checks + 1] = { scope, declaration, tensor, item, sizes }
        end
      end
    end
  end
  for _, check in ipairs(checks) do
    check_item_sizes(table.unpack(check))
  end
end

---@param scope Scope
---@param declaration OperandDeclaration A declared output.
---@return {shape: Size[], type: TypeName, form: AxisMap}
function Shapes.build(scope, declaration)
  local sizes, groups, explicit_axes = {}, {}, {}
  for item_index, item in ipairs(declaration.shape) do
    local values = Evaluator.evaluate_items(scope, { item })
    List.extend(sizes, List.map(values, Value.expect_size))
    groups[item_index], explicit_axes[item_index] = #values, item.axis and evaluate_explicit_axes(scope, item)
    if explicit_axes[item_index] and #explicit_axes[item_index] ~= #values then
      Diagnostic.raise("'%s' has %d sizes to place on %d axes", declaration.name, #values, #explicit_axes[item_index])
    end
  end
  local axis_map, shape = build_axis_map(explicit_axes, groups, #sizes), {}
  for item_index, axis in ipairs(axis_map.axes) do
    shape[axis] = sizes[item_index]
  end
  local type_name =
    scope.graph:resolve(DType.info[declaration.type] and declaration.type or scope:get(declaration.type))
  if not DType.info[type_name] then
    Diagnostic.raise_at(
      declaration.location,
      "the type '%s' of '%s' is not that of any input",
      declaration.type,
      declaration.name
    )
  end
  return { shape = scope.graph:check_shape(declaration.name, shape), type = type_name, form = axis_map }
end

return Shapes
