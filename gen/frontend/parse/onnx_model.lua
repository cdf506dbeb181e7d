-- Parses an ONNX file into Lua tables: its graph, functions and weights. Evaluates nothing.
local Diagnostic = require("gen.support.diagnostic")
local Files = require("gen.support.files")
local Limits = require("gen.support.limits")
local List = require("gen.support.list")
local OnnxModule = require("gen.support.onnx_module")
local OnnxTensor = require("gen.frontend.parse.onnx_tensor")
local path = require("pl.path")

local OnnxModel = {}

---@class OnnxNode
---@field op string
---@field domain string Empty for the default domain, `ai.onnx`.
---@field label string Identifies the node in error messages and generated comments.
---@field inputs string[] An empty name marks an omitted input.
---@field outputs string[]
---@field attributes {name: string, value: any, reference: string?}[]
---@field overload string

---@class OnnxPort
---@field name string
---@field type integer? ONNX's element type code; nil if the value is not a tensor.
---@field shape (integer|string)[]?

---@class OnnxGraph
---@field nodes OnnxNode[]
---@field inputs OnnxPort[]
---@field optional_inputs OnnxPort[] The inputs that have an initialiser as their default value.
---@field outputs string[]
---@field initialisers table<string, Weight|Diagnostic>
---@field opset integer?
---@field defaults table[]? The default attribute values of a function.

---@class OnnxModel
---@field name string
---@field file string
---@field graph OnnxGraph
---@field functions table<string, OnnxGraph>
---@field weights Weight[]
---@field nodes integer The node count with all functions inlined, including both branches of each If.

-- Protobuf field numbers that the compiled schema predates.
local NODE_OVERLOAD, FUNCTION_DEFAULTS, FUNCTION_OVERLOAD = 8, 11, 13
-- A later opset may change the semantics of any op.
local LATEST_OPSET = 29
-- Lowercase forms of the placeholders that exporters write for an unnamed dimension.
local PLACEHOLDER_NAMES = List.to_set({ "none", "null", "nan", "unk", "unknown" })

local function get_unknown_fields(proto, field_number)
  return List.filter_map(proto.newer, function(field)
    return field.number == field_number and field.bytes or nil
  end)
end

local function normalize_domain(domain)
  return domain ~= "ai.onnx" and domain or ""
end

local function get_opset_version(model, proto)
  local default_import = List.find(proto.opset_import, function(import)
    return normalize_domain(import.domain) == ""
  end)
  local version = default_import and (default_import.version or 0)
  if version and (version < 1 or version > LATEST_OPSET) then
    local message = "%s has opset %d, but opforge knows opsets 1 to %d; convert the model to one of them"
    Diagnostic.raise(message, model.file, version, LATEST_OPSET)
  end
  return version
end

---@param domain string
---@param name string
---@param overload string
---@return string
function OnnxModel.make_function_key(domain, name, overload)
  return table.concat({ domain, name, overload }, "\0")
end

-- Returns a Diagnostic for an unreadable tensor, which is raised only if a node uses that tensor.
local function add_weight(model, name, read_tensor, proto)
  local ok, weight = xpcall(read_tensor, Diagnostic.add_traceback, proto, path.abspath(model.file))
  if not ok and not Diagnostic.is_diagnostic(weight) then
    error(weight, 0)
  elseif ok then
    local label = ("%s %s[%s]"):format(name, weight.type, table.concat(weight.shape, ","))
    model.seen[label] = (model.seen[label] or 0) + 1
    weight.name, weight.key, weight.model = name, OnnxModule.hash(label .. " " .. model.seen[label]), model
    table.insert(model.weights, weight)
    model.bytes = model.bytes + weight.size
    if model.bytes > Limits.ALL_WEIGHTS_BYTES then
      Diagnostic.raise("%s has more than %d GiB of weights, the limit", model.file, Limits.ALL_WEIGHTS_BYTES >> 30)
    end
  end
  return weight
end

local read_graph

local function read_attribute(model, proto, owner_name)
  local lists_by_type = {
    [6] = OnnxTensor.unpack_numbers(proto.floats, "f32"),
    [7] = OnnxTensor.unpack_numbers(proto.ints, "i64"),
    [8] = proto.strings,
  }
  local value = proto.t and add_weight(model, owner_name, OnnxTensor.read, proto.t)
    or proto.sparse_tensor and add_weight(model, owner_name, OnnxTensor.read_sparse, proto.sparse_tensor)
    or proto.g and read_graph(model, proto.g)
    or lists_by_type[proto.type]
    -- Some exporters omit a value that is zero or empty.
    or ({ proto.f or 0.0, proto.i or 0, proto.s or "" })[proto.type]
  local reference = proto.ref_attr_name ~= "" and proto.ref_attr_name or nil
  return { name = proto.name or "", value = value, reference = reference }
end

local function read_node(model, proto)
  local op, domain, name =
    proto.op_type or "", normalize_domain(proto.domain), proto.name ~= "" and proto.name or proto.output[1]
  return {
    op = op,
    domain = domain,
    overload = get_unknown_fields(proto, NODE_OVERLOAD)[1] or "",
    label = ("%s%s '%s'"):format(domain ~= "" and domain .. "." or "", op, name or ""),
    inputs = proto.input,
    outputs = proto.output,
    attributes = List.map(proto.attribute, function(attribute)
      return read_attribute(model, attribute, proto.output[1] or "")
    end),
  }
end

local function check_node_count(model, node_count)
  return node_count <= Limits.NODES and node_count
    or Diagnostic.raise(
      "%s has more than %d nodes, the limit, once its functions are written out",
      model.file,
      Limits.NODES
    )
end

