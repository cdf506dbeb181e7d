-- For LUA_INIT: reverses the order of `pairs`. That order depends on addresses, so output that relies on it would
-- otherwise change only intermittently.
local original_pairs = pairs

function _G.pairs(map)
  local keys = {}
  for key in original_pairs(map) do
    keys[#keys + 1] = key
  end
  return function()
    local key = table.remove(keys)
    return key, map[key]
  end
end
