-- Computes the operands of a concatenation, and the interior of a padding, directly in the result's memory. Loop
-- partitioning then removes the copies whose source and destination addresses are equal.
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local Storage = require("gen.ir.storage")
local Walk = require("gen.ir.walk")

local function can_relocate(operand, result)
  return operand.statement
    and operand.execution_scope == result.execution_scope
    and #operand.shape == #result.shape
    and Storage.get_contiguous_axis(operand) == Storage.get_contiguous_axis(result)
    and not (
      Storage.has_fixed_layout(operand)
      or Storage.has_gaps(operand)
      or operand.alias_base
      or operand.status
      or operand.has_aliases
    )
end

-- Returns the offset of `load.tensor` within `result`, if every element is copied unchanged.
local function find_alias_offset(load, result)
  local statement, substitutions = result.statement, {}
  local indices = Graph.create_indices(load.tensor.shape)
  local alias_offset = List.filter_map(statement.index, function(index, axis)
    local offset = index - load.sizes[axis]
    local is_in_bounds = Size.is_provable(offset)
      and Size.is_provable(result.shape[axis] - offset - load.tensor.shape[axis])
    substitutions[index] = indices[axis] + offset
    return is_in_bounds and not next(Size.get_variables(offset)) and offset or nil
  end)
  return #alias_offset == #indices
    and Walk.substitute(statement.body, substitutions) == Expr.load(load.tensor, indices)
    and alias_offset
end

---@param tensors Tensor[] Whole-tensor aliases must already be assigned.
local function concatenate_in_place(tensors)
  for _, result in ipairs(tensors) do
    local statement = result.statement
    local owner = Storage.get_owner(result)
    local can_be_alias_base = statement
      and not statement.reducer
      and statement.body.op == "guard"
      and Graph.has_identity_index(statement)
      and not (result.overwrites or result.update_target or result.role)
      and not (
        owner.argument and (owner.argument.role ~= "output" or owner.argument.is_shared or owner.argument.strides)
      )
    for _, load in ipairs(statement and can_be_alias_base and Graph.list_loads(statement) or {}) do
      local alias_offset = can_relocate(load.tensor, result) and find_alias_offset(load, result)
      if alias_offset then
        load.tensor.alias_base, load.tensor.alias_offset = result, alias_offset
      end
    end
  end
end

return concatenate_in_place
