-- Splits the input gradient of a strided convolution into polyphase components, each with its own subset of the taps.
-- Each component is a separate nest that computes an ordinary convolution.
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")

local MAX_PHASES, MIN_ITERATIONS = 16, 4096

local function specialize_nest(nest, substitutions)
  local specialized = LoopNest.copy(nest)
  for _, axes_key in ipairs({ "parallel_axes", "reduction_axes" }) do
    specialized[axes_key] = List.filter_map(nest[axes_key], function(variable)
      local extent = Walk.substitute_size(variable.extent, substitutions)
      if not substitutions[variable] and extent ~= variable.extent then
        substitutions[variable] = Size.counter(variable.name, extent)
        return substitutions[variable]
      end
      return not substitutions[variable] and variable or nil
    end)
  end
  specialized.vector_axis = substitutions[nest.vector_axis] or nest.vector_axis
  LoopNest.rewrite(specialized, Walk.create_rewriter({ atoms = substitutions }))
  return specialized
end

-- Removes the taps that a guard excludes for the entire component.
local function trim_taps(nest)
  for _, condition in ipairs(nest.term.op == "guard" and nest.term.args[2].value == 0 and nest.term.sizes or {}) do
    for _, tap in ipairs(nest.reduction_axes) do
      local stride = Size.to_integer(Size.get_stride(condition, tap) or tap)
      local offset = stride and stride < 0 and Size.to_integer(condition - stride * tap)
      if offset and offset >= 0 then
        LoopNest.restrict_loop(nest, tap, 0, Size.min(offset // -stride + 1, tap.extent))
        return trim_taps(nest)
      end
    end
  end
end

---@param nest LoopNest
---@return LoopNest[]
local function split_polyphase(nest)
  local phases = List.filter(nest.parallel_axes, function(variable)
    return variable.is_phase and variable ~= nest.vector_axis and Size.to_integer(variable.extent)
  end)
  local component_count = Size.product(List.pluck(phases, "extent")) --[[@as integer]]
  local iterations =
    Size.estimate(Size.product(Size.get_max_extents(List.concat(nest.parallel_axes, nest.reduction_axes))))
  if
    nest.reducer ~= "sum"
    or nest.sequential_kind
    or component_count == 1
    or component_count > MAX_PHASES
    or iterations < MIN_ITERATIONS
  then
    return { nest }
  end
  return List.build(component_count, function(component_index)
    local substitutions, remaining = {}, component_index - 1 ---@type table, Size
    for _, phase in ipairs(phases) do
      substitutions[phase], remaining = remaining % phase.extent, remaining // phase.extent
    end
    local component = specialize_nest(nest, substitutions)
    trim_taps(component)
    if #component.reduction_axes == 0 or component.term.value == 0 then
      LoopNest.remove_reduction(component, component.term)
    end
    return component
  end)
end

return split_polyphase
