-- Assigns offsets to tensors in one arena. Two tensors may overlap if their lifetimes are disjoint.
local Diagnostic = require("gen.support.diagnostic")
local Limits = require("gen.support.limits")
local List = require("gen.support.list")
local Occupancy = require("gen.schedule.memory.occupancy")
local Size = require("gen.ir.size")
local Storage = require("gen.ir.storage")

local Arena = {}

local ALIGNMENT = 64
-- Comparing all pairs of dynamic sizes would take quadratic time.
local MAX_SIZE_CLASSES_SEARCHED = 64

---@class Lifetime
---@field tensor Tensor
---@field first integer
---@field last number
---@field bytes Size?
---@field offset Size?

---@class Arena
---@field offsets table<Tensor, Size>
---@field shapes Size[][] The shapes of its tensors, including halos.

---@param bytes Size
---@return Size
function Arena.align_size(bytes)
  return Size.ceil_div(bytes, ALIGNMENT) * ALIGNMENT
end

-- A tensor of static size takes the first gap between the tensors that are live at the same time.
local function allocate_in_gap(lifetime, occupancy)
  lifetime.offset = occupancy:find_first_gap(lifetime, lifetime.bytes)
  if lifetime.bytes > Limits.ARENA_BYTES - lifetime.offset then
    Diagnostic.raise("the tensors that are alive at once would take more than 2^62 bytes, the limit")
  end
  occupancy:reserve(lifetime, lifetime.offset, lifetime.bytes)
  return lifetime.offset + lifetime.bytes
end

-- No gap is safe for all values of a dynamic size, so such a tensor reuses a slot that is provably large enough. A size
-- class holds the slots of one size.
local function allocate_in_slot(lifetime, pool, end_offset)
  local bytes, best_class, slot_index = Size.bound_over_iterations(Storage.count_bytes(lifetime.tensor)), nil, nil
  if not pool.size_class_by_bytes[bytes] then
    pool.size_class_by_bytes[bytes] = { bytes = bytes, slots = {}, taken = Occupancy.new(pool.max_start_time) }
    table.insert(pool.size_classes, pool.size_class_by_bytes[bytes])
  end
  local exact_class, recent_classes =
    pool.size_class_by_bytes[bytes],
    List.slice(pool.size_classes, math.max(#pool.size_classes - MAX_SIZE_CLASSES_SEARCHED, 0) + 1)
  for _, size_class in ipairs(List.extend(recent_classes, { exact_class })) do
    local free_index = Size.is_provable(size_class.bytes - bytes) and size_class.taken:find_first_gap(lifetime, 1)
    local slot = free_index and size_class.slots[free_index + 1]
    if slot and (not best_class or slot.number < best_class.slots[slot_index + 1].number) then
      best_class, slot_index = size_class, free_index
    end
  end
  if not best_class then
    best_class, slot_index, pool.count = exact_class, #exact_class.slots, pool.count + 1
    exact_class.slots[slot_index + 1], end_offset =
      { offset = end_offset, number = pool.count }, end_offset + lifetime.bytes
  end
  best_class.taken:reserve(lifetime, slot_index, 1)
  lifetime.offset = best_class.slots[slot_index + 1].offset
  return end_offset
end

---@param stages Lifetime[][] The tensors of a later stage never move those of an earlier one.
---@param has_stamp boolean? Reserves the start of the arena for the stamp of runtime/kernel/opf_call_order.h.
---@return Arena arena, Size[] sizes Its size after each stage.
function Arena.plan(stages, has_stamp)
  local arena, max_start_time, end_offset = { offsets = {}, shapes = {} }, 0, has_stamp and ALIGNMENT or 0
  for _, lifetime in ipairs(List.concat(table.unpack(stages))) do
    max_start_time = math.max(max_start_time, lifetime.first)
  end
  local occupancy, pool =
    Occupancy.new(max_start_time),
    { max_start_time = max_start_time, size_classes = {}, size_class_by_bytes = {}, count = 0 }
  occupancy:reserve({ first = 0, last = math.huge }, 0, end_offset)
  local sizes = List.map(stages, function(lifetimes, stage)
    stages[stage] = List.sort_by(lifetimes, function(lifetime)
      lifetime.bytes = Arena.align_size(Size.bound_over_iterations(Storage.count_bytes(lifetime.tensor)))
      return -Size.estimate(lifetime.bytes)
    end)
    for _, lifetime in ipairs(stages[stage]) do
      end_offset = Size.to_integer(lifetime.bytes) and math.max(end_offset, allocate_in_gap(lifetime, occupancy))
        or end_offset
    end
    return end_offset
  end)
  return arena,
    List.map(stages, function(lifetimes, stage)
      for _, lifetime in ipairs(lifetimes) do
        end_offset = lifetime.offset and end_offset or allocate_in_slot(lifetime, pool, end_offset)
        arena.offsets[lifetime.tensor] = lifetime.offset
        table.insert(
          arena.shapes,
          List.map(List.pluck(Storage.list_axes(lifetime.tensor), "size"), Size.bound_over_iterations)
        )
      end
      return Size.max(pool.count > 0 and end_offset or sizes[stage], ALIGNMENT)
    end)
end

return Arena
