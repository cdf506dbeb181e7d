-- The passes that convert a list of loop nests to a tree of scheduled steps.
local BuildNests = require("gen.transforms.loop.build_nests")
local List = require("gen.support.list")
local Parallelize = require("gen.schedule.parallelize")
local schedule_nest = require("gen.schedule.nest")

local Steps = {}

Steps.schedule_nests = BuildNests.apply_to_each(function(nest, target)
  ---@cast nest Step
  local steps = schedule_nest(nest, target)
  for _, step in ipairs(steps) do
    ---@cast step Step
    step.only_entry = nest.only_entry
  end
  return steps
end)

---Moves the steps of each scan and row-tile loop into the marker that follows them.
---@param steps Step[]
---@return Step[] top_level_steps
function Steps.nest_loop_bodies(steps)
  local top_level_steps, bodies = {}, {}
  for _, step in ipairs(steps) do
    local loop = step.execution_scope.loop
    step.steps = step.loop and (bodies[step.loop] or {})
    if loop and not bodies[loop] then
      bodies[loop] = {}
    end
    table.insert(loop and bodies[loop] or top_level_steps, step)
  end
  return top_level_steps
end

---@param steps Step[]
---@param pass_name "prepare"|"forward"|"backward"
---@return Step[]
function Steps.select_pass(steps, pass_name)
  return List.filter(steps, function(step)
    return step.execution_scope.pass == pass_name
  end)
end

---`prepare` has no access to the caller's threads.
---@param steps Step[]
function Steps.parallelize(steps)
  Parallelize.plan(List.concat(Steps.select_pass(steps, "forward"), Steps.select_pass(steps, "backward")), 1)
end

return Steps
