-- The ranking (top-k) family: the indices of the k best terms. They form a heap in the result, with the worst at the
-- root, and a vector in which no lane is better than the root is skipped. NaN is the largest value, and ties go to the
-- lower index.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local Size = require("gen.ir.size")
local Tiles = require("gen.codegen.tiles")
local Walk = require("gen.ir.walk")

local function logical_and(a, b)
  return Expr.apply("both", a, b)
end

local function is_better(nest, a, b)
  if nest.reducer == "min" then
    a, b = b, a
  end
  local exceeds = Expr.apply("invert", Expr.apply("le", a, b))
  return DType.is_float(a.type) and logical_and(exceeds, Expr.apply("eq", b, b)) or exceeds
end

local function create_heap(code, nest, tile)
  local store, heap = nest.stores[1], {}
  local base = Walk.substitute_size(store.address, tile.first)
  function heap.get(slot)
    return Expr.load(store.tensor, { base + slot })
  end
  function heap.set(slot, item)
    code:store({ { tensor = store.tensor, address = base + slot, value = Expr.cast(item, "i64") } })
  end
  function heap.key(item)
    return Walk.substitute(nest.term, setmetatable({ [nest.along] = item }, { __index = tile.first }))
  end
  local function ranks_below(a, b)
    local key_a, key_b = heap.key(Size.data(a)), heap.key(Size.data(b))
    local is_later = logical_and(Expr.apply("invert", is_better(nest, key_a, key_b)), Expr.apply("lt", b, a))
    return Expr.apply("either", is_better(nest, key_b, key_a), is_later)
  end
  -- Sifts `value` down from `slot`, within the first `count` heap entries.
  function heap.sink(slot, value, count)
    -- Open a new scope, so that loads cached before the last change to the heap are not reused.
    code:block("", function()
      local item = code:variable("item", Expr.cast(value, "i64"), false).value
      local hole = code:variable("hole", Expr.cast(slot, "i64"), false)
      local left = 2 * Size.data(hole.value) + 1
      code:block(("while (%s < %s)"):format(code:size(left), code:size(count)), function()
        local right = Size.min(left + 1, count - 1)
        local child = left + Size.data(Expr.cast(ranks_below(heap.get(right), heap.get(left)), "i64"))
        code:block(("if (!%s)"):format(code:scalar(ranks_below(heap.get(child), item))), function()
          code.out:line("break;")
        end)
        heap.set(Size.data(hole.value), heap.get(child))
        code:assign(hole, Expr.cast(child, "i64"))
      end)
      heap.set(Size.data(hole.value), item)
    end)
  end
  return heap
end

local function insert_candidates(code, nest, tile, heap)
  local root_key = code:variable("worst", Expr.const(nest.term.type, 0), false)
  local function load_root_key()
    code:block("", function()
      code:assign(root_key, heap.key(Size.data(heap.get(0))))
    end)
  end
  load_root_key()
  local function insert_candidate(index)
    code:when({ index - nest.count }, function()
      code:block(("if (%s)"):format(code:scalar(is_better(nest, heap.key(index), root_key.value))), function()
        heap.sink(0, index, nest.count)
        load_root_key()
      end)
    end)
  end
  Tiles.for_each(code, nest.inner, tile, function()
    local first, point = tile.first[nest.along], Tiles.list_points(code, nest.inner, tile)[1]
    if code.isa.lanes == 1 then
      return insert_candidate(first)
    end
    local has_candidate = code:with_lanes(0, point.lanes, function()
      local is_candidate = is_better(nest, Walk.substitute(nest.term, point.atoms), root_key.value)
      return code:primitive(code.isa.ops[nest.term.type].any, is_candidate, false)
    end)
    code:block(("if (%s)"):format(has_candidate.name), function()
      code:loop("lane", point.lanes, function(lane)
        insert_candidate(first + lane)
      end)
    end)
  end)
end

---@param code Code
---@param nest ScheduledNest
---@param tile Tile? Binds the variables that the caller loops over.
local function emit_top_k(code, nest, tile)
  local count = nest.count --[[@as Size]]
  tile = tile or Tiles.create_root()
  Tiles.for_each(code, nest.outer, tile, function()
    local heap = create_heap(code, nest, tile)
    code:loop("slot", count, function(iteration)
      heap.sink(count - 1 - iteration, count - 1 - iteration, count)
    end)
    code:when({ nest.along.extent - 1 - count }, function()
      insert_candidates(code, nest, tile, heap)
    end)
    code:loop("slot", count - 1, function(iteration)
      local last = code:variable("last", heap.get(count - 1 - iteration), false)
      heap.set(count - 1 - iteration, heap.get(0))
      heap.sink(0, last.value, count - 1 - iteration)
    end)
  end, { count - 1 })
end

return emit_top_k
