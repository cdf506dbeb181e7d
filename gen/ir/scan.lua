-- A scan: a block of statements that runs once for each index of the first axis of its sources,
-- and carries values from one iteration to the next.
local Diagnostic = require("gen.support.diagnostic")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Size = require("gen.ir.size")

local Scan = {}

-- The maximum ratio of stacked elements to carry elements per step, which keeps memory proportional to the histories.
local MAX_STACKED_GROWTH = 8

---@alias ScanBody fun(carries: Tensor[], slices: Tensor[], step_index: Size): Tensor[], Tensor[] Returns the next
---carries and the values to stack.

---@class ScanSpec
---@field length Size
---@field sources Tensor[]
---@field starts Tensor[]
---@field body ScanBody Can be called again, to build the same statements on other tensors.
---@field reverse boolean?

---@class Scan: ScanSpec
---@field counter Polynomial
---@field is_row_tile boolean? Whether it iterates over row tiles, in which case it has only a counter.
---@field slot Polynomial? The thread index, if the row tiles run in parallel.
---@field captured Tensor[] The tensors that the body reads from the enclosing scope.
---@field finals Tensor[]
---@field stacks Tensor[] The stacked values of the body, followed by its stacked contractions.
---@field contraction_count integer
---@field histories Tensor[] The value of each carry before each iteration.
---@field finish Tensor Represents the entire loop in the statement order.

local function define_stack(graph, loop, value, step_index)
  local index, parallel_axes = Graph.create_indices(value.shape)
  local statement = {
    parallel_axes = parallel_axes,
    reduction_axes = {},
    index = List.concat({ step_index }, index),
    body = Expr.load(value, index),
  }
  local stacked = graph:define(value.name .. "_steps", List.concat({ loop.counter.extent }, value.shape), statement)
  stacked.loop, stacked.role, stacked.is_materialized = loop, "stack", true
  return stacked
end

local function collect_ancestors_after(results, first_id)
  return Graph.collect_ancestors(results, function(tensor)
    return tensor.id > first_id and Graph.list_operands(tensor) or {}
  end)
end

local function estimate_element_count(tensors)
  local count = 0
  for _, tensor in ipairs(tensors) do
    count = count + Size.estimate(Size.product(tensor.shape))
  end
  return count
end

---@param loop ScanSpec
---@param tensors Tensor[] The tensors of one iteration.
---@return boolean
function Scan.can_stack(loop, tensors)
  return estimate_element_count(tensors) <= MAX_STACKED_GROWTH * estimate_element_count(loop.starts)
end

-- Wraps `body` to stack its contractions too, so that the gradient need not recompute them. Unread stacks are removed.
local function stack_contractions(loop, body)
  return function(carries, slices, step_index)
    local id_marker = Graph.create_tensor({ name = "", type = "bool", shape = {} })
    local next_carries, values = body(carries, slices, step_index)
    local contractions = List.filter(
      collect_ancestors_after(List.concat(next_carries, values), id_marker.id),
      function(tensor)
        local statement = tensor.id > id_marker.id and tensor.statement
        return statement and Graph.is_contraction(statement)
      end
    )
    contractions = Scan.can_stack(loop, contractions) and contractions or {}
    loop.contraction_count = #contractions
    return next_carries, List.concat(values, contractions)
  end
end

---@param statement Statement
---@return Scan? scan The scan whose counter `statement` uses.
function Scan.find_counter_scan(statement)
  for _, expr in ipairs(Graph.list_exprs(statement)) do
    for variable in pairs(expr.uses) do
      if variable.loop then
        return variable.loop
      end
    end
  end
end

---@param graph Graph
---@param spec ScanSpec
---@return Scan
function Scan.new(graph, spec)
  if graph.scan_step_index then
    Diagnostic.raise("a scan cannot stand inside another")
  end
  local loop = spec --[[@as Scan]]
  loop.counter = Size.counter("t", spec.length)
  loop.counter.loop, loop.body = loop, stack_contractions(loop, spec.body)
  local step_index = spec.reverse and spec.length - 1 - loop.counter or loop.counter
  local scan_marker = Graph.create_tensor({ name = "", type = "bool", shape = {} })
  local carries = List.map(spec.starts, function(initial_value)
    return graph:copy(initial_value, { loop = loop, role = "carry", is_materialized = true })
  end)
  local slices = List.map(spec.sources, function(source)
    local slice = graph:map(source.name, List.slice(source.shape, 2), function(index)
      return Expr.load(source, List.concat({ step_index }, index))
    end)
    slice.loop = loop
    return slice
  end)
  local body_marker = Graph.create_tensor({ name = "", type = "bool", shape = {} })
  graph.scan_step_index = step_index
  local next_carries, values = loop.body(carries, slices, step_index)
  graph.scan_step_index = nil
  loop.captured = List.filter(
    collect_ancestors_after(List.concat(next_carries, values), body_marker.id),
    function(tensor)
      return tensor.id < scan_marker.id
    end
  )
  local function stack_each(tensors)
    return List.map(tensors, function(value)
      return define_stack(graph, loop, value, step_index)
    end)
  end
  loop.stacks, loop.histories = stack_each(values), stack_each(carries)
  local writes = {} ---@type (fun(): Tensor)[]
  for carry_index, carry in ipairs(carries) do
    writes[#writes + 1] = next_carries[carry_index] ~= carry and graph:define_update(carry, next_carries[carry_index])
      or nil
  end
  local updates = List.map(writes, function(write)
    local update = write()
    update.loop = loop
    return update
  end)
  loop.finish = Graph.create_tensor({
    name = "scan",
    type = "bool",
    shape = {},
    loop = loop,
    role = "end",
    after = updates,
    origin = graph.origin,
  })
  for _, stacked in ipairs(List.concat(loop.stacks, loop.histories)) do
    stacked.after = { loop.finish }
  end
  loop.finals = List.map(carries, function(carry)
    return graph:copy(carry, { loop = loop, role = "final", is_materialized = true, after = { loop.finish } })
  end)
  return loop
end

---Determines the scan that each tensor is computed in.
---@param tensors Tensor[] In topological order.
---@param get_operands fun(tensor: Tensor): Tensor[]
---@param calls table The set of library calls that replace their statements.
---@return table<Tensor, Scan> inside
---@return table<Scan, Tensor[]> members
function Scan.assign_members(tensors, get_operands, calls)
  local enclosing_scan, members = {}, {}
  for _, tensor in ipairs(tensors) do
    local loop_operand = List.find(get_operands(tensor), function(source)
      return source.role == "carry" or (enclosing_scan[source] and source.role ~= "stack")
    end)
    if tensor.loop then
      enclosing_scan[tensor] = (not tensor.role or tensor.role == "stack") and tensor.loop or nil
    elseif loop_operand then
      enclosing_scan[tensor] = enclosing_scan[loop_operand] or loop_operand.loop
    elseif tensor.statement and not calls[tensor.library_call] then
      enclosing_scan[tensor] = Scan.find_counter_scan(tensor.statement)
    end
    if enclosing_scan[tensor] then
      members[enclosing_scan[tensor]] = List.extend(members[enclosing_scan[tensor]] or {}, { tensor })
    end
  end
  return enclosing_scan, members
end

return Scan
