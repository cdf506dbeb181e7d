-- Makes the spec's `models` callable from a kernel's body, and turns the initializers that they list into params.
local Diagnostic = require("gen.support.diagnostic")
local Graph = require("gen.ir.graph")
local Identifiers = require("gen.support.identifiers")
local List = require("gen.support.list")
local OnnxTensor = require("gen.frontend.parse.onnx_tensor")
local Size = require("gen.ir.size")
local Value = require("gen.frontend.elaborate.value")
local import_model = require("gen.frontend.onnx.importer")

local function check_input(graph, declaration, tensor)
  local expected_type = graph:resolve(OnnxTensor.get_type_name(declaration.type))
  -- The first axis is checked only by the model's nodes, since many models declare a batch size of 1 but accept any.
  local is_compatible = tensor.type == expected_type
    and (
      not declaration.shape
      or #declaration.shape == #tensor.shape
        and List.all(declaration.shape, function(size, axis)
          return axis == 1 or type(size) == "string" or (Size.to_integer(tensor.shape[axis]) or size) == size
        end)
    )
  if not is_compatible then
    Diagnostic.raise(
      "'%s' should be %s[%s], but is %s",
      declaration.name,
      expected_type,
      table.concat(declaration.shape or { "..." }, ", "),
      Graph.describe(tensor)
    )
  end
  return tensor
end

local function match_inputs(graph, use, positional, keywords)
  local declarations, inputs = use.model.graph.inputs, List.slice(positional, 1)
  local names = List.map(declarations, function(declaration)
    return Identifiers.sanitize(declaration.name)
  end)
  for _, keyword in ipairs(keywords) do
    inputs[List.index_of(names, keyword.name) or #declarations + 1] = keyword.value
  end
  return List.map(#positional + #keywords == #declarations and declarations or { {} }, function(declaration, index)
    if not (declaration.name and inputs[index]) then
      Diagnostic.raise("the model '%s' takes %s", use.model.name, #names > 0 and table.concat(names, ", ") or "nothing")
    end
    return check_input(graph, declaration, Value.expect_tensor(inputs[index]))
  end)
end

-- An input that has a default can only be passed by keyword.
local function split_overrides(graph, use, keywords)
  local overrides = {}
  local remaining_keywords = List.filter(keywords, function(keyword)
    local declaration = List.find(use.model.graph.optional_inputs, function(candidate)
      return Identifiers.sanitize(candidate.name) == keyword.name
    end)
    if declaration then
      overrides[declaration.name] = check_input(graph, declaration, Value.expect_tensor(keyword.value))
    end
    return not declaration
  end)
  return overrides, remaining_keywords
end

-- A param that the kernel declares replaces the initializer, so that a final layer can change its shape.
local function get_or_create_param(graph, declared, name, weight, add_argument)
  local argument = declared[name]
    or add_argument({ name = name, role = "param", type = graph:resolve(weight.type), shape = weight.shape })
  local matches_weight = argument.type == graph:resolve(weight.type) and List.equals(argument.shape, weight.shape)
  argument.start = argument.start or matches_weight and { kind = "weight", weight = weight } or nil
  return argument
end

---@param kernel Kernel
---@param use ModelUse
---@param add_argument fun(argument: table): KernelArgument
---@return KernelArgument[] params
local function register_model_call(kernel, use, add_argument)
  local graph, tensors_by_weight, declared = kernel.graph, {}, {}
  for _, argument in ipairs(kernel.fields) do
    declared[argument.name] = argument.role == "param" and argument or nil
  end
  local params = List.map(use.params, function(param)
    local argument = get_or_create_param(graph, declared, param.name, param.weight, add_argument)
    tensors_by_weight[param.weight] = argument.tensor
    return argument
  end)
  table.insert(kernel.models, use.model)
  graph.model_nodes[use.model.name] = use.model.nodes
  graph.models[use.model.name] = function(positional, keywords)
    local overrides, remaining_keywords = split_overrides(graph, use, keywords)
    return import_model(
      graph,
      use.model,
      match_inputs(graph, use, positional, remaining_keywords),
      use.outputs,
      tensors_by_weight,
      overrides
    )
  end
  return params
end

return register_model_call
