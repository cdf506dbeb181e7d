-- A Jacobian is one gradient for each element of the output. They are computed as a batch: every statement that
-- depends on the seed gets a trailing batch axis.
local Expr = require("gen.ir.expr")
local Gradients = require("gen.autodiff.gradients")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Scan = require("gen.ir.scan")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")
local define_reshape = require("gen.ir.reshape")

---@class Batch
---@field graph Graph
---@field count Size
---@field of table<Tensor, Tensor> The batched version of each tensor that depends on the seed.

local function batch_statement(batch, statement)
  local batch_index = Size.index("row", batch.count)
  local rewrite, rewrite_size = Walk.create_load_rewriter(function(load)
    return batch.of[load.tensor] and Expr.load(batch.of[load.tensor], List.concat(load.sizes, { batch_index }))
  end)
  local result, axes_key =
    Graph.rewrite_statement(statement, rewrite, rewrite_size),
    statement.sequential_kind and "reduction_axes" or "parallel_axes"
  result[axes_key] = List.concat(result[axes_key], List.filter({ batch_index }, Size.is_variable))
  table.insert(result.index, batch_index)
  if result.start then
    result.start.index = List.concat(result.start.index, { batch_index })
  end
  return result
end

local function get_batched_tensor(batch, tensor)
  return batch.of[tensor]
    or batch.graph:map(tensor.name, List.concat(tensor.shape, { batch.count }), function(index)
      return Expr.load(tensor, List.slice(index, 1, #tensor.shape))
    end)
end

local batch_tensors

local function batch_scan(batch, loop)
  local function body(carries, slices, step_index)
    local body_batch = { graph = batch.graph, count = batch.count, of = setmetatable({}, { __index = batch.of }) }
    local function create_unbatched_placeholder(batched)
      local placeholder = Graph.create_placeholder({
        name = batched.name,
        type = batched.type,
        shape = List.slice(batched.shape, 1, #batched.shape - 1),
      })
      body_batch.of[placeholder] = batched
      return placeholder
    end
    local id_marker = Graph.create_placeholder(loop.finish)
    local unbatched_slices = List.map(slices, function(slice, index)
      return batch.of[loop.sources[index]] and create_unbatched_placeholder(slice) or slice
    end)
    local next_carries, values =
      loop.body(List.map(carries, create_unbatched_placeholder), unbatched_slices, step_index)
    return batch_tensors(body_batch, next_carries, id_marker), batch_tensors(body_batch, values, id_marker)
  end
  local batched = Scan.new(batch.graph, {
    reverse = loop.reverse,
    length = loop.length,
    body = body,
    starts = List.map(loop.starts, function(initial_value)
      return get_batched_tensor(batch, initial_value)
    end),
    sources = List.map(loop.sources, function(source)
      return batch.of[source] or source
    end),
  })
  for _, kind in ipairs({ "finals", "stacks", "histories" }) do
    for index, tensor in ipairs(loop[kind]) do
      batch.of[tensor] = batched[kind][index]
    end
  end
end

---@param batch Batch
---@param results Tensor[]
---@param id_marker Tensor No tensor with a lower id remains to be batched.
---@return Tensor[] batched_results
function batch_tensors(batch, results, id_marker)
  local function get_parents(tensor)
    return tensor.id <= id_marker.id and {}
      or tensor.custom and Graph.list_operands(tensor)
      or Gradients.list_parents(tensor)
  end
  for _, tensor in ipairs(Gradients.sort_topologically(results, get_parents)) do
    local depends_on_seed = not batch.of[tensor]
      and List.find(get_parents(tensor), function(parent)
        return batch.of[parent]
      end)
    if depends_on_seed and tensor.role == "end" then
      batch_scan(batch, tensor.loop)
    elseif depends_on_seed then
      batch.graph.origin = tensor.origin
      local shape = List.concat(tensor.shape, { batch.count })
      batch.of[tensor] = batch.graph:define(tensor.name, shape, batch_statement(batch, tensor.statement))
      batch.of[tensor].after = tensor.after
    end
  end
  return List.map(results, function(result)
    return get_batched_tensor(batch, result)
  end)
end

---@param graph Graph
---@param output Tensor
---@param wrt Tensor
---@return Tensor jacobian Has the axes of `output`, followed by those of `wrt`.
local function build_jacobian(graph, output, wrt)
  local shape, origin = graph:check_shape("the Jacobian", List.concat(output.shape, wrt.shape)), graph.origin
  local seed, batch = Graph.create_placeholder(output), { graph = graph, count = Size.product(output.shape), of = {} }
  batch.of[seed] = graph:map("unit", List.concat(output.shape, { batch.count }), function(index)
    local diagonal_offset = Size.flatten_index(index, output.shape) - index[#index]
    return Expr.guard({ diagonal_offset, -diagonal_offset }, Expr.const(output.type, 1), 0)
  end)
  local rows = batch_tensors(batch, Gradients.compute(graph, { output }, { seed }, { wrt }), seed)[1]
  graph.origin = origin
  local transposed = graph:map("jacobian", List.concat({ batch.count }, wrt.shape), function(index)
    return Expr.load(rows, List.concat(List.slice(index, 2), { index[1] }))
  end)
  return define_reshape(graph, transposed, shape)
end

return build_jacobian
