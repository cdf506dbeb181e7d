local Size = require("gen.ir.size")
local SizePrinter = require("gen.ir.size_printer")

local n, m = Size.symbol("n"), Size.symbol("m")

local function evaluate_size(size, values)
  return Size.map(size, function(atom)
    return values[atom]
  end)
end

describe("sizes", function()
  it("are one object when equal, and integers when constant", function()
    assert.equal((n + 1) * (m + 2), n * m + 2 * n + m + 2)
    assert.equal(3, (n + 3) - n)
    assert.equal(2 * m + 1, (4 * n * m + 2 * n) // (2 * n))
  end)

  it("simplify from the ranges of their variables", function()
    local i, lane = Size.counter("i", n), Size.counter("lane", 8)
    assert.equal(i, (16 * i + 8 + lane) // 16)
    assert.equal(lane + 8, (16 * i + 8 + lane) % 16)
    assert.equal(lane, Size.min(lane, 7))
  end)

  it("prove that a window stays inside, and not that a padded one does", function()
    local o, k = Size.counter("o", Size.max((n - 3) // 2 + 1, 0)), Size.counter("k", 3)
    assert.is_true(Size.is_provable(n - 1 - (2 * o + k)))
    assert.is_false(Size.is_provable(n - 2 - (2 * o + k)))
    assert.is_false(Size.is_provable(2 * o + k - 1))
  end)

  it("print as C that rounds down", function()
    assert.equal("(n / 2)", SizePrinter.format_for_message(n // 2))
    assert.equal("div(n - m, 2)", SizePrinter.format_for_message((n - m) // 2))
  end)

  it("keep their values, bounds and proofs under random arithmetic", function()
    math.randomseed(5)
    local i = Size.counter("i", n)
    local function sample_expression(depth)
      if depth == 0 then
        local leaf = ({ n, m, i, math.random(-4, 9) })[math.random(4)]
        return leaf, function(values)
          return values[leaf] or leaf
        end
      end
      local a, evaluate_a = sample_expression(depth - 1)
      local b, evaluate_b = sample_expression(math.random(0, depth - 1))
      local divisor, choice = math.random(5), math.random(7)
      local function apply_operator(x, y, min, max)
        return ({ x + y, x - y, x * divisor, x // divisor, x % divisor, min(x, y), max(x, y) })[choice]
      end
      return apply_operator(a, b, Size.min, Size.max),
        function(values)
          return apply_operator(evaluate_a(values), evaluate_b(values), math.min, math.max)
        end
    end
    for _ = 1, 400 do
      local size, evaluate_expected = sample_expression(3)
      local lower_bound, upper_bound = Size.get_bound(size, false), Size.get_bound(size, true)
      for _ = 1, 10 do
        local values = { [n] = math.random(1, 12), [m] = math.random(0, 12) }
        values[i] = math.random(0, values[n] - 1)
        local value = evaluate_expected(values)
        assert.equal(value, evaluate_size(size, values))
        assert.is_true(evaluate_size(lower_bound, values) <= value and value <= evaluate_size(upper_bound, values))
        assert.is_true(value >= 0 or not Size.is_provable(size))
      end
    end
  end)
end)
