-- One work-group for each tile of a contraction. Its work-items load a few terms of both operands into local memory,
-- and then each accumulates them into a private block of vector accumulators.
local Expr = require("gen.ir.expr")
local GpuSchedule = require("gen.schedule.gpu.nest")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local Tiles = require("gen.codegen.tiles")
local Walk = require("gen.ir.walk")
local map_to_work_items = require("templates.gpu.launch_mapping")

local WORKGROUP_SIDE = GpuSchedule.WORKGROUP_SIZE
local TILES_PER_BLOCK = 16

-- A panel is double-buffered, so one barrier per reduction tile is sufficient.
local function declare_panel_pointer(code, dimension, buffer_index, offset)
  local pointer = Graph.create_tensor({ name = "at", type = dimension.panel.type, shape = {} })
  code.bound[pointer] = code.names:allocate("at")
  local element = code:element(dimension.panel, buffer_index * (dimension.panel.shape[1] // 2) + offset)
  code.out:line("__local %s *%s = &%s;", code.isa.types[pointer.type], code.bound[pointer], element)
  return pointer
end

---Each work-item loads entire rows of the panel, so it computes the address of each row only once.
local function fill_panel(code, nest, dimension, tile, item, buffer_index)
  code:loop("round", Size.ceil_div(dimension.each, WORKGROUP_SIDE), function(iteration)
    local slot = iteration * WORKGROUP_SIDE * WORKGROUP_SIDE + item
    code:when({ dimension.width - 1 - slot }, function()
      local row_index =
        code:counter("place", dimension.count, code:size(Size.min(dimension.first + slot, dimension.count - 1)))
      local row_tile = { first = setmetatable({}, { __index = tile.first }), count = tile.count }
      map_to_work_items(dimension.variables, row_index, row_tile)
      local row = declare_panel_pointer(code, dimension, buffer_index, slot)
      for term_index, point in ipairs(Tiles.list_points(code, nest.inner, row_tile)) do
        local bounds_conditions = List.map(nest.reduction_axes, function(variable)
          return variable.extent - 1 - point.atoms[variable]
        end)
        local value = Expr.guard(bounds_conditions, Walk.substitute(dimension.factor, point.atoms), 0)
        code:store({ { tensor = row, address = (term_index - 1) * dimension.width, value = value } })
      end
    end)
  end)
end

local function for_each_reduction_tile(code, loops, tile, body)
  local loop = loops[1]
  if not loop then
    return body()
  end
  code:loop(loop.variable.name, Size.ceil_div(loop.variable.extent, loop.step), function(index)
    tile.first[loop.variable], tile.count[loop.variable] = loop.step * index, loop.step
    for_each_reduction_tile(code, List.slice(loops, 2), tile, body)
  end)
end

local function declare_zeroed(code, vector_type, hint, count)
  return List.build(count, function()
    local name = code.names:allocate(hint)
    code.out:line("%s %s = 0;", vector_type, name)
    return name
  end)
end

-- Unrolled, because OpenCL compilers for CPUs would interchange this loop with the work-item loop and keep the
-- accumulators in memory.
local function multiply_panels(code, rows, columns, term_count, sums, vector_type, buffer_index)
  local left, right =
    declare_panel_pointer(code, rows, buffer_index, rows.own),
    declare_panel_pointer(code, columns, buffer_index, columns.own)
  for term = 0, term_count - 1 do
    local name, first = code.names:allocate("factors"), code:element(right, term * columns.width)
    code.out:line("const %s %s = %s;", vector_type, name, ("*(__local %s *)&%s"):format(vector_type, first))
    for row, sum in ipairs(sums) do
      code.out:line("%s += %s * %s;", sum, code:element(left, term * rows.width + row - 1), name)
    end
  end
end

-- A long sum is split into blocks, whose sums are added with Kahan compensation.
local function create_compensated_totals(code, sums, vector_type)
  local totals, compensations =
    declare_zeroed(code, vector_type, "total", #sums), declare_zeroed(code, vector_type, "lost", #sums)
  return totals,
    function()
      for row, sum in ipairs(sums) do
        local names = { S = sum, T = totals[row], L = compensations[row], V = vector_type }
        local text = "{ const V opf_part = S + L, opf_sum = T + opf_part; "
          .. "L = fabs(opf_sum) < INFINITY ? opf_part - (opf_sum - T) : (V)0; T = opf_sum; S = 0; }"
        code.out:line("%s", (text:gsub("%f[%w_][STLV]%f[^%w_]", names)))
      end
    end
end

local function store_results(code, nest, tile, totals)
  local rows, columns = table.unpack(nest.sides)
  local results = code:array("", "results", nest.term.type, rows.each * columns.each)
  for row, total in ipairs(totals) do
    local element = code:element(results, (row - 1) * columns.each)
    code.out:line(
      "%s;",
      columns.each > 1 and ("vstore%d(%s, 0, &%s)"):format(columns.each, total, element) or element .. " = " .. total
    )
  end
  local function for_each_index(dimension, body)
    local first = dimension.first + dimension.own
    code:loop("offset", dimension.each, function(offset)
      code:when({ dimension.count - 1 - first - offset }, function()
        map_to_work_items(dimension.variables, code:counter("place", dimension.count, code:size(first + offset)), tile)
        body(offset)
      end)
    end)
  end
  for_each_index(rows, function(row)
    for_each_index(columns, function(column)
      Tiles.store_results(
        code,
        nest,
        { atoms = tile.first, lanes = 1 },
        Expr.load(results, { row * columns.each + column })
      )
    end)
  end)
end

---@param code Code
---@param nest ScheduledNest
local function emit_contraction(code, nest)
  local tile, type_name = Tiles.create_root(), nest.term.type
  local rows, columns = table.unpack(nest.sides)
  local term_count = Size.product(List.pluck(nest.inner, "step"))
  local group = code:counter("group", GpuSchedule.count_workgroups(nest), "get_group_id(0)") --[[@as Size]]
  local item = code:counter("item", WORKGROUP_SIDE * WORKGROUP_SIDE, "get_local_id(0)")
  for dimension_index, dimension in ipairs({ columns, rows }) do
    dimension.width = dimension.each * WORKGROUP_SIDE
    local count = Size.ceil_div(dimension.count, dimension.width)
    dimension.panel =
      code:array("__local __attribute__((aligned(64))) ", "panel", type_name, 2 * term_count * dimension.width)
    dimension.first = code:counter("first", dimension.count, code:size(group % count * dimension.width))
    dimension.own = code:counter(
      "own",
      dimension.width,
      code:size((dimension_index == 1 and item % WORKGROUP_SIDE or item // WORKGROUP_SIDE) * dimension.each)
    )
    group = group // count
  end
  map_to_work_items(
    nest.batch,
    code:counter("batch", Size.product(Size.get_max_extents(nest.batch)), code:size(group)),
    tile
  )
  local vector_type = code.isa.types[type_name] .. (columns.each > 1 and columns.each or "")
  local sums = declare_zeroed(code, vector_type, "sum", rows.each)
  local totals, flush, tiles_done = sums, nil, declare_zeroed(code, "uint", "tiles", 1)[1]
  if not Size.is_refutable(nest.compensation_condition) then
    totals, flush = create_compensated_totals(code, sums, vector_type)
  end
  for_each_reduction_tile(code, nest.inner, tile, function()
    local buffer_index = code:counter("turn", 2, tiles_done .. "++ % 2")
    fill_panel(code, nest, rows, tile, item, buffer_index)
    fill_panel(code, nest, columns, tile, item, buffer_index)
    code.out:line("barrier(CLK_LOCAL_MEM_FENCE);")
    multiply_panels(code, rows, columns, term_count, sums, vector_type, buffer_index)
    if flush then
      code:block(("if (%s %% %d == 0)"):format(tiles_done, TILES_PER_BLOCK), flush)
    end
  end)
  if flush then
    flush()
  end
  store_results(code, nest, tile, totals)
end

return emit_contraction
