-- The stored representation of a tensor in a golden, and its comparison with a new result.
local DType = require("gen.ir.dtype")
local List = require("gen.support.list")
local Parity = require("gen.golden.parity")
local SizePrinter = require("gen.ir.size_printer")
local Values = require("gen.golden.values")

local StoredTensor = {}

---@alias Stage "given"|"result"|"trained"

---@class StoredTensor
---@field stage Stage
---@field name string
---@field type TypeName
---@field shape integer[]
---@field values number[] All elements, one period of a large input, or one sample per run of a large result.
---@field tolerance number? The tolerance of a result.
---@field is_scaled boolean? True if the tolerance is multiplied by `max(1, abs(value))`.
---@field run integer? The length of each run of a large result.
---@field sums number[]? The sum of each run.
---@field checksum string? The checksum of a large result's bytes.
---@field blocks ParityBlock[]? Set for a large result with a positive tolerance.

---The maximum number of values stored per tensor. It is prime, so that an input's period does not align with an axis.
StoredTensor.MAX_VALUE_COUNT = 8191

local MAX_REPORTED_CHANGES = 3

---@param shape integer[]
---@return integer
function StoredTensor.count_elements(shape)
  local count = 1
  for _, size in ipairs(shape) do
    count = count * size
  end
  return count
end

---@param tensor StoredTensor
---@return string
function StoredTensor.format_name(tensor)
  return ("'%s'%s"):format(tensor.name, tensor.stage == "trained" and " after training" or "")
end

---@param tensor StoredTensor
---@return string
function StoredTensor.format_declaration(tensor)
  return tensor.type .. SizePrinter.format_shape(tensor.shape)
end

---@param tensor StoredTensor
---@return TypeName
function StoredTensor.get_sum_type(tensor)
  return tensor.type == "f32" and "f32" or "f64"
end

