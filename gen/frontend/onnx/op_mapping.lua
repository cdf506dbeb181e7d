-- Maps an ONNX node to an op through the op table's `onnx` keys, and calls it.
local Call = require("gen.frontend.elaborate.call")
local Diagnostic = require("gen.support.diagnostic")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local OnnxTensor = require("gen.frontend.parse.onnx_tensor")
local OpTable = require("gen.frontend.parse.op_table")
local Value = require("gen.frontend.elaborate.value")

local OpMapping = {}

local entries_by_name

local function get_entries_by_name()
  if not entries_by_name then
    entries_by_name = {}
    for _, name in ipairs(OpTable.get_builtin().names) do
      for _, entry in ipairs(OpTable.get_builtin():list_onnx_entries(name)) do
        entries_by_name[entry.onnx] = List.concat(entries_by_name[entry.onnx] or {}, { entry })
      end
    end
  end
  return entries_by_name
end

---Among the entries that match `opset`, prefers one with an explicit opset range, then the first in the table.
---@param node OnnxNode
---@param opset integer
---@return OnnxEntry
function OpMapping.find(node, opset)
  local candidates = node.domain == "" and get_entries_by_name()[node.op] or Diagnostic.raise("the op is not supported")
  if opset == 0 then
    Diagnostic.raise("the model imports no opset for ONNX's own ops")
  end
  local matching_entries = List.filter(candidates, function(entry)
    return (entry.first or opset) <= opset and opset <= (entry.last or opset)
  end)
  return List.min_by(matching_entries, function(entry)
    return entry.last or (entry.first and 1 << 20 or 1 << 21)
  end) or Diagnostic.raise("the op is not supported in opset %d", opset)
end

local function to_snake_case(name)
  return (name:gsub("(%l)(%u)", "%1_%2"):lower())
end

local function build_keyword(op, name, value)
  local attribute = List.find(op.attributes, function(candidate)
    return candidate.name == name
  end)
  if not attribute and not List.index_of(List.pluck(op.inputs, "name"), name) then
    Diagnostic.raise("the attribute '%s' is not supported", name)
  elseif attribute and attribute.type == "string" and math.type(value) == "integer" then
    -- An integer for a string attribute is an ONNX type code, and 0 selects the default.
    value = value ~= 0 and OnnxTensor.get_type_name(value) or nil
  elseif type(value) == "table" and not Graph.is_tensor(value) then
    value = Value.create_list(value)
  end
  return value and { name = name, value = value }
end

---Validates the attributes of a node whose inputs are unavailable.
---@param entry OnnxEntry
---@param attributes {name: string, value: any}[]
function OpMapping.check_attributes(entry, attributes)
  for _, attribute in ipairs(attributes) do
    build_keyword(assert(OpTable.get_builtin():find(entry.op)), to_snake_case(attribute.name), attribute.value)
  end
end

---@param graph Graph
---@param entry OnnxEntry
---@param inputs any[] Tensors, and `Value.NONE` for omitted inputs.
---@param attributes {name: string, value: any}[]
---@return any[] results
function OpMapping.call(graph, entry, inputs, attributes)
  local op = assert(OpTable.get_builtin():find(entry.op))
  local is_variadic = op.variadic or (op.inputs[1] and op.inputs[1].rest)
  local names = entry.inputs or List.pluck(List.concat(op.inputs, op.attributes), "name")
  local keywords = List.filter_map(is_variadic and {} or inputs, function(input, index)
    return input ~= Value.NONE and { name = names[index] or Diagnostic.raise("it has too many inputs"), value = input }
      or nil
  end)
  for _, attribute in ipairs(attributes) do
    keywords[#keywords + 1] = build_keyword(op, to_snake_case(attribute.name), attribute.value)
  end
  return Call.call_op(graph, op, is_variadic and inputs or {}, keywords)
end

return OpMapping
