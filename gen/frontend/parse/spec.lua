-- Parses a spec file and validates it against the schema. Evaluates nothing.
local DType = require("gen.ir.dtype")
local Diagnostic = require("gen.support.diagnostic")
local Files = require("gen.support.files")
local Limits = require("gen.support.limits")
local List = require("gen.support.list")
local OpTable = require("gen.frontend.parse.op_table")
local Syntax = require("gen.frontend.parse.syntax")
local Yaml = require("gen.frontend.parse.yaml")
local path = require("pl.path")

local Spec = {}

---@class Declaration
---@field name string
---@field role "input"|"param"|"const"|"state"
---@field type TypeName
---@field shape Syntax[]
---@field start Syntax?
---@field location SourceLocation

---@class TrainSpec
---@field loss YamlNode
---@field optimizer Syntax
---@field clip_norm Syntax?
---@field no_decay YamlNode[]
---@field location SourceLocation

---@class KernelSpec
---@field name string
---@field location SourceLocation
---@field sizes YamlNode[]
---@field declarations Declaration[]
---@field body Syntax[]
---@field outputs YamlNode[]
---@field grad {of: YamlNode[]?, wrt: YamlNode[], location: SourceLocation}?
---@field train TrainSpec?
---@field uses ModelUse[] The models that its body calls.
---@field model OnnxModel? Set for an ONNX file, in which case the only other fields are `name` and `location`.

---@class Spec
---@field ops OpTable
---@field kernels KernelSpec[]

local SECTIONS = { { "inputs", "input" }, { "params", "param" }, { "consts", "const" }, { "state", "state" } }
local KERNEL_KEYS = { "inputs", "params", "consts", "state", "sizes", "body", "outputs", "grad", "train" }

local function read_declaration(key, node, role)
  local tree = Syntax.parse(node, "declaration", "the type of " .. key.text)
  if not DType.info[tree.name] then
    Diagnostic.raise_at(
      tree.location,
      "unknown type '%s'; expected one of %s",
      tree.name,
      table.concat(DType.names, ", ")
    )
  elseif not tree.items or tree.optional then
    Diagnostic.raise_at(tree.location, "expected a type and a shape such as 'f32[batch, 10]'; a scalar is 'f32[]'")
  elseif tree.value and role ~= "param" and role ~= "state" then
    Diagnostic.raise_at(tree.value.location, "only params and state can have a starting value")
  end
  return {
    name = Syntax.parse_name(key),
    role = role,
    type = tree.name,
    shape = tree.items,
    start = tree.value,
    location = key.location,
  }
end

local function read_unique_names(node, description)
  local seen = {}
  return List.map(Yaml.read_scalars(node, description), function(item)
    if seen[Syntax.parse_name(item)] then
      Diagnostic.raise_at(item.location, "'%s' is listed twice in %s", item.text, description)
    end
    seen[item.text] = true
    return item
  end)
end

local function read_grad(node)
  local fields = node.kind == "map" and Yaml.read_record(node, "grad", { "of", "wrt" }, { "wrt" }) or { wrt = node }
  return {
    of = fields.of and read_unique_names(fields.of, "of"),
    wrt = read_unique_names(fields.wrt, "grad"),
    location = node.location,
  }
end

local function read_train(node)
  local fields = Yaml.read_record(
    node,
    "train",
    { "loss", "optimizer", "clip_norm", "no_decay" },
    { "loss", "optimizer" }
  )
  return {
    location = node.location,
    loss = Yaml.expect(fields.loss, "scalar", "loss"),
    optimizer = Syntax.parse(fields.optimizer, "expression", "optimizer"),
    clip_norm = fields.clip_norm and Syntax.parse(fields.clip_norm, "expression", "clip_norm"),
    no_decay = read_unique_names(Yaml.null_to_nil(fields.no_decay), "no_decay"),
  }
end

local function read_kernel(key, node)
  local fields = Yaml.read_record(node, ("the kernel '%s'"):format(key.text), KERNEL_KEYS, { "body", "outputs" })
  local declarations = {}
  for _, section in ipairs(SECTIONS) do
    for name, declaration_node in Yaml.pairs(Yaml.null_to_nil(fields[section[1]]), section[1]) do
      declarations[#declarations + 1] = read_declaration(name, declaration_node, section[2])
    end
  end
  return {
    name = key.text,
    location = key.location,
    sizes = read_unique_names(Yaml.null_to_nil(fields.sizes), "sizes"),
    declarations = declarations,
    body = Syntax.parse_block(fields.body, "the body"),
    outputs = read_unique_names(fields.outputs, "outputs"),
    grad = fields.grad and read_grad(fields.grad),
    train = fields.train and read_train(fields.train),
  }
end

---@param text string
---@param file string The path to show in error messages.
---@return Spec
function Spec.parse(text, file)
  local root = Yaml.parse(text, file)
  local fields = Yaml.read_record(root, "a spec", { "kernels", "ops", "models" }, { "kernels" })
  local spec = { ops = OpTable.create(Yaml.null_to_nil(fields.ops)), kernels = {} }
  local model_references = Yaml.null_to_nil(fields.models)
      and require("gen.frontend.parse.model_references")(fields.models, path.dirname(file))
    or {}
  for key, node in Yaml.pairs(fields.kernels, "kernels") do
    local kernel = read_kernel(key, node)
    local is_called =
      List.to_set(List.filter_map(#model_references > 0 and Syntax.list_block_nodes(kernel.body) or {}, function(tree)
        return tree.kind == "call" and tree.name or nil
      end))
    kernel.uses = List.filter(model_references, function(reference)
      return is_called[reference.model.name]
    end)
    spec.kernels[#spec.kernels + 1] = kernel
  end
  if #spec.kernels == 0 then
    Diagnostic.raise_at(fields.kernels.location, "the spec has no kernels")
  end
  return spec
end

---@param file string
---@param name string? The kernel name, for an ONNX file.
---@return Spec
function Spec.read(file, name)
  if file:lower():find("%.onnx$") then
    name = name or path.splitext(path.basename(file))
    local kernel = { name = name }
    function kernel.location()
      return file
    end
    kernel.model = Diagnostic.call_with_memory_guard(require("gen.frontend.parse.onnx_model").read, file, name)
    return { ops = OpTable.create(nil), kernels = { kernel } }
  elseif name then
    Diagnostic.raise("--name is for an ONNX file; %s names its own kernels", file)
  end
  local text = Files.read(file, Limits.SPEC_BYTES + 1)
  if #text > Limits.SPEC_BYTES then
    Diagnostic.raise("%s is larger than %d MiB, the limit for a spec", file, Limits.SPEC_BYTES >> 20)
  end
  return Diagnostic.call_with_memory_guard(Spec.parse, text, file)
end

return Spec
