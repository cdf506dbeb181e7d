local Arena = require("gen.schedule.memory.arena")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Size = require("gen.ir.size")

local function sample_live_ranges(count, sample_size)
  return List.build(count, function()
    local first = math.random(60)
    local last = math.random(8) == 1 and math.huge or first + math.random(0, 12)
    return {
      tensor = Graph.create_tensor({ name = "t", type = "u8", shape = { sample_size() } }),
      first = first,
      last = last,
    }
  end)
end

local function are_simultaneously_live(a, b)
  return a ~= b and a.first <= b.last and b.first <= a.last
end

describe("the arena", function()
  it("gives each tensor, from the largest, the first gap that is free all its life", function()
    for seed = 1, 30 do
      math.randomseed(seed)
      local stages = { sample_live_ranges(80, function()
        return 64 * math.random(9)
      end) }
      Arena.plan(stages)
      for index, live_range in ipairs(stages[1]) do
        local offset = 0
        while
          List.find(List.slice(stages[1], 1, index - 1), function(other)
            return are_simultaneously_live(live_range, other)
              and other.offset < offset + live_range.bytes
              and offset < other.offset + other.bytes
          end)
        do
          offset = offset + 64
        end
        assert.equal(offset, live_range.offset)
      end
    end
  end)

  it("shares slots of run-time sizes, but never between tensors that are alive together", function()
    math.randomseed(1)
    local n = Size.symbol("n")
    local live_ranges = sample_live_ranges(120, function()
      return 64 * math.random(4) * n + 64 * math.random(0, 30)
    end)
    Arena.plan({ live_ranges })
    assert.is_true(#List.unique(List.pluck(live_ranges, "offset")) < 60)
    for _, a in ipairs(live_ranges) do
      assert.is_nil(List.find(live_ranges, function(b)
        return are_simultaneously_live(a, b)
          and not (Size.is_provable(a.offset - b.offset - b.bytes) or Size.is_provable(b.offset - a.offset - a.bytes))
      end))
    end
  end)
end)
