-- Reverse-mode differentiation of a graph. Gradients are tensors of the same graph, so they can be differentiated too.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local differentiate_scan = require("gen.autodiff.scan")
local differentiate_statement = require("gen.autodiff.statement")

local Gradients = {}

-- Inlining and fusion traverse a sum once per term, so longer sums are split.
local MAX_SUM_TERMS = 32

local function is_scan_result(tensor)
  return tensor.role == "stack" or tensor.role == "final"
end

---Differentiation treats a scan as one node: its results depend on its end marker, which depends on its inputs.
---@param tensor Tensor
---@return Tensor[]
function Gradients.list_parents(tensor)
  local loop = tensor.loop --[[@as Scan]]
  if is_scan_result(tensor) then
    return { loop.finish }
  elseif tensor.role == "end" then
    return List.concat(loop.starts, loop.sources, loop.captured)
  elseif tensor.custom then
    return tensor.custom.inputs
  end
  return Graph.list_operands(tensor)
end

local function define_sum(graph, tensor, terms)
  if #terms <= 1 then
    return terms[1] or graph:define_filled("grad_" .. tensor.name, tensor, 0)
  elseif #terms > MAX_SUM_TERMS then
    return define_sum(
      graph,
      tensor,
      List.build((#terms + MAX_SUM_TERMS - 1) // MAX_SUM_TERMS, function(group)
        return define_sum(
          graph,
          tensor,
          List.slice(terms, MAX_SUM_TERMS * (group - 1) + 1, math.min(MAX_SUM_TERMS * group, #terms))
        )
      end)
    )
  end
  return graph:map("grad_" .. tensor.name, tensor.shape, function(index)
    local total = Expr.load(terms[1], index)
    for term_index = 2, #terms do
      total = total + Expr.load(terms[term_index], index)
    end
    return total
  end)
end

---@param results Tensor[]
---@param get_parents fun(tensor: Tensor): Tensor[]
---@return Tensor[] ancestors In topological order.
function Gradients.sort_topologically(results, get_parents)
  return List.sort_by(Graph.collect_ancestors(results, get_parents), function(tensor)
    return is_scan_result(tensor) and tensor.loop.finish.id + 0.5 or tensor.id
  end)
end

local function differentiate_tensor(graph, tensor, pass)
  local rule = tensor.custom and tensor.custom.rule or differentiate_statement
  for _, contribution in ipairs(rule(graph, tensor, pass.gradient(tensor), pass.requires_gradient)) do
    pass.add(contribution.source, contribution.gradient)
  end
end

---The per-tensor state of one reverse pass.
---@class Pass
---@field requires_gradient fun(tensor: Tensor): boolean
---@field has_gradient fun(tensor: Tensor): boolean
---@field add fun(tensor: Tensor, term: Tensor)
---@field sum fun(tensor: Tensor, terms: Tensor[]): Tensor
---@field gradient fun(tensor: Tensor): Tensor

---@return Pass
local function create_pass(graph, tensors, wrt, get_parents)
  local pass, terms, requires_gradient = {}, {}, List.to_set(wrt)
  function pass.requires_gradient(tensor)
    return requires_gradient[tensor] == true
  end
  function pass.has_gradient(tensor)
    return terms[tensor] ~= nil
  end
  function pass.add(tensor, term)
    terms[tensor] = List.extend(terms[tensor] or {}, { term })
  end
  function pass.sum(tensor, addends)
    return define_sum(graph, tensor, addends)
  end
  function pass.gradient(tensor)
    terms[tensor] = { define_sum(graph, tensor, terms[tensor] or {}) }
    return terms[tensor][1]
  end
  for _, tensor in ipairs(tensors) do
    local is_differentiable = DType.is_float(tensor.type) or tensor.role == "end"
    requires_gradient[tensor] = requires_gradient[tensor]
      or (is_differentiable and List.find(get_parents(tensor), pass.requires_gradient) ~= nil)
  end
  return pass
end

---Builds the gradients of `wrt`, and only the tensors that they depend on.
---@param graph Graph
---@param results Tensor[]
---@param seeds Tensor[] The gradient of each result.
---@param wrt Tensor[]
---@param independent Tensor[]? Treated as leaves, even if one is computed from another.
---@return Tensor[]
function Gradients.compute(graph, results, seeds, wrt, independent)
  local leaves, origin = List.to_set(independent or {}), graph.origin
  local function get_parents(tensor)
    return leaves[tensor] and {} or Gradients.list_parents(tensor)
  end
  local tensors = Gradients.sort_topologically(results, get_parents)
  local pass = create_pass(graph, tensors, wrt, get_parents)
  for index, result in ipairs(results) do
    pass.add(result, seeds[index])
  end
  for index = #tensors, 1, -1 do
    local tensor = tensors[index]
    if List.find(get_parents(tensor), pass.requires_gradient) and pass.requires_gradient(tensor) then
      graph.origin = tensor.origin and "gradient of " .. tensor.origin:gsub("^gradient of ", "") or origin
      if tensor.role == "end" then
        differentiate_scan(graph, tensor.loop, pass, Gradients.compute)
      elseif pass.has_gradient(tensor) and not is_scan_result(tensor) then
        differentiate_tensor(graph, tensor, pass)
      end
    end
  end
  local gradients = List.map(wrt, pass.gradient)
  graph.origin = origin
  return gradients
end

return Gradients
