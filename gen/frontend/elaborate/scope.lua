-- The lexical scope of a body or a formula.
local List = require("gen.support.list")

---Maps the indices in an op's formula to the axes of a tensor, whose order may differ.
---@class AxisMap
---@field axes integer[] The axis of each index.
---@field groups integer[] How many indices each item of the declared shape has.

---@class Scope
---@field graph Graph
---@field op Op? The op whose formula is executing; nil in a kernel's body.
---@field values table<string, any>
---@field lazy table<string, fun(): any> Defaults and definitions, evaluated on first use.
---@field named_axis_maps table<string, {tensor: Tensor, form: AxisMap}>
---@field results table<string, fun(): {shape: Size[], type: TypeName, form: AxisMap}> Declared outputs.
---@field parent Scope?
---@field skipped Size[]? Set inside an index statement: the in-bounds conditions of its `skip` loads.
---@field yields table[]? Set inside a scan.
local Scope = {}
Scope.__index = Scope

---@param graph Graph
---@param op Op?
---@return Scope
function Scope.new(graph, op)
  return setmetatable({ graph = graph, op = op, values = {}, lazy = {}, named_axis_maps = {}, results = {} }, Scope)
end

---Creates a child scope, whose assignments do not modify this scope.
---@return Scope
function Scope:create_child()
  local child = Scope.new(self.graph, self.op)
  child.parent = self
  setmetatable(child.named_axis_maps, { __index = self.named_axis_maps })
  setmetatable(child.results, { __index = self.results })
  return child
end

---Creates a child scope with a copy of the current values, unaffected by later assignments to this scope.
---@return Scope
function Scope:create_snapshot()
  local child = self:create_child()
  for name, value in pairs(self.values) do
    child.values[name] = value
  end
  return child
end

---@param name string
---@return boolean
function Scope:has(name)
  return self.values[name] ~= nil or self.lazy[name] ~= nil or (self.parent ~= nil and self.parent:has(name))
end

---@param name string
---@return any value Nil if `name` is undefined.
function Scope:get(name)
  if self.values[name] == nil and self.lazy[name] then
    local compute = self.lazy[name]
    self.lazy[name] = nil
    self.values[name] = compute()
  end
  if self.values[name] == nil and self.parent then
    return self.parent:get(name)
  end
  return self.values[name]
end

---@param name string
---@param tensor Tensor
---@return AxisMap
function Scope:form(name, tensor)
  local binding = self.named_axis_maps[name]
  if binding and binding.tensor == tensor then
    return binding.form
  end
  local declared = self.results[name] and self.results[name]()
  return declared and List.equals(declared.shape, tensor.shape) and declared.form
    or { axes = List.build(#tensor.shape, math.floor), groups = {} }
end

---@return string[]
function Scope:names()
  return List.concat(
    List.sorted_keys(self.values),
    List.sorted_keys(self.lazy),
    self.parent and self.parent:names() or {}
  )
end

return Scope
