-- Computes the live range of each tensor, and assigns its offset in the workspace or in `prepared`.
local Arena = require("gen.schedule.memory.arena")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Plan = require("gen.schedule.plan")
local Program = require("gen.ir.program")
local allocate_prepared = require("gen.schedule.memory.prepared")
local tablex = require("pl.tablex")

local Buffers = {}

local function is_inside_loop(scope, loop)
  return scope.loop == loop or (scope.outside ~= scope and is_inside_loop(scope.outside, loop))
end

---@param live_ranges table A list that is also indexed by tensor.
---@param steps Step[]
---@param time integer The number of nests that precede `steps`.
---@param loop_ranges {first: integer, last: integer, loop: table}[] Of the enclosing loops, outermost first.
---@return integer time
local function extend_live_ranges(live_ranges, steps, time, loop_ranges)
  for _, step in ipairs(steps) do
    if step.steps then
      local loop_range = { first = time + 1, last = time + #Plan.list_nests(step.steps), loop = step.loop }
      time = extend_live_ranges(live_ranges, step.steps, time, List.concat(loop_ranges, { loop_range }))
    else
      time = time + 1
      for _, tensor in ipairs(List.concat(Plan.list_accessed_tensors(step))) do
        if not tensor.argument then
          -- A tensor that is also used outside a loop is live during all its iterations.
          local access_range = List.find(loop_ranges, function(loop_range)
            return tensor.role or not is_inside_loop(tensor.execution_scope, loop_range.loop)
          end) or { first = time, last = time }
          local range = live_ranges[tensor] or { tensor = tensor, first = access_range.first, last = time }
          live_ranges[#live_ranges + 1] = not live_ranges[tensor] and range or nil
          live_ranges[tensor], range.last = range, math.max(range.last, access_range.last)
        end
      end
    end
  end
  return time
end

---@param entry Entry
---@param backward Entry? Shares the workspace, and reads what `entry` leaves in it.
function Buffers.allocate_workspace(entry, backward)
  local live_ranges = {}
  local forward_end = extend_live_ranges(live_ranges, entry.steps, 0, {})
  extend_live_ranges(live_ranges, backward and backward.steps or {}, forward_end, {})
  local shared_ranges, per_thread_ranges = { {}, {} }, { {}, {} }
  for _, range in ipairs(live_ranges) do
    -- `backward` may be repeated, so the tensors that it reads from `forward` are never overwritten.
    range.last = range.first <= forward_end and range.last > forward_end and math.huge or range.last
    if range.tensor.execution_scope ~= Program.PREPARE then
      local ranges = Plan.find_thread_slot(range.tensor.execution_scope) and per_thread_ranges or shared_ranges
      table.insert(ranges[range.first <= forward_end and 1 or 2], range)
    end
  end
  if backward then
    for _, seed in ipairs(backward.seeds) do
      backward.zeros[seed] = Graph.create_tensor({ name = seed.name, type = seed.type, shape = seed.shape })
      table.insert(shared_ranges[2], { tensor = backward.zeros[seed], first = forward_end + 1, last = math.huge })
    end
  end
  local arena, sizes = Arena.plan(shared_ranges, backward ~= nil)
  for index, owner in ipairs({ entry, backward }) do
    local scratch, scratch_sizes = Arena.plan({ per_thread_ranges[index] })
    owner.arena, owner.workspace = arena, sizes[index]
    owner.scratch, owner.scratch_size = scratch, #per_thread_ranges[index] > 0 and scratch_sizes[1] or 0
    List.extend(arena.shapes, scratch.shapes)
  end
end

---@param plan Plan
function Buffers.allocate_prepared(plan)
  local is_retained = {}
  for _, entry in ipairs(List.slice(Plan.list_entries(plan), 2)) do
    for _, step in ipairs(Plan.list_nests(entry.steps)) do
      tablex.update(is_retained, List.to_set(select(2, Plan.list_accessed_tensors(step))))
    end
  end
  allocate_prepared(plan, is_retained, function(steps)
    local live_ranges = {}
    extend_live_ranges(live_ranges, steps, 0, {})
    return live_ranges
  end)
end

return Buffers
