-- Order-preserving array functions, which keep the generated code deterministic.
local List = {}

---@generic T, U
---@param items T[]
---@param transform fun(item: T, index: integer): U Must not return nil.
---@return U[]
function List.map(items, transform)
  local result = {}
  for index, item in ipairs(items) do
    local value = transform(item, index)
    if value == nil then
      error("List.map: transform returned nil; use List.filter_map to omit items", 2)
    end
    result[index] = value
  end
  return result
end

---@generic T, U
---@param items T[]
---@param transform fun(item: T, index: integer): U? A nil result is omitted.
---@return U[]
function List.filter_map(items, transform)
  local result = {}
  for index, item in ipairs(items) do
    result[#result + 1] = transform(item, index)
  end
  return result
end

---@generic T
---@param items T[]
---@param predicate fun(item: T, index: integer): any
---@return T[]
function List.filter(items, predicate)
  return List.filter_map(items, function(item, index)
    return predicate(item, index) and item or nil
  end)
end

---@generic T
---@param items T[]
---@param predicate fun(item: T, index: integer): any
---@return T?, integer?
function List.find(items, predicate)
  for index, item in ipairs(items) do
    if predicate(item, index) then
      return item, index
    end
  end
end

---@generic T
---@param items T[]
---@param predicate fun(item: T, index: integer): any
---@return boolean
function List.all(items, predicate)
  for index, item in ipairs(items) do
    if not predicate(item, index) then
      return false
    end
  end
  return true
end

---@param items any[]
---@param value any
---@return integer?
function List.index_of(items, value)
  for index, item in ipairs(items) do
    if item == value then
      return index
    end
  end
end

---@param items any[]
---@param excluded any
---@return any[]
function List.without(items, excluded)
  return List.filter(items, function(item)
    return item ~= excluded
  end)
end

---@param a any[]
---@param b any[]
---@return boolean
function List.equals(a, b)
  return #a == #b and List.all(a, function(item, index)
    return item == b[index]
  end)
end

---@param items any[]
---@param new_items any[]
---@return any[] items
function List.extend(items, new_items)
  return table.move(new_items, 1, #new_items, #items + 1, items)
end

---@param ... any[]
---@return any[]
function List.concat(...)
  local result = {}
  for _, items in ipairs({ ... }) do
    List.extend(result, items)
  end
  return result
end

---@param items any[]
---@param first integer
---@param last integer?
---@return any[]
function List.slice(items, first, last)
  return table.move(items, first, last or #items, 1, {})
end

---@generic T
---@param items T[]
---@return T[]
function List.unique(items)
  local seen = {}
  return List.filter(items, function(item)
    local is_new = not seen[item]
    seen[item] = true
    return is_new
  end)
end

---@param items any[]
---@return table<any, true>
function List.to_set(items)
  local result = {}
  for _, item in ipairs(items) do
    result[item] = true
  end
  return result
end

---@param items table[]
---@param key string|integer
---@return any[]
function List.pluck(items, key)
  return List.filter_map(items, function(item)
    return item[key]
  end)
end

---@generic T
---@param count integer
---@param create_item fun(index: integer): T
---@return T[]
function List.build(count, create_item)
  local result = {}
  for index = 1, count do
    result[index] = create_item(index)
  end
  return result
end

---Returns a stably sorted copy of `items`.
---@generic T
---@param items T[]
---@param get_key fun(item: T): number|string
---@return T[]
function List.sort_by(items, get_key)
  local entries = List.map(items, function(item, index)
    return { item = item, key = get_key(item), position = index }
  end)
  table.sort(entries, function(a, b)
    if a.key ~= b.key then
      return a.key < b.key
    end
    return a.position < b.position
  end)
  return List.pluck(entries, "item")
end

---@generic T
---@param items T[]
---@param get_cost fun(item: T): number
---@return T? item The first item with the minimum cost.
function List.min_by(items, get_cost)
  local best, min_cost = nil, math.huge
  for _, item in ipairs(items) do
    local item_cost = get_cost(item)
    if best == nil or item_cost < min_cost then
      best, min_cost = item, item_cost
    end
  end
  return best
end

---@param map table<string, any>
---@return string[] sorted
function List.sorted_keys(map)
  local keys = {}
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return keys
end

return List
