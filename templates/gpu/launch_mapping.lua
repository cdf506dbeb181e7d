-- Maps each combination of values of the loop variables to one work-item or one work-group.
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")

---Binds `variables` in `tile` by delinearizing `linear_index`. The last variable varies fastest, so that adjacent
---work-items access adjacent memory.
---@param variables Polynomial[]
---@param linear_index Size
---@param tile Tile
---@return Size[] conditions The bounds checks of `variables`.
local function map_to_work_items(variables, linear_index, tile)
  local extents = Size.get_max_extents(variables)
  for axis = #variables, 1, -1 do
    tile.first[variables[axis]], tile.count[variables[axis]] =
      axis == 1 and linear_index or linear_index % extents[axis], 1
    linear_index = extents[axis] ~= 0 and linear_index // extents[axis] or 0
  end
  return List.filter_map(variables, function(variable)
    return next(Size.get_variables(variable.extent))
        and Walk.substitute_size(variable.extent - 1 - variable, tile.first)
      or nil
  end)
end

return map_to_work_items
