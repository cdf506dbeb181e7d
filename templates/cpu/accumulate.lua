-- The inner loops that the reduce, window and contract families share: one accumulator for each point of a tile,
-- updated in each reduction iteration.
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local Reducers = require("gen.ir.reducers")
local Size = require("gen.ir.size")
local Tiles = require("gen.codegen.tiles")
local Walk = require("gen.ir.walk")

local Accumulate = {}

---@alias Update fun(accumulators: Variable[], terms: Expr[][]) `terms[point]` holds the unrolled terms.

local function declare_accumulators(code, nest, points, hint)
  return List.map(points, function()
    return code:variable(hint, Reducers.get_identity(nest.reducer, nest.term.type), true)
  end)
end

-- Separates the conditions that are uniform over a tile, which skip it with one branch, from the per-point ones.
local function split_conditions(nest, identity)
  local conditions, value = Walk.split_guard(nest.term, identity)
  local uniform, per_point = {}, {}
  for _, condition in ipairs(conditions) do
    local varies = #per_point > 0 and #Size.find_atoms(condition, "data") > 0
      or List.find(List.concat(nest.outer, nest.inner), function(loop)
        return loop.step > 1 and Size.get_variables(condition)[loop.variable]
      end)
    table.insert(varies and per_point or uniform, condition)
  end
  return uniform, Expr.guard(per_point, value, identity)
end

-- Without a vector ISA, the accumulators are rows of an array and the innermost loop runs along a row, which C
-- compilers auto-vectorize. If that loop is over a reduction axis, the row is horizontally reduced at the end.
local function accumulate_in_array(code, nest, tile, points, identity)
  local conditions, term = split_conditions(nest, identity)
  local reduces_lanes = not List.index_of(nest.parallel_axes, nest.vector_axis)
  local width = reduces_lanes and nest.inner[#nest.inner].step or assert(Size.to_integer(tile.count[nest.vector_axis]))
  local count = reduces_lanes and width or #points
  local sums = code:array("", "sums", identity.type, count)
  local function update_rows(length, compute_value)
    -- Open a new scope even for one lane, so that a load of `sums` cached before a store is not reused.
    code:block("", function()
      code:loop("lane", length, function(lane)
        for first = 1, count, width do
          local sum = Expr.load(sums, { first - 1 + lane })
          code:store({ { tensor = sums, address = sum.sizes[1], value = compute_value(sum, points[first], lane) } })
        end
      end)
    end)
  end
  update_rows(width, function()
    return identity
  end)
  Tiles.for_each(code, nest.inner, tile, function()
    update_rows(tile.count[nest.vector_axis], function(sum, point, lane)
      for _, term_point in ipairs(reduces_lanes and { point } or Tiles.list_points(code, nest.inner, tile, point)) do
        local atoms = setmetatable(
          { [nest.vector_axis] = tile.first[nest.vector_axis] + lane },
          { __index = term_point.atoms }
        )
        sum = Reducers.combine(nest.reducer, sum, Walk.substitute(term, atoms))
      end
      return sum
    end)
  end, conditions)
  local totals = List.build(count, function(index)
    return code:variable("sum", Expr.load(sums, { index - 1 }), false).value
  end)
  return reduces_lanes and { Reducers.combine_pairwise(nest.reducer, totals) } or totals
end

-- Masked loads return zero in inactive lanes, so the product of two of them needs no further mask.
---@param code Code
---@param conditions Size[]
---@param term Expr
---@param identity Expr
---@return Expr
local function guard_term(code, conditions, term, identity)
  local factors = List.filter_map(term.op == "mul" and identity.value == 0 and term.args or {}, function(factor)
    return factor.op == "load" and factor.uses[code.vector_axis] and Expr.guard(conditions, factor, identity) or nil
  end)
  return #factors == 2 and factors[1] * factors[2] or Expr.guard(conditions, term, identity)
end

---Reduces the terms of the current block.
---@param code Code
---@param nest ScheduledNest
---@param tile Tile
---@param points Point[]
---@param update Update
---@return Expr[] totals
function Accumulate.block(code, nest, tile, points, update)
  local identity = Reducers.get_identity(nest.reducer, nest.term.type)
  if code.target.autovectorize_width and not nest.fast_path and tile.count[nest.vector_axis] ~= 1 then
    return accumulate_in_array(code, nest, tile, points, identity)
  end
  local conditions, term = split_conditions(nest, identity)
  local sums = declare_accumulators(code, nest, points, "sum")
  Tiles.for_each(code, nest.inner, tile, function()
    update(
      sums,
      List.map(points, function(point)
        return List.map(Tiles.list_points(code, nest.inner, tile, point), function(term_point)
          local tail_conditions = term_point.lanes ~= point.lanes and { term_point.lanes - 1 - code.vector_axis } or {}
          return guard_term(code, tail_conditions, Walk.substitute(term, term_point.atoms), identity)
        end)
      end)
    )
  end, conditions)
  return List.pluck(sums, "value")
end

-- Each input value is loaded once, and added to every accumulator whose window covers it.
local function create_sliding_update(code, nest, points)
  return function(sums, terms)
    local products = {}
    for index, point in ipairs(points) do
      for _, term in ipairs(terms[index]) do
        products[#products + 1] = { sum = sums[index], term = term, lanes = point.lanes }
      end
    end
    local function estimate_input_address(product)
      local load = Walk.list_loads({ product.term.args[nest.sliding] })[1]
      return load and Size.estimate(load.sizes[1]) or 0
    end
    for _, product in ipairs(List.sort_by(products, estimate_input_address)) do
      code:with_lanes(0, product.lanes, function()
        for _, operand in ipairs(product.term.args) do
          code:load_into_register(operand)
        end
        code:assign(product.sum, Reducers.combine("sum", product.sum.value, product.term))
      end)
    end
  end
end

-- Without a fence after each row, C compilers load all rows first and spill registers.
local function create_row_update(code, points)
  return function(sums, terms)
    for term_index = 1, #terms[1] do
      for index, point in ipairs(points) do
        code:with_lanes(0, point.lanes, function()
          code:assign(sums[index], Reducers.combine("sum", sums[index].value, terms[index][term_index]))
        end)
      end
      code:emit_fence()
    end
  end
end

---Reduces all terms. A long sum is split into blocks, whose sums are added with Kahan compensation.
---@param code Code
---@param nest ScheduledNest
---@param tile Tile
---@param points Point[]
---@return Expr[] totals
function Accumulate.reduce_all(code, nest, tile, points)
  local update = nest.sliding and create_sliding_update(code, nest, points)
    or nest.gathers_rows and create_row_update(code, points)
    or function(sums, terms)
      for index, point in ipairs(points) do
        code:with_lanes(0, point.lanes, function()
          local sum = sums[index]
          code:assign(
            sum,
            Reducers.combine(nest.reducer, sum.value, Reducers.combine_pairwise(nest.reducer, terms[index]))
          )
        end)
      end
    end
  if #nest.blocks == 0 then
    return Accumulate.block(code, nest, tile, points, update)
  end
  local totals, compensations =
    declare_accumulators(code, nest, points, "total"), declare_accumulators(code, nest, points, "lost")
  Tiles.for_each(code, nest.blocks, tile, function()
    for index, block_sum in ipairs(Accumulate.block(code, nest, tile, points, update)) do
      local total, compensation = Reducers.add_compensated(totals[index].value, compensations[index].value, block_sum)
      code:assign(compensations[index], compensation)
      code:assign(totals[index], total)
    end
  end)
  return List.pluck(totals, "value")
end

return Accumulate