-- Returns the flat indices of a run's first, last and sampled elements. The sample's offset varies across vector lanes.
local function get_run_indices(tensor, run_index)
  local first = (run_index - 1) * (tensor.run or 1)
  local length = math.min(tensor.run or 1, StoredTensor.count_elements(tensor.shape) - first)
  return first, first + length - 1, first + (run_index * run_index // 7) % length
end

local function sum_range(tensor, bytes, first, last)
  local sum, magnitude_sum = 0.0, 0.0
  for flat_index = first, last do
    local value = Values.read_element(tensor.type, bytes, flat_index)
    sum, magnitude_sum = sum + value, magnitude_sum + math.max(1, math.abs(value))
  end
  return Values.round_to_type(StoredTensor.get_sum_type(tensor), sum), magnitude_sum
end

---@param tensor StoredTensor Updated in place with the values from `bytes`.
---@param bytes string
---@param stores_all_values boolean?
function StoredTensor.store_values(tensor, bytes, stores_all_values)
  local count = StoredTensor.count_elements(tensor.shape)
  local stored_count = stores_all_values and count or math.min(count, StoredTensor.MAX_VALUE_COUNT)
  if stored_count < count and tensor.stage ~= "given" then
    tensor.run, tensor.checksum = math.ceil(count / (StoredTensor.MAX_VALUE_COUNT // 2)), Values.compute_checksum(bytes)
    tensor.blocks = (tensor.tolerance or 0) > 0 and Parity.record(tensor, bytes, count) or nil
    stored_count = math.ceil(count / tensor.run)
    tensor.sums = List.build(stored_count, function(run_index)
      return (sum_range(tensor, bytes, get_run_indices(tensor, run_index)))
    end)
  end
  tensor.values = List.build(stored_count, function(run_index)
    return Values.read_element(tensor.type, bytes, select(3, get_run_indices(tensor, run_index)))
  end)
end

---@param tensor StoredTensor An input.
---@return string
function StoredTensor.to_bytes(tensor)
  local period = table.concat(List.map(tensor.values, function(value)
    return Values.to_bytes(tensor.type, value)
  end))
  local length = StoredTensor.count_elements(tensor.shape) * DType.info[tensor.type].bytes
  return length == 0 and "" or period:rep(length // #period) .. period:sub(1, length % #period)
end

local function format_element(tensor, flat_index)
  local index = {}
  for axis = #tensor.shape, 1, -1 do
    index[axis], flat_index = flat_index % tensor.shape[axis], flat_index // tensor.shape[axis]
  end
  return tensor.name .. SizePrinter.format_shape(index)
end

local function is_finite(value)
  return value - value == 0
end

-- Returns the absolute error divided by `tolerance`.
local function compute_error_ratio(expected, actual, tolerance)
  if expected == actual or (expected ~= expected and actual ~= actual) then
    return 0
  end
  return tolerance > 0 and is_finite(expected) and is_finite(actual) and math.abs(actual - expected) / tolerance
    or math.huge
end

local function format_error_ratio(error_ratio)
  return error_ratio < math.huge and (", %.3g times the bound"):format(error_ratio) or ""
end

local function format_value_change(tensor, change)
  local type_name, expected, actual = tensor.type, change.expected, change.actual
  local has_ulps = DType.is_float(type_name) and is_finite(expected) and is_finite(actual)
  return ("%s: expected %s, got %s%s%s"):format(
    format_element(tensor, change.position),
    Values.format_value(type_name, expected),
    Values.format_value(type_name, actual),
    has_ulps and (", off by %.0f ulp"):format(Values.compute_ulp_distance(type_name, expected, actual)) or "",
    format_error_ratio(change.share)
  )
end

local function format_sum_change(tensor, change)
  return ("the sum from %s to %s: expected %s, got %s%s"):format(
    format_element(tensor, change.position),
    format_element(tensor, change.last),
    Values.format_value(StoredTensor.get_sum_type(tensor), change.expected),
    Values.format_value(StoredTensor.get_sum_type(tensor), change.actual),
    format_error_ratio(change.share)
  )
end

local function find_changes(tensor, bytes, tolerance, is_exact)
  local value_changes, sum_changes = {}, {}
  for run_index, expected in ipairs(tensor.values) do
    local first, last, flat_index = get_run_indices(tensor, run_index)
    local actual = Values.read_element(tensor.type, bytes, flat_index)
    local error_ratio =
      compute_error_ratio(expected, actual, tolerance * (tensor.is_scaled and math.max(1, math.abs(expected)) or 1))
    error_ratio = is_exact and actual == 0 and 1 / actual ~= 1 / expected and math.huge or error_ratio
    value_changes[#value_changes + 1] = error_ratio > 1
        and { position = flat_index, expected = expected, actual = actual, share = error_ratio }
      or nil
    if tensor.sums then
      local sum, magnitude_sum = sum_range(tensor, bytes, first, last)
      error_ratio = compute_error_ratio(
        tensor.sums[run_index],
        sum,
        tolerance * (tensor.is_scaled and magnitude_sum or last - first + 1)
      )
      sum_changes[#sum_changes + 1] = error_ratio > 1
          and { position = first, last = last, expected = tensor.sums[run_index], actual = sum, share = error_ratio }
        or nil
    end
  end
  return #value_changes > 0 and value_changes or sum_changes,
    #value_changes > 0 and format_value_change or format_sum_change
end

local function compare_unstored_values(tensor, bytes, tolerance)
  local format = "%s differs in values that are not stored%s; record it with --whole to see which"
  if tolerance == 0 then
    return tensor.checksum
        and tensor.checksum ~= Values.compute_checksum(bytes)
        and format:format(StoredTensor.format_name(tensor), "")
      or nil
  end
  local ranges = Parity.find_changes(tensor, bytes, StoredTensor.count_elements(tensor.shape))
  local location = ranges[1]
    and (", in %d of %d blocks, first between %s and %s"):format(
      #ranges,
      #tensor.blocks,
      format_element(tensor, ranges[1].first),
      format_element(tensor, ranges[1].last)
    )
  return location and format:format(StoredTensor.format_name(tensor), location)
end

---@param tensor StoredTensor A result.
---@param bytes string The actual result.
---@param is_exact boolean?
---@return string? report Nil if `bytes` matches `tensor`.
function StoredTensor.compare(tensor, bytes, is_exact)
  local tolerance = not is_exact and tensor.tolerance or 0
  local changes, format_change = find_changes(tensor, bytes, tolerance, is_exact)
  if #changes == 0 then
    return compare_unstored_values(tensor, bytes, tolerance)
  end
  table.sort(changes, function(a, b)
    return a.share > b.share or (a.share == b.share and a.position < b.position)
  end)
  local lines = List.build(math.min(#changes, MAX_REPORTED_CHANGES), function(index)
    return "  " .. format_change(tensor, changes[index])
  end)
  return ("%s differs in %d of %d %s:\n%s"):format(
    StoredTensor.format_name(tensor),
    #changes,
    #tensor.values,
    tensor.run and "runs of values" or "values",
    table.concat(lines, "\n")
  )
end

return StoredTensor
