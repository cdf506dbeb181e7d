-- The transpose family: a copy between different layouts, in square tiles that are transposed in registers.
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local Tiles = require("gen.codegen.tiles")
local Walk = require("gen.ir.walk")

---@param code Code
---@param nest ScheduledNest
local function emit_transpose(code, nest)
  local tile, store, lanes = Tiles.create_root(), nest.stores[1], code.isa.lanes
  local type_name = store.value.type

  -- Returns the variable bindings for the vector along `axis`, at `offset` along `other_axis`.
  local function bind_vector(axis, other_axis, offset)
    return setmetatable(
      { [axis] = tile.first[axis] + code.vector_axis, [other_axis] = tile.first[other_axis] + offset },
      { __index = tile.first }
    )
  end

  Tiles.for_each(code, nest.outer, tile, function()
    local row_count, column_count, square =
      tile.count[nest.vector_axis], tile.count[nest.across], code.names:allocate("square")
    local rows = code:with_lanes(0, column_count, function()
      return List.build(lanes, function(row)
        local load = Walk.substitute(store.value, bind_vector(nest.across, nest.vector_axis, row - 1))
        return code:vector(Expr.guard({ row_count - row }, load, Expr.const(type_name, 0)))
      end)
    end)
    code.out:line("%s %s[%d] = {%s};", code.isa.types[type_name], square, lanes, table.concat(rows, ", "))
    code.out:line("%s(%s);", code.isa.ops[type_name].transpose, square)
    code:with_lanes(0, row_count, function()
      for column = 0, (Size.to_integer(column_count) or lanes) - 1 do
        code:when({ column_count - 1 - column }, function()
          local address = Walk.substitute_size(store.address, bind_vector(nest.vector_axis, nest.across, column))
          local value = Expr.variable(("%s[%d]"):format(square, column), type_name, { code.vector_axis })
          code:store({ { tensor = store.tensor, address = address, value = value } })
        end)
      end
    end)
  end)
end

return emit_transpose
