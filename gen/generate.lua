-- Compiles the kernels of a spec to the text of their files.
local Diagnostic = require("gen.support.diagnostic")
local Identifiers = require("gen.support.identifiers")
local Interface = require("gen.codegen.interface")
local List = require("gen.support.list")
local SupportHeaders = require("gen.codegen.support_headers")
local Weights = require("gen.codegen.weights")
local build_plan = require("gen.build_plan")
local elaborate_kernel = require("gen.frontend.kernel")
local emit_kernel = require("gen.codegen.kernel")
local tablex = require("pl.tablex")

local Generate = {}

---@param spec Spec
---@return table<KernelSpec, string> names They differ even where a file system ignores case.
function Generate.assign_c_names(spec)
  return Identifiers.assign_kernel_names(spec.kernels)
end

---@param spec Spec
---@param kernel KernelSpec
---@param target Target
---@param name string
---@param options BindOptions?
---@param observer PassObserver?
---@return Interface
function Generate.build_interface(spec, kernel, target, name, options, observer)
  options = tablex.update({ float = target.kind == "reference" and "f64" or "f32" }, options or {})
  local elaborated = elaborate_kernel(spec.ops, kernel, options)
  local plan = Diagnostic.call_with_location(kernel.location, build_plan, elaborated, target, observer)
  return Interface.new(plan, name, options.weights ~= "file")
end

---@param interfaces Interface[]
---@param timed Step[]? See `EntryWriter:write`.
---@return table<string, string> files By name.
function Generate.emit_files(interfaces, timed)
  local files = {}
  local variants = List.concat(table.unpack(List.pluck(interfaces, "variants")))
  local groups = List.map(List.unique(List.pluck(List.pluck(variants, "plan"), "target")), SupportHeaders.emit_files)
  for _, interface in ipairs(interfaces) do
    groups[#groups + 1] = Weights.emit_files(interface)
    groups[#groups + 1] = Diagnostic.call_with_location(interface.plan.kernel.location, emit_kernel, interface, timed)
  end
  for _, group in ipairs(groups) do
    tablex.update(files, group)
  end
  return files
end

return Generate
