-- The gradient of a scan is a reversed scan that recomputes each step from its saved contractions and input carries.
-- It carries the gradients of those carries, and an accumulator for each tensor that the body captured.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Scan = require("gen.ir.scan")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")

local function find_indices(tensors, predicate)
  return List.filter_map(tensors, function(tensor, index)
    return predicate(tensor) and index or nil
  end)
end

local function select_items(items, indices)
  return List.map(indices, function(index)
    return items[index]
  end)
end

-- A weight gradient is a small contraction per step, but a single large one if its operands are stacked.
local function find_stackable_operands(loop, gradient, id_marker)
  local statement = gradient.statement
  local operands = List.filter(Graph.list_operands(gradient), function(source)
    return source.id > id_marker.id
  end)
  local is_contraction = statement
    and (statement.reducer or "sum") == "sum"
    and not (statement.sequential_kind or Scan.find_counter_scan(statement) or #gradient.after > 0)
    and statement.body.op == "mul"
  return is_contraction and #operands > 0 and Scan.can_stack(loop, operands) and operands or nil
end

local function define_sum_over_steps(graph, gradient, stack_by_operand, length)
  local step = Size.index("t", length)
  local statement = Graph.rewrite_statement(
    gradient.statement,
    Walk.create_load_rewriter(function(load)
      return stack_by_operand[load.tensor]
        and Expr.load(stack_by_operand[load.tensor], List.concat({ step }, load.sizes))
    end)
  )
  statement.reduction_axes, statement.reducer =
    List.concat(List.filter({ step }, Size.is_variable), statement.reduction_axes), "sum"
  return graph:define(gradient.name, gradient.shape, statement)
end

---@param graph Graph
---@param loop Scan
---@param pass Pass
---@param compute_gradients function `Gradients.compute`
local function differentiate_scan(graph, loop, pass, compute_gradients)
  local carry_indices = find_indices(loop.starts, function(initial_value)
    return DType.is_float(initial_value.type)
  end)
  local source_indices, captured =
    find_indices(loop.sources, pass.requires_gradient), List.filter(loop.captured, pass.requires_gradient)
  local all_stacks = List.concat(loop.stacks, loop.histories)
  local seed_indices, id_marker = find_indices(all_stacks, pass.has_gradient), Graph.create_placeholder(loop.finish)
  local saved_contractions, deferred, stacked =
    List.slice(loop.stacks, #loop.stacks - loop.contraction_count + 1), {}, {}
  local function body(carries, slices, step_index)
    local previous_carries, step_inputs = List.slice(slices, 1, #loop.starts), List.slice(slices, #loop.starts + 1)
    local next_carries, values = loop.body(previous_carries, List.slice(step_inputs, 1, #loop.sources), step_index)
    local results = List.concat(
      select_items(next_carries, carry_indices),
      select_items(List.concat(values, previous_carries), seed_indices)
    )
    local seeds = List.concat(
      List.slice(carries, 1, #carry_indices),
      List.slice(step_inputs, #loop.sources + #saved_contractions + 1)
    )
    local wrt =
      List.concat(select_items(previous_carries, carry_indices), captured, select_items(step_inputs, source_indices))
    local gradients = compute_gradients(graph, results, seeds, wrt, wrt)
    for index = 1, #saved_contractions do
      values[#values - #saved_contractions + index].statement = graph:copy(step_inputs[#loop.sources + index]).statement
    end
    deferred, stacked = {}, {}
    for index = #carry_indices + 1, #carries do
      local operands = find_stackable_operands(loop, gradients[index], id_marker)
      deferred[index], stacked = operands and gradients[index], List.unique(List.concat(stacked, operands or {}))
      gradients[index] = operands and carries[index] or pass.sum(carries[index], { carries[index], gradients[index] })
    end
    return List.slice(gradients, 1, #carries), List.concat(List.slice(gradients, #carries + 1), stacked)
  end
  local backward = Scan.new(graph, {
    reverse = not loop.reverse,
    length = loop.length,
    body = body,
    sources = List.concat(
      loop.histories,
      loop.sources,
      saved_contractions,
      List.map(select_items(all_stacks, seed_indices), pass.gradient)
    ),
    starts = List.concat(
      List.map(select_items(loop.finals, carry_indices), pass.gradient),
      List.map(captured, function(tensor)
        return pass.sum(tensor, {})
      end)
    ),
  })
  local gradients, stack_by_operand = List.concat(backward.finals, backward.stacks), {}
  for index, operand in ipairs(stacked) do
    stack_by_operand[operand] = backward.stacks[#source_indices + index]
  end
  for index, tensor in
    ipairs(List.concat(select_items(loop.starts, carry_indices), captured, select_items(loop.sources, source_indices)))
  do
    pass.add(
      tensor,
      deferred[index] and define_sum_over_steps(graph, deferred[index], stack_by_operand, loop.length)
        or gradients[index]
    )
  end
end

return differentiate_scan
