-- Computes a contraction of two dequantised operands in integer arithmetic. `value - zero_point` needs 9 bits, so two
-- int16 values share an int32 lane for one multiply-add instruction, such as `pmaddwd`.
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Program = require("gen.ir.program")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")

-- A reduction longer than MAX_REDUCTION_EXTENT could overflow int32.
local MAX_REDUCTION_EXTENT, MIN_PAIRED_EXTENT = (1 << 31) // (383 * 383), 8

local function is_byte(expr)
  local source = expr.op == "load" and not expr.tensor.role and expr.tensor.statement
  return source and not source.reducer and is_byte(source.body)
    or expr.op == "cast" and (expr.args[1].type == "i8" or expr.args[1].type == "u8")
    or expr.op == "const" and expr.value >= -128 and expr.value <= 255
end

local function is_quantized_value(expr)
  local source = expr.op == "load" and not expr.tensor.role and expr.tensor.statement
  return is_byte(expr)
    or expr.op == "sub" and List.all(expr.args, is_byte)
    or source and not source.reducer and is_quantized_value(source.body)
end

---Matches a factor of the form `quantized * scale`, where `scale` is invariant over the reduction axes.
local function match_dequantization(factor, statement)
  local conditions, load = Walk.split_guard(factor, Expr.const("f32", 0))
  local source = load.op == "load" and not load.tensor.role and load.tensor.statement
  local body = source and not source.reducer and Graph.has_identity_index(source) and source.body
  local cast = body and body.op == "mul" and body.args[1]
  local quantized = cast and cast.op == "cast" and cast.args[1]
  if not (quantized and is_quantized_value(quantized)) then
    return nil
  end
  local scale = Graph.substitute_load_index(load, assert(body).args[2])
  return not List.find(statement.reduction_axes, function(variable)
    return scale.uses[variable]
  end) and { conditions = conditions, load = load, steps = Expr.cast(quantized, "i32"), scale = scale } or nil
end

-- The first and second halves of the paired axis fill the low and high 16 bits, so that both are contiguous vector
-- loads.
local function pack_pairs(result, operand, variable, pair_index)
  local source, axis = operand.load.tensor, assert(List.index_of(operand.load.sizes, variable))
  local shape, index = List.concat(source.shape), List.concat(operand.load.sizes)
  shape[axis], index[axis] = pair_index.extent, pair_index
  local indices, parallel_axes = Graph.create_indices(shape)
  local function load_quantized(offset)
    local source_index = List.concat(indices)
    source_index[axis] = source_index[axis] + offset
    return Expr.guard(
      { variable.extent - 1 - source_index[axis] },
      Graph.substitute_load_index(Expr.load(source, source_index), operand.steps),
      0
    )
  end
  local low, high =
    Expr.apply("bitwise_and", load_quantized(0), 0xffff),
    Expr.apply("shift_left", load_quantized(pair_index.extent), 16)
  local statement =
    { parallel_axes = parallel_axes, reduction_axes = {}, index = indices, body = Expr.apply("bitwise_or", low, high) }
  result[#result + 1] = Graph.create_derived_tensor(source, "_pairs", { shape = shape, statement = statement })
  return Expr.guard(operand.conditions, Expr.load(result[#result], index), 0)
end

local function can_pair(operand, variable)
  local axis = List.index_of(operand.load.sizes, variable)
  local dependent_sizes = List.filter(List.concat(operand.load.sizes, operand.conditions), function(size)
    return Size.get_variables(size)[variable]
  end)
  return axis and #dependent_sizes == 1 and operand.load.tensor.shape[axis] == variable.extent
end

local function rewrite_contraction(result, tensor)
  local statement = tensor.statement
  local operands = List.filter_map(statement.body.args, function(factor)
    return match_dequantization(factor, statement)
  end)
  local reduction_extent = Size.to_integer(Size.product(List.pluck(statement.reduction_axes, "extent"))) or math.huge
  local variable = #operands == 2
    and reduction_extent <= MAX_REDUCTION_EXTENT
    and List.find(statement.reduction_axes, function(candidate)
      return (Size.to_integer(candidate.extent) or 0) >= MIN_PAIRED_EXTENT
        and can_pair(operands[1], candidate)
        and can_pair(operands[2], candidate)
    end)
  if variable then
    local pair_index = Size.counter(variable.name, Size.ceil_div(variable.extent, 2))
    local a, b =
      pack_pairs(result, operands[1], variable, pair_index), pack_pairs(result, operands[2], variable, pair_index)
    local reduction_axes = List.concat(List.without(statement.reduction_axes, variable), { pair_index })
    local integer_sum = {
      parallel_axes = statement.parallel_axes,
      reduction_axes = reduction_axes,
      index = statement.index,
      reducer = "sum",
    }
    integer_sum.body = Expr.apply("dot_pairs", a, b)
    result[#result + 1] = Graph.create_derived_tensor(tensor, "_steps", { statement = integer_sum })
    local total = Expr.cast(Expr.load(result[#result], statement.index), "f32")
    statement.reduction_axes, statement.reducer, statement.body =
      {}, nil, total * (operands[1].scale * operands[2].scale)
  end
end

---@param tensors Tensor[]
---@param target Target
---@return Tensor[]
local function use_integer_contractions(tensors, target)
  local result, has_dot_pairs =
    {}, List.find(target.vectors, function(isa)
      return isa.ops.i32 and isa.ops.i32.dot_pairs
    end)
  for _, tensor in ipairs(tensors) do
    local statement = tensor.statement
    local is_contraction = statement and Graph.is_contraction(statement)
    if has_dot_pairs and is_contraction and tensor.type == "f32" and tensor.execution_scope ~= Program.PREPARE then
      rewrite_contraction(result, tensor)
    end
    result[#result + 1] = tensor
  end
  return #result > #tensors and Program.remove_dead_tensors(result) or tensors
end

return use_integer_contractions
