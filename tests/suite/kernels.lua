-- The kernels of one shard of a suite, as generated C or, for the target `library`, as lists of calls.
local Files = require("gen.support.files")
local Generate = require("gen.generate")
local Harness = require("gen.codegen.harness")
local LibraryTarget = require("gen.library.replay.target")
local List = require("gen.support.list")
local Targets = require("gen.target.registry")
local verify_ir = require("gen.ir.verifier")

local Kernels = {}
Kernels.__index = Kernels

function Kernels.new(target_name)
  local is_library = target_name == LibraryTarget.target.name
  local target = is_library and LibraryTarget.target or Targets.get(target_name)
  return setmetatable({ target = target, is_library = is_library, all = {}, positions = {} }, Kernels)
end

function Kernels:bind(spec, kernel, target, name, options)
  return (self.is_library and LibraryTarget or Generate).build_interface(spec, kernel, target, name, options, verify_ir)
end

-- Asserts that the program calls `op`: interpreted statements would pass its tests without exercising the library.
local function serialize_program(interface, sizes, op)
  local kernel, text, steps = interface.plan.kernel, LibraryTarget.serialize_program(interface, sizes)
  local called_ops = List.to_set(List.filter_map(steps, function(step)
    return step.family == "call" and step.name:match("^[%w_]+") or nil
  end))
  if op and #kernel.sizes == 0 then
    local has_gradient = kernel.backward and #kernel.graph.stop_gradient_operands == 0
    assert(
      called_ops[op] and (called_ops[op .. "_backward"] or not has_gradient),
      interface.name .. " does not call the library"
    )
  end
  return text
end

-- Returns the index of `interfaces[1]` in `opf_kernels`. A list of calls is valid for only one set of `sizes`.
function Kernels:add(interfaces, sizes, op)
  if self.is_library or not self.positions[interfaces[1]] then
    self.positions[interfaces[1]] = #self.all
    for index, interface in ipairs(interfaces) do
      table.insert(self.all, self.is_library and serialize_program(interface, sizes, index == 1 and op) or interface)
    end
  end
  return self.positions[interfaces[1]]
end

-- Writes the kernels to `output_directory`, and returns C source that includes them.
function Kernels:write(output_directory)
  if self.is_library then
    LibraryTarget.write(output_directory .. "/calls", self.all)
    return '#include "opf_host.h"\n'
  end
  local files = Generate.emit_files(self.all)
  local includes = List.filter_map(List.sorted_keys(files), function(name)
    Files.write(output_directory .. "/" .. name, files[name])
    return name:find("%.c$") and ('#include "%s"\n'):format(name) or nil
  end)
  return table.concat(includes) .. Harness.emit_source(self.all)
end

return Kernels
