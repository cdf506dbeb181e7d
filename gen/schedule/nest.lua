-- Selects the scheduler for the kind of target.
local GpuSchedule = require("gen.schedule.gpu.nest")
local Loops = require("gen.schedule.loops")
local schedule_cpu_nest = require("gen.schedule.cpu.nest")

---@param nest LoopNest
---@param target Target
---@return ScheduledNest[] steps The nest, with the packing and epilogue nests that must run before and after it.
local function schedule_nest(nest, target)
  ---@cast nest ScheduledNest
  if target.kind == "cpu" then
    return schedule_cpu_nest(nest, target)
  elseif target.kind == "gpu" then
    GpuSchedule.schedule_nest(nest)
  else
    Loops.schedule_scalar(nest, target)
  end
  return { nest }
end

return schedule_nest
