-- Adds a model's nodes to a graph. Constant, If and functions are handled here; other nodes map to the op table.
local ConstantFolding = require("gen.ir.constant_folding")
local Diagnostic = require("gen.support.diagnostic")
local Executor = require("gen.frontend.elaborate.executor")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local Limits = require("gen.support.limits")
local List = require("gen.support.list")
local OnnxModel = require("gen.frontend.parse.onnx_model")
local OnnxTensor = require("gen.frontend.parse.onnx_tensor")
local OpMapping = require("gen.frontend.onnx.op_mapping")
local Rejections = require("gen.frontend.onnx.rejections")
local Size = require("gen.ir.size")
local Value = require("gen.frontend.elaborate.value")
local sort_nodes = require("gen.frontend.onnx.node_order")

-- Placeholder for the results of a rejected node, so that later nodes are still checked.
local REJECTED = {}

---@class Import
---@field graph Graph
---@field model OnnxModel
---@field tensors_by_weight table<Weight, Tensor>
---@field overrides table<string, Tensor>
---@field rejections Rejections

---@class Frame
---@field values table<string, any>
---@field opset integer
---@field attributes table<string, any> The attributes of the enclosing function call.
---@field depth integer

local function get_weight_tensor(import, weight)
  if Diagnostic.is_diagnostic(weight) then
    Diagnostic.raise("a tensor cannot be read: %s", weight.message)
  elseif not import.tensors_by_weight[weight] then
    local graph = import.graph
    local argument = { name = weight.name, role = "const", type = weight.type, shape = weight.shape, weight = weight }
    local stored = Graph.create_tensor({
      name = weight.name,
      type = weight.type,
      shape = graph:check_shape(weight.name, weight.shape),
      argument = argument,
    })
    function stored.read()
      table.insert(graph.folded_weights, weight)
      return OnnxTensor.unpack_numbers(weight.bytes, weight.type)
    end
    import.tensors_by_weight[weight] = graph:resolve(weight.type) == weight.type and stored
      or graph:map(weight.name, weight.shape, function(index)
        return Expr.cast(Expr.load(stored, index), graph:resolve(weight.type))
      end)
  end
  return import.tensors_by_weight[weight]
end

local function is_weight(value)
  return type(value) == "table" and (value.key or Diagnostic.is_diagnostic(value))
end

local function lookup_value(import, frame, name)
  local value = name == "" and Value.NONE
    or frame.values[name]
    or Diagnostic.raise("no node gives '%s', or the nodes form a cycle", name)
  return is_weight(value) and get_weight_tensor(import, value) or value
end

local function resolve_attributes(frame, node)
  return List.filter_map(node.attributes, function(attribute)
    local value = attribute.value
    if attribute.reference then
      value = frame.attributes[attribute.reference]
    elseif value == nil then
      Diagnostic.raise("the attribute '%s' is of a kind that is not supported", attribute.name)
    end
    return value and { name = attribute.name, value = value }
  end)
end

local function index_by_name(attributes)
  local values = {}
  for _, attribute in ipairs(attributes) do
    values[attribute.name] = attribute.value
  end
  return values
end

local import_graph

local function create_child_frame(frame, body, fields)
  if frame.depth >= Limits.MODEL_DEPTH then
    Diagnostic.raise("graphs and functions are nested more than %d deep", Limits.MODEL_DEPTH)
  end
  fields.depth, fields.opset = frame.depth + 1, body.opset or frame.opset
  return fields
end

local function import_constant(import, attributes)
  local name, value = attributes[1] and attributes[1].name or "", attributes[1] and attributes[1].value
  local type_name = name:find("^value_float") and import.graph.float or name:find("^value_int") and "i64"
  if not type_name then
    return is_weight(value) and value or Diagnostic.raise("the attribute '%s' is not supported", name)
  end
  return import.graph:define_from_list(type_name, type(value) == "table" and value or { value }, type(value) ~= "table")
end

-- With all their inputs rejected, the nodes of a node's subgraphs are checked only by their names and attributes.
local function check_subgraphs(import, frame, node)
  for _, attribute in ipairs(node.attributes) do
    local body = attribute.value
    if type(body) == "table" and body.nodes then
      local values = setmetatable({}, {
        __index = function()
          return REJECTED
        end,
      })
      import_graph(
        import,
        body,
        create_child_frame(frame, body, { values = values, attributes = frame.attributes }),
        body.outputs
      )
    end
  end
end

local function import_if(import, frame, condition, branches)
  local function import_branch(body)
    local values = setmetatable({}, { __index = frame.values })
    return import_graph(
      import,
      body,
      create_child_frame(frame, body, { values = values, attributes = frame.attributes }),
      body.outputs
    )
  end
  if
    not (
      type(branches.then_branch) == "table"
      and branches.then_branch.nodes
      and type(branches.else_branch) == "table"
      and branches.else_branch.nodes
    )
  then
    Diagnostic.raise("it needs a then_branch and an else_branch")
  elseif condition == REJECTED then
    return {}
  end
  local elements, dependency = ConstantFolding.evaluate(Value.expect_tensor(condition))
  if not elements or not Size.to_integer(elements[1]) then
    local reason = ConstantFolding.describe_dependency(condition, dependency or { size = elements and elements[1] })
    Diagnostic.raise("its condition must be known when code is generated, but %s", reason)
  end
  return import_branch(assert(elements)[1] ~= 0 and branches.then_branch or branches.else_branch)
end

