-- An op's `samples` and `library` entries, as arguments with placeholders for tensors.
local DType = require("gen.ir.dtype")
local Evaluator = require("gen.frontend.elaborate.evaluator")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Scope = require("gen.frontend.elaborate.scope")
local Syntax = require("gen.frontend.parse.syntax")
local Yaml = require("gen.frontend.parse.yaml")

local Samples = {}

local SIZES = { a = 2, b = 3, c = 2, h = 5, w = 7, k = 9, m = 8, n = 10 }

---@param op Op
---@return string[]
function Samples.list_samples(op)
  if op.source.samples then
    return List.pluck(Yaml.read_scalars(op.source.samples, "samples"), "text")
  end
  assert(op.broadcasts, op.name .. " needs samples")
  return #op.inputs == 1 and { "T[n, m]", "T[]" } or { "T[n, m], T[n, m]", "T[a, 1, m], T[n, 1]", "T[], T[n]" }
end

---@param op Op
---@param kind "scalar"|"map" Selects attribute settings with their own fused kernels, or specialized kernel entries.
---@return YamlNode[]
function Samples.list_library_entries(op, kind)
  return List.filter(op.source.library and op.source.library.items or {}, function(item)
    return item.kind == kind
  end)
end

---@param graph Graph
---@param op Op
---@param text string
---@return any[] positional
---@return Keyword[] keywords
function Samples.parse_arguments(graph, op, text)
  local scope, positional, keywords = Scope.new(graph), {}, {}
  local default_type = List.index_of(op.types.T or { "f32" }, "f32") and "f32" or op.types.T[1]
  scope.values = setmetatable({}, { __index = SIZES })
  for _, item in ipairs(Syntax.parse(Yaml.parse(("%q"):format(text), op.name), "arguments", "a sample").items) do
    local type_name = item.kind == "subscript" and (item.base.name == "T" and default_type or item.base.name) --[[@as TypeName]]
    local value = DType.info[type_name]
        and Graph.create_placeholder({
          name = "sample",
          type = type_name,
          shape = Evaluator.evaluate_items(scope, item.items),
        })
      or Evaluator.evaluate(scope, item)
    table.insert(
      item.keyword and keywords or positional,
      item.keyword and { name = item.keyword, value = value } or value
    )
  end
  return positional, keywords
end

return Samples
