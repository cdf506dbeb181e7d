-- Parses the `models` section of a spec.
local Diagnostic = require("gen.support.diagnostic")
local List = require("gen.support.list")
local OnnxModel = require("gen.frontend.parse.onnx_model")
local Syntax = require("gen.frontend.parse.syntax")
local Yaml = require("gen.frontend.parse.yaml")
local path = require("pl.path")

---@class ModelUse
---@field model OnnxModel
---@field outputs string[]
---@field params {name: string, weight: Weight}[]

local function read_outputs(model, node)
  local names = List.concat(List.pluck(model.graph.inputs, "name"), List.sorted_keys(model.graph.initialisers))
  for _, graph_node in ipairs(model.graph.nodes) do
    List.extend(names, graph_node.outputs)
  end
  local is_defined = List.to_set(names)
  return List.map(Yaml.read_scalars(node, "outputs"), function(item)
    return item.text ~= "" and is_defined[item.text] and item.text
      or Diagnostic.raise_at(
        item.location,
        "%s has no tensor '%s'%s",
        model.file,
        item.text,
        Diagnostic.format_suggestion(item.text, names)
      )
  end)
end

local function read_params(model, node)
  local params, weights_by_name, is_assigned = {}, {}, {}
  for _, weight in ipairs(model.weights) do
    weights_by_name[weight.name] = weights_by_name[weight.name] or weight
  end
  for key, value in Yaml.pairs(node, "params") do
    local name = Yaml.expect(value, "scalar", "the name of an initialiser").text
    local weight = weights_by_name[name]
    if not weight then
      local hint = Diagnostic.format_suggestion(name, List.pluck(model.weights, "name"))
      Diagnostic.raise_at(value.location, "%s has no initialiser '%s'%s", model.file, name, hint)
    elseif is_assigned[name] then
      Diagnostic.raise_at(value.location, "the initialiser '%s' is named twice", name)
    end
    params[#params + 1], is_assigned[name] = { name = Syntax.parse_name(key), weight = weight }, true
  end
  return params
end

---@param node YamlNode
---@param spec_directory string The base directory of relative model paths.
---@return ModelUse[]
local function parse_model_references(node, spec_directory)
  local references = {}
  for key, value in Yaml.pairs(node, "models") do
    local fields = Yaml.read_record(
      value,
      ("the model '%s'"):format(key.text),
      { "file", "outputs", "params" },
      { "file" }
    )
    local file = path.join(spec_directory, Yaml.expect(fields.file, "scalar", "a path").text)
    local model = Diagnostic.call_with_location(fields.file.location, OnnxModel.read, file, Syntax.parse_name(key))
    references[#references + 1] = {
      model = model,
      outputs = fields.outputs and read_outputs(model, fields.outputs) or model.graph.outputs,
      params = read_params(model, Yaml.null_to_nil(fields.params)),
    }
  end
  return references
end

return parse_model_references
