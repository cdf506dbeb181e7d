-- Lists the tensors, targets and source files that a kernel's golden contains.
local Generate = require("gen.generate")
local LibraryTarget = require("gen.library.replay.target")
local List = require("gen.support.list")
local Selection = require("gen.driver.selection")

local Contents = {}

local STAGES = { "given", "result", "trained" }
local ROLES = {
  given = List.to_set({ "input", "param", "const", "state", "seed" }),
  result = List.to_set({ "output", "state", "gradient" }),
  trained = List.to_set({ "output", "state", "param" }),
}

---@class Slot: StoredTensor A tensor that has no values yet.
---@field argument integer The zero-based index of the kernel argument.

---@param kernel Kernel
---@param sizes table<string, integer>
---@param includes_training boolean
---@return Slot[]
function Contents.list_slots(kernel, sizes, includes_training)
  local slots = {}
  for _, stage in ipairs(includes_training and STAGES or List.without(STAGES, "trained")) do
    for index, argument in ipairs(kernel.fields) do
      local shape = List.map(argument.shape, function(size)
        return Selection.evaluate(size, sizes)
      end)
      slots[#slots + 1] = ROLES[stage][argument.role]
          and { stage = stage, name = argument.name, type = argument.type, shape = shape, argument = index - 1 }
        or nil
    end
  end
  return slots
end

---@param interface Interface
---@return string[] names With `native` resolved.
function Contents.list_targets(interface)
  return List.pluck(List.pluck(List.pluck(interface.variants, "plan"), "target"), "name")
end

---Excludes a model's weights files, whose names in the source contain their hash.
---@param interface Interface
---@return table<string, string> files The contents, by file name.
function Contents.generate_sources(interface)
  local files = interface.plan.target == LibraryTarget.target and {} or Generate.emit_files({ interface })
  for name in pairs(files) do
    files[name] = name:find("%.[ch]$") and files[name] or nil
  end
  return files
end

return Contents
