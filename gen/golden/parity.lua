-- Checks every value of a large result against its tolerance, with one stored bit per value.
--
-- Recording rounds each value to a grid whose step is twice the tolerance, and stores the parity of its grid index. A
-- later value within the tolerance is nearer to the recorded grid point than to any other of that parity, so it gives
-- the same index; one that differs by three times the tolerance never does. A checksum of each block's indices
-- distinguishes the two cases.
local List = require("gen.support.list")
local Values = require("gen.golden.values")

local Parity = { BLOCK_LENGTH = 1024 }

---@class ParityBlock
---@field checksum string The checksum of the grid indices.
---@field parities string Four bits per hexadecimal digit, least significant bit first.

-- Slightly above 2, to allow for rounding errors and for the curvature of the logarithm.
local STEP_PER_TOLERANCE = 2.02

-- A scaled tolerance is proportional to magnitudes above 1, so the grid is logarithmic in that range.
local function get_coordinate(tensor, value)
  local tolerance, magnitude = tensor.tolerance, math.abs(value)
  if not tensor.is_scaled then
    return value / (STEP_PER_TOLERANCE * tolerance)
  end
  local log_scaled = magnitude > 1 and (value < 0 and -1 or 1) * (1 + math.log(magnitude)) or value
  return log_scaled / (-STEP_PER_TOLERANCE * math.log(1 - math.min(tolerance, 0.99)))
end

-- `round(coordinate, offset)` returns the grid index of a finite coordinate; `offset` is zero-based within the block.
local function checksum_block(tensor, bytes, first, last, round)
  return Values.compute_checksum(table.concat(List.build(last - first + 1, function(element_index)
    local coordinate = get_coordinate(tensor, Values.read_element(tensor.type, bytes, first + element_index - 1))
    local is_finite = coordinate - coordinate == 0
    return coordinate ~= coordinate and "nan"
      or string.pack("<d", is_finite and round(coordinate, element_index - 1) + 0.0 or coordinate)
  end)))
end

local function get_block_range(block_index, element_count)
  return (block_index - 1) * Parity.BLOCK_LENGTH, math.min(block_index * Parity.BLOCK_LENGTH, element_count) - 1
end

---@param tensor StoredTensor Its tolerance must be positive.
---@param bytes string
---@param element_count integer
---@return ParityBlock[]
function Parity.record(tensor, bytes, element_count)
  return List.build(math.ceil(element_count / Parity.BLOCK_LENGTH), function(block_index)
    local first, last = get_block_range(block_index, element_count)
    local digits = List.build((last - first) // 4 + 1, function()
      return 0
    end)
    local checksum = checksum_block(tensor, bytes, first, last, function(coordinate, offset)
      local index, digit = (coordinate + 0.5) // 1, offset // 4 + 1
      digits[digit] = digits[digit] | math.tointeger(index % 2) << offset % 4
      return index
    end)
    return { checksum = checksum, parities = ("%x"):rep(#digits):format(table.unpack(digits)) }
  end)
end

---@param tensor StoredTensor
---@param bytes string
---@param element_count integer
---@return {first: integer, last: integer}[] ranges The blocks in which a value exceeds its tolerance.
function Parity.find_changes(tensor, bytes, element_count)
  return List.filter_map(tensor.blocks or {}, function(block, block_index)
    local first, last = get_block_range(block_index, element_count)
    local checksum = checksum_block(tensor, bytes, first, last, function(coordinate, offset)
      local parity = tonumber(block.parities:sub(offset // 4 + 1, offset // 4 + 1), 16) >> offset % 4 & 1
      return (coordinate - parity + 1) // 2 * 2 + parity
    end)
    return checksum ~= block.checksum and { first = first, last = last } or nil
  end)
end

return Parity
