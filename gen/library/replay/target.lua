-- The target `library`. It generates no code: a prebuilt program of `runtime/host` makes a kernel's calls of
-- libopforge, and interprets its other statements.
local Files = require("gen.support.files")
local List = require("gen.support.list")
local Recorder = require("gen.library.replay.recorder")
local elaborate_kernel = require("gen.frontend.kernel")
local serialize_program = require("gen.library.replay.program")

local LibraryTarget = {}

---@type Target
LibraryTarget.target = { name = "library", flags = {} } ---@diagnostic disable-line: missing-fields

---Like `Generate.build_interface`, but without scheduling. The target `reference` records no calls: all its statements
---are interpreted.
---@param spec Spec
---@param kernel KernelSpec
---@param target Target
---@param name string
---@param options BindOptions?
---@return Interface
function LibraryTarget.build_interface(spec, kernel, target, name, options)
  local is_reference = target.name == "reference"
  local ops = setmetatable({ recorder = not is_reference and Recorder or nil }, { __index = spec.ops })
  options = setmetatable({ float = is_reference and "f64" or "f32" }, { __index = options })
  local elaborated = elaborate_kernel(ops, kernel, options)
  local interface = { name = name, plan = { kernel = elaborated, target = target } }
  interface.variants = { interface }
  return interface
end

---@param interface Interface
---@param sizes table<string, integer>
---@param thread_count integer?
---@return string text
---@return TimedStep[] steps
function LibraryTarget.serialize_program(interface, sizes, thread_count)
  return serialize_program(interface.name, interface.plan.kernel, sizes, thread_count or 1)
end

---@param file string The path to pass in OPFORGE_CALLS.
---@param programs string[]
function LibraryTarget.write(file, programs)
  Files.write(file, #programs .. "\n" .. table.concat(programs))
end

---@param options {target: string[]}
---@return boolean
function LibraryTarget.is_selected(options)
  return List.index_of(options.target, LibraryTarget.target.name) ~= nil
end

return LibraryTarget