local function call_function(import, frame, body, inputs, attributes)
  local values = {}
  for index, declaration in ipairs(body.inputs) do
    values[declaration.name] = inputs[index] or Value.NONE
  end
  local function_attributes = index_by_name(List.concat(body.defaults, attributes))
  return import_graph(
    import,
    body,
    create_child_frame(frame, body, { values = values, attributes = function_attributes }),
    body.outputs
  )
end

local function reject_output(index)
  Diagnostic.raise("its output number %d is not supported", index)
end

local function import_node(import, frame, node)
  local body = import.model.functions[OnnxModel.make_function_key(node.domain, node.op, node.overload)]
  local is_intrinsic = node.domain == "" and (node.op == "Constant" or node.op == "If")
  local entry = not body and not is_intrinsic and OpMapping.find(node, frame.opset)
  local attributes, inputs =
    resolve_attributes(frame, node), List.map(node.inputs, function(name)
      return lookup_value(import, frame, name)
    end)
  if body then
    return call_function(import, frame, body, inputs, attributes)
  elseif not entry then
    if inputs[1] == REJECTED then
      check_subgraphs(import, frame, node)
    end
    return node.op == "If" and import_if(import, frame, inputs[1], index_by_name(attributes))
      or { import_constant(import, attributes) }
  elseif List.index_of(inputs, REJECTED) then
    OpMapping.check_attributes(entry, attributes)
    return {}
  end
  for _, attribute in ipairs(attributes) do
    attribute.value = is_weight(attribute.value) and get_weight_tensor(import, attribute.value) or attribute.value
  end
  local graph = import.graph
  graph.origin, graph.results_wanted = node.label, #node.outputs
  local results = OpMapping.call(graph, entry, inputs, attributes)
  return List.map(node.outputs, function(name, index)
    if name ~= "" and results[index] == nil then
      reject_output(index)
    end
    local result = results[index] and Executor.to_tensor(graph, results[index])
    if result and result.statement and not result.named and name ~= "" then
      result.name, result.named = name, true
    end
    return result or REJECTED
  end)
end

-- After a rejection, missing results are not an error: nodes that depend on a rejected node have none.
local function import_and_check_node(import, frame, node)
  local results = import_node(import, frame, node)
  for index, name in ipairs(node.outputs) do
    if name ~= "" and rawget(frame.values, name) then
      Diagnostic.raise("its output '%s' is the name of an earlier tensor", name)
    elseif name ~= "" and not results[index] and #import.rejections.causes == 0 then
      reject_output(index)
    end
  end
  return results
end

function import_graph(import, body, frame, output_names)
  local graph = import.graph
  graph:add_nodes(#body.nodes)
  for name, weight in pairs(body.initialisers) do
    frame.values[name] = frame.depth == 0 and import.overrides[name] or weight
  end
  for _, node in ipairs(sort_nodes(body, output_names)) do
    local depth, scanning = graph.depth, graph.scan_step_index
    local ok, results = xpcall(import_and_check_node, Diagnostic.add_traceback, import, frame, node)
    if not ok and (not Diagnostic.is_diagnostic(results) or graph.nodes > Limits.NODES) then
      error(results, 0)
    elseif not ok then
      graph.depth, graph.scan_step_index = depth, scanning
      import.rejections:add(node.label, results --[[@as Diagnostic]])
      check_subgraphs(import, frame, node)
    end
    for index, name in ipairs(node.outputs) do
      frame.values[name] = ok and results[index] or REJECTED
    end
  end
  return List.map(output_names, function(name)
    return lookup_value(import, frame, name)
  end)
end

---Raises a single diagnostic that lists every cause for which nodes cannot be imported.
---@param graph Graph
---@param model OnnxModel
---@param inputs table[] A tensor or a Diagnostic for each of the model's inputs.
---@param output_names string[] Names of the model's tensors to return.
---@param tensors_by_weight table<Weight, Tensor> The tensor of each weight; missing entries are added.
---@param overrides table<string, Tensor> Values for inputs that have an initializer as their default.
---@return Tensor[]
local function import_model(graph, model, inputs, output_names, tensors_by_weight, overrides)
  local rejections = Rejections.new()
  local import = {
    graph = graph,
    model = model,
    tensors_by_weight = tensors_by_weight,
    overrides = overrides,
    rejections = rejections,
  }
  local frame = { values = {}, opset = model.graph.opset or 0, attributes = {}, depth = 0 }
  for index, declaration in ipairs(model.graph.inputs) do
    local diagnostic = frame.values[declaration.name] and { message = "it is declared twice" }
      or Diagnostic.is_diagnostic(inputs[index]) and inputs[index]
    frame.values[declaration.name] = diagnostic and REJECTED or inputs[index]
    if diagnostic then
      rejections:add(("input '%s'"):format(declaration.name), diagnostic)
    end
  end
  -- A model specifies its own training mode, and may use several symbols for the same size.
  local training, origin = graph.training, graph.origin
  graph.training, graph.checks_sizes_at_run_time = false, true
  local results = import_graph(import, model.graph, frame, output_names)
  graph.training, graph.checks_sizes_at_run_time, graph.origin = training, nil, origin
  for index, name in ipairs(output_names) do
    if results[index] == Value.NONE then
      rejections:add(("output '%s'"):format(name), { message = "nothing gives it" })
    end
  end
  if #output_names == 0 then
    Diagnostic.raise("the model has no outputs")
  elseif #rejections.causes > 0 then
    rejections:raise(model.file, inputs)
  end
  return results
end

return import_model
