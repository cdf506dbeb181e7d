-- Only `prepare` may read the caller's consts, so this pass redirects every other load of a const to a copy.
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Program = require("gen.ir.program")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")
local schedule_nest = require("gen.schedule.nest")

---@param source Tensor
---@param target Target
---@return Tensor copy, ScheduledNest[] steps
local function create_copy(source, target)
  local copy = Graph.create_tensor({
    name = source.name,
    type = source.type,
    shape = source.shape,
    execution_scope = Program.PREPARE,
  })
  local element_count = Size.product(source.shape)
  local index = Size.index("i", element_count)
  local nest = {
    parallel_axes = List.filter({ index }, Size.is_variable),
    reduction_axes = {},
    stores = { { tensor = copy, address = index, value = Expr.load(source, { index }) } },
    execution_scope = Program.PREPARE,
    origins = {},
  }
  return copy, element_count == 0 and {} or schedule_nest(nest, target)
end

---@param steps Step[]
---@param target Target
---@return Step[]
local function copy_consts(steps, target)
  local copies, copy_steps = {}, {}
  local rewrite, rewrite_size = Walk.create_load_rewriter(function(load)
    local source = assert(load.tensor)
    if source.argument and source.argument.role == "const" then
      if not copies[source] then
        local copy, new_steps = create_copy(source, target)
        copies[source] = copy
        List.extend(copy_steps, new_steps)
      end
      return Expr.load(copies[source], load.sizes)
    end
  end)
  for _, step in ipairs(steps) do
    if step.execution_scope ~= Program.PREPARE and not step.loop then
      LoopNest.rewrite(step, rewrite, rewrite_size)
    end
  end
  return List.concat(steps, copy_steps)
end

return copy_consts
