-- Records which ranges of a resource are allocated at which times. It is a segment tree over time whose nodes hold
-- merged ranges, so a search examines only a few lists, regardless of the number of live tensors.

---@class Occupancy
---@field private max_start_time integer
---@field private covering_ranges table<integer, integer[]> By node: the ranges allocated during its entire interval.
---@field private overlapping_ranges table<integer, integer[]> By node: the ranges allocated at any time in its interval, excluding
---those of its ancestors.
local Occupancy = {}
Occupancy.__index = Occupancy

---@param max_start_time integer No live range starts later.
---@return Occupancy
function Occupancy.new(max_start_time)
  return setmetatable({ max_start_time = max_start_time, covering_ranges = {}, overlapping_ranges = {} }, Occupancy)
end

-- `ranges` is a flat, sorted list of alternating start and end offsets.
local function find_first_ending_after(ranges, offset)
  local low, high = 0, #ranges // 2
  while low < high do
    local middle = (low + high) // 2
    if ranges[2 * middle + 2] > offset then
      high = middle
    else
      low = middle + 1
    end
  end
  return 2 * low + 1
end

local function insert_range(lists, node, start, stop)
  local ranges = lists[node] or {}
  local first = find_first_ending_after(ranges, start - 1)
  local next_index, count = first, #ranges
  while next_index < count and ranges[next_index] <= stop do
    start, stop, next_index =
      math.min(start, ranges[next_index]), math.max(stop, ranges[next_index + 1]), next_index + 2
  end
  if next_index ~= first + 2 then
    table.move(ranges, next_index, count + math.max(next_index - first - 2, 0), first + 2)
  end
  lists[node], ranges[first], ranges[first + 1] = ranges, start, stop
end

local function visit_nodes(node, low, high, live_range, visit)
  if low <= live_range.last and live_range.first <= high then
    local is_covered = live_range.first <= low and high <= live_range.last
    visit(node, is_covered)
    if not is_covered then
      visit_nodes(2 * node, low, (low + high) // 2, live_range, visit)
      visit_nodes(2 * node + 1, (low + high) // 2 + 1, high, live_range, visit)
    end
  end
end

---@param live_range {first: integer, last: number}
---@param start integer
---@param length integer
function Occupancy:reserve(live_range, start, length)
  if length > 0 then
    visit_nodes(1, 0, self.max_start_time, live_range, function(node, is_covered)
      insert_range(self.overlapping_ranges, node, start, start + length)
      if is_covered then
        insert_range(self.covering_ranges, node, start, start + length)
      end
    end)
  end
end

---@param live_range Lifetime
---@param length integer
---@return integer start The offset of the first gap of at least `length` that is free throughout `live_range`.
function Occupancy:find_first_gap(live_range, length)
  local lists, start = {}, 0
  visit_nodes(1, 0, self.max_start_time, live_range, function(node, is_covered)
    lists[#lists + 1] = (is_covered and self.overlapping_ranges or self.covering_ranges)[node]
  end)
  repeat
    local previous_start = start
    for _, ranges in ipairs(lists) do
      local index = find_first_ending_after(ranges, start)
      while ranges[index] and ranges[index] < start + length do
        start, index = ranges[index + 1], index + 2
      end
    end
  until start == previous_start
  return start
end

return Occupancy
