-- The contract family: GEMMs, convolutions and their gradients. A tile of accumulators stays in registers for one block
-- of the reduction.
local Accumulate = require("templates.cpu.accumulate")
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local Loops = require("gen.schedule.loops")
local Reducers = require("gen.ir.reducers")
local Tiles = require("gen.codegen.tiles")
local Walk = require("gen.ir.walk")
local emit_epilogue = require("templates.cpu.epilogue")
local emit_prefetch = require("templates.cpu.prefetch")
local prefetch_next_rows = require("templates.cpu.prefetch_rows")

-- If the unrolled epilogue of a tile would exceed this many instructions, it is emitted as a loop.
local MAX_UNROLLED_STORES = 120

-- The operand with the most values per tile is streamed through one register, so its variables must vary slowest.
local function list_points_in_register_order(code, nest, tile)
  local function list_loops_used_by(load)
    return List.filter(nest.outer, function(loop)
      return load.uses[loop.variable]
    end)
  end
  local largest_operand = List.min_by(Walk.list_loads({ nest.term }), function(load)
    return -#Tiles.list_points(code, list_loops_used_by(load), tile)
  end)
  return Tiles.list_points(code, List.unique(List.concat(list_loops_used_by(largest_operand), nest.outer)), tile)
end

-- C compilers either keep operands live from one term to the next, which spills the accumulators, or reload an operand
-- at each use. The fence and `keep_in_register` prevent both. Compilers also reassociate or duplicate integer
-- accumulators unless each is pinned to a register.
local function create_multiply_add(code, nest, tile, points)
  local function accumulate_term(sums, terms, term_index)
    local use_counts = {}
    for index in ipairs(points) do
      for _, load in ipairs(Walk.list_loads({ terms[index][term_index] })) do
        use_counts[load] = (use_counts[load] or 0) + 1
      end
    end
    for index, point in ipairs(points) do
      code:with_lanes(0, point.lanes, function()
        local term = terms[index][term_index]
        for _, operand in ipairs(term.args) do
          if (use_counts[operand] or 0) > 1 then
            code:load_into_register(operand)
          end
        end
        code:assign(sums[index], Reducers.combine("sum", sums[index].value, term))
        if code.isa.pin and code.isa.ops[term.type].load and not DType.is_float(term.type) then
          code.out:line("%s;", (code.isa.pin:gsub("%$1", sums[index].value.name)))
        end
      end)
    end
    code:emit_fence()
  end
  return function(sums, terms)
    emit_prefetch(code, nest, tile, #terms[1])
    for term_index = 1, #terms[1] do
      if #terms[1] == 1 then
        accumulate_term(sums, terms, term_index)
      else
        code:block("", function()
          accumulate_term(sums, terms, term_index)
        end)
      end
    end
  end
end

local function emit_rolled_epilogue(code, nest, tile, points, totals)
  local loops = List.filter(nest.outer, function(loop)
    return not loop.tiles and not loop.vector and tile.count[loop.variable] ~= 1
  end)
  local strides, size = { [nest.vector_axis] = 1 }, nest.outer[#nest.outer].vector and nest.outer[#nest.outer].step or 1
  for index = #loops, 1, -1 do
    strides[loops[index].variable], size = size, size * tile.count[loops[index].variable]
  end
  local spill = code:array("", "tile", nest.term.type, size)
  local function get_spill_offset(point)
    local address = 0
    for variable, stride in pairs(strides) do
      address = address + stride * (point.atoms[variable] - tile.first[variable])
    end
    return address
  end
  code:store(List.map(points, function(point, index)
    return { tensor = spill, address = get_spill_offset(point), value = totals[index] }
  end))
  local columns = nest.outer[#nest.outer].vector and { nest.outer[#nest.outer] } or {}
  local function emit_row_loops(depth, row_bindings)
    local loop = loops[depth]
    if loop then
      local count = tile.count[loop.variable]
      local unroll_factor = nest.interleaves and depth == #loops and count % 2 == 0 and #points <= 2 * count and 2 or 1
      return code:loop(loop.variable.name, count // unroll_factor, function(offset)
        emit_row_loops(
          depth + 1,
          List.build(unroll_factor, function(row)
            local index = tile.first[loop.variable] + unroll_factor * offset + row - 1
            return setmetatable({ [loop.variable] = index }, { __index = row_bindings[1] })
          end)
        )
      end)
    end
    local row_points = {}
    for _, atoms in ipairs(row_bindings) do
      List.extend(row_points, Tiles.list_points(code, columns, tile, { atoms = atoms, lanes = code.isa.lanes }))
    end
    emit_epilogue(
      code,
      nest,
      row_points,
      List.map(row_points, function(point)
        return Expr.load(spill, { get_spill_offset(point) })
      end)
    )
  end
  emit_row_loops(1, { tile.first })
end

local function store_results(code, nest, tile, points, totals)
  if Loops.estimate_store_cost(nest) * #points > MAX_UNROLLED_STORES then
    return emit_rolled_epilogue(code, nest, tile, points, totals)
  end
  for index, point in ipairs(points) do
    Tiles.store_results(code, nest, point, totals[index])
  end
end

-- Adds the sums of the current block to the partial sums of the preceding blocks, and stores them for the next block.
local function accumulate_across_blocks(code, nest, tile, points, totals)
  local is_first, is_last = {}, {}
  for _, loop in ipairs(nest.blocks) do
    local block = tile.blocks[loop.variable]
    is_first[#is_first + 1], is_last[#is_last + 1] = -block.index, block.index + 1 - block.count
  end
  local sums = List.map(totals, function(total)
    return { value = total }
  end)
  local function for_each_point(action)
    return function()
      for index, point in ipairs(points) do
        code:with_lanes(0, point.lanes, function()
          action(sums[index], function(destination)
            return destination.tensor, Walk.substitute_size(destination.address, point.atoms)
          end)
        end)
      end
    end
  end
  local function load_element(tensor, address)
    return Expr.load(tensor, { address })
  end
  local function store_element(value, tensor, address)
    code:store({ { tensor = tensor, address = address, value = value } })
  end
  local needs_compensation = nest.compensation and Walk.substitute_size(nest.compensation_condition, tile.first) or -1
  code:when(is_first, function()
    code:when(
      { needs_compensation },
      for_each_point(function(_, locate)
        store_element(Expr.const(nest.term.type, 0), locate(nest.compensation))
      end)
    )
  end, function()
    code:when(
      { needs_compensation },
      for_each_point(function(sum, locate)
        local total, compensation = Reducers.add_compensated(
          load_element(locate(nest.partial)),
          load_element(locate(nest.compensation)),
          sum.value
        )
        store_element(compensation, locate(nest.compensation))
        code:assign(sum, total)
      end),
      for_each_point(function(sum, locate)
        code:assign(sum, sum.value + load_element(locate(nest.partial)))
      end)
    )
  end)
  local is_result = #nest.stores == 1 and nest.stores[1] == nest.partial and nest.partial.value == nest.total
  code:when(
    is_result and {} or is_last,
    function()
      store_results(code, nest, tile, points, List.pluck(sums, "value"))
    end,
    for_each_point(function(sum, locate)
      store_element(sum.value, locate(nest.partial))
    end)
  )
end

---@param code Code
---@param nest ScheduledNest
local function emit_contraction(code, nest)
  local tile = Tiles.create_root()
  Tiles.for_each(code, nest.outer, tile, function()
    local points = (code.target.autovectorize_width and Tiles.list_points(code, nest.outer, tile))
      or list_points_in_register_order(code, nest, tile)
    prefetch_next_rows(code, nest, tile)
    local totals = Accumulate.block(code, nest, tile, points, create_multiply_add(code, nest, tile, points))
    local finish_tile = #nest.blocks > 0 and accumulate_across_blocks or store_results
    finish_tile(code, nest, tile, points, totals)
  end)
end

return emit_contraction
