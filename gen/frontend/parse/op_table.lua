-- The ops that a spec can call. Lookup tries the spec's `ops` first, then the built-in `ops.yaml`.
local Files = require("gen.support.files")
local List = require("gen.support.list")
local Syntax = require("gen.frontend.parse.syntax")
local Yaml = require("gen.frontend.parse.yaml")
local parse_op = require("gen.frontend.parse.op")
local stringx = require("pl.stringx")

---@class OpTable
---@field names string[] In declaration order.
---@field recorder Recorder? Observes each op call while a kernel is elaborated.
---@field package nodes table<string, YamlNode>
---@field package aliases table<string, string>
---@field private parsed table<string, Op>
---@field private parent OpTable?
local OpTable = {}
OpTable.__index = OpTable

local function create_op_table(node, parent)
  local ops = setmetatable({ names = {}, nodes = {}, aliases = {}, parsed = {}, parent = parent }, OpTable)
  for key, value in Yaml.pairs(node, "ops") do
    -- A key that starts with a dot is not an op: it only defines YAML anchors.
    if key.text:sub(1, 1) ~= "." then
      ops.names[#ops.names + 1], ops.nodes[key.text] = Syntax.parse_name(key), value
      for _, alias in ipairs(Yaml.read_scalars(value.values and value.values.called, "called")) do
        ops.aliases[alias.text] = key.text
      end
    end
  end
  return ops
end

local builtin_table

---@return OpTable
function OpTable.get_builtin()
  builtin_table = builtin_table or create_op_table(Yaml.parse(Files.read_installed("ops.yaml"), "ops.yaml"))
  return builtin_table
end

---@param node YamlNode? A spec's `ops`.
---@return OpTable
function OpTable.create(node)
  local ops = create_op_table(node, OpTable.get_builtin())
  for _, name in ipairs(ops.names) do
    ops:find(name)
  end
  return ops
end

---A spec's ops never shadow the ops that built-in ops call. Inside an op's formula, its own name resolves to the
---next outer scope: the built-in op for a spec's op, and the primitive for a built-in op.
---@param name string A name, or an operator.
---@param caller Op?
---@return Op?
function OpTable:find(name, caller)
  local is_self_call = caller ~= nil and caller.name == name
  local canonical_name = self.nodes[name] and name or self.aliases[name]
  if self.parent and (not canonical_name or is_self_call or (caller and caller.builtin)) then
    return self.parent:find(name, caller and caller.builtin and caller or nil)
  elseif not canonical_name or is_self_call then
    return nil
  end
  self.parsed[canonical_name] = self.parsed[canonical_name]
    or parse_op(canonical_name, self.nodes[canonical_name], not self.parent)
  return self.parsed[canonical_name]
end

---@param name string
---@return boolean is_defined_by_the_spec
function OpTable:is_own(name)
  return self.parent ~= nil and (self.nodes[name] or self.aliases[name]) ~= nil
end

---A parsed `onnx` entry, such as `Resize(x, roi, scales, sizes) from 11` or `Softmax until 12`.
---@class OnnxEntry
---@field op string
---@field onnx string
---@field inputs string[]? The parameter name for each node input; nil means the op's declaration order.
---@field first integer?
---@field last integer?

---@param name string
---@return OnnxEntry[]
function OpTable:list_onnx_entries(name)
  return List.map(Yaml.read_scalars(self.nodes[name].values.onnx, "onnx"), function(item)
    local inputs = item.text:match("%((.*)%)")
    return {
      op = name,
      onnx = item.text:match("^%w+"),
      inputs = inputs and stringx.split(inputs, ", "),
      first = math.tointeger(item.text:match(" from (%d+)")),
      last = math.tointeger(item.text:match(" until (%d+)")),
    }
  end)
end

---@return string[] names Excludes private helper ops, whose names start with `_`.
function OpTable:list_public_names()
  return List.filter(List.unique(List.concat(self.names, self.parent and self.parent.names or {})), function(name)
    return name:sub(1, 1) ~= "_"
  end)
end

return OpTable