local function read_nodes(model, proto)
  check_node_count(model, #proto.node)
  return List.map(proto.node, function(node)
    return read_node(model, node)
  end)
end

local function read_value_info(proto)
  local tensor = proto.type and proto.type.tensor_type or {}
  local shape = tensor.shape
    and List.map(tensor.shape.dim, function(dim)
      return (dim.dim_value or -1) >= 0 and dim.dim_value or dim.dim_param or ""
    end)
  return { name = proto.name or "", type = tensor.elem_type, shape = shape }
end

-- Gives a unique name to each dimension that is unnamed, or whose placeholder name occurs more than once.
local function rename_placeholders(value_infos)
  local counts = {}
  for _, value_info in ipairs(value_infos) do
    for _, size in ipairs(value_info.shape or {}) do
      counts[size] = (counts[size] or 0) + 1
    end
  end
  for _, value_info in ipairs(value_infos) do
    for axis, size in ipairs(value_info.shape or {}) do
      local is_placeholder = type(size) == "string" and (PLACEHOLDER_NAMES[size:lower()] or (tonumber(size) or 1) <= 0)
      if type(size) == "string" and not size:find("[%w_\128-\255]") or is_placeholder and counts[size] > 1 then
        local name = ("%s_%d"):format(value_info.name, axis - 1)
        while counts[name] do
          name = name .. "_"
        end
        value_info.shape[axis], counts[name] = name, 1
      end
    end
  end
end

function read_graph(model, proto)
  local initialisers = {}
  for _, tensor in ipairs(proto.initializer) do
    initialisers[tensor.name or ""] = add_weight(model, tensor.name or "", OnnxTensor.read, tensor)
  end
  for _, tensor in ipairs(proto.sparse_initializer) do
    local name = tensor.values and tensor.values.name or ""
    initialisers[name] = add_weight(model, name, OnnxTensor.read_sparse, tensor)
  end
  return {
    nodes = read_nodes(model, proto),
    initialisers = initialisers,
    inputs = List.filter(List.map(proto.input, read_value_info), function(value_info)
      return not initialisers[value_info.name]
    end),
    optional_inputs = List.filter(List.map(proto.input, read_value_info), function(value_info)
      return initialisers[value_info.name]
    end),
    outputs = List.pluck(List.map(proto.output, read_value_info), "name"),
  }
end

local function read_function(model, proto)
  return {
    nodes = read_nodes(model, proto),
    initialisers = {},
    inputs = List.map(proto.input, function(name)
      return { name = name }
    end),
    outputs = proto.output,
    opset = get_opset_version(model, proto),
    defaults = List.filter_map(get_unknown_fields(proto, FUNCTION_DEFAULTS), function(bytes)
      local attribute = OnnxModule.decode("attribute", bytes)
      return attribute and read_attribute(model, attribute, proto.name or "")
    end),
  }
end

local function get_nested_graphs(model, node)
  local graphs = { model.functions[OnnxModel.make_function_key(node.domain, node.op, node.overload)] }
  for _, attribute in ipairs(node.attributes) do
    graphs[#graphs + 1] = type(attribute.value) == "table" and attribute.value.nodes and attribute.value or nil
  end
  return graphs
end

-- Counts the nodes after inlining, which nested function calls can make exponential in the file size.
local function count_nodes(model, graph, counts, depth)
  if depth > Limits.MODEL_DEPTH then
    Diagnostic.raise("%s has graphs and functions that are nested more than %d deep", model.file, Limits.MODEL_DEPTH)
  elseif not counts[graph] then
    local node_count = #graph.nodes
    for _, node in ipairs(graph.nodes) do
      for _, nested_graph in ipairs(get_nested_graphs(model, node)) do
        node_count = check_node_count(model, node_count + count_nodes(model, nested_graph, counts, depth + 1))
      end
    end
    counts[graph] = node_count
  end
  return counts[graph]
end

---@param file string
---@param name string
---@return OnnxModel
function OnnxModel.read(file, name)
  if (path.getsize(file) or 0) > Limits.MODEL_FILE_BYTES then
    Diagnostic.raise("%s is larger than 2 GiB, the limit of the format; its weights can be external data", file)
  end
  local bytes = Files.read(file)
  local proto, is_too_large = OnnxModule.decode("model", bytes)
  if is_too_large then
    Diagnostic.raise("%s has more names, nodes and lists than the limit of 4 million", file)
  elseif not (proto and proto.graph and #proto.opset_import > 0) then
    local is_lfs_pointer = bytes:find("^version https://git%-lfs")
    Diagnostic.raise(
      "%s %s",
      file,
      is_lfs_pointer and "is a Git LFS pointer, not the model" or "is not an ONNX model, or is cut short"
    )
  end
  ---@cast proto -nil
  local model = { name = name, file = file, weights = {}, functions = {}, seen = {}, bytes = 0 }
  model.graph = read_graph(model, proto.graph)
  model.graph.opset = get_opset_version(model, proto)
  rename_placeholders(List.concat(model.graph.inputs, model.graph.optional_inputs))
  -- Before IR version 4, every initialiser had to be listed as an input, so being listed does not make it overridable.
  for _, value_info in ipairs((proto.ir_version or 0) >= 4 and model.graph.optional_inputs or {}) do
    model.graph.initialisers[value_info.name].is_overridable = true
  end
  for _, function_proto in ipairs(proto.functions) do
    local key = OnnxModel.make_function_key(
      normalize_domain(function_proto.domain),
      function_proto.name or "",
      get_unknown_fields(function_proto, FUNCTION_OVERLOAD)[1] or ""
    )
    model.functions[key] = read_function(model, function_proto)
  end
  model.nodes = count_nodes(model, model.graph, {}, 0)
  return model
end

return OnnxModel
