-- The 64-bit FNV-1a hash, for short strings.
local OFFSET_BASIS, PRIME = 0xcbf29ce484222325, 0x100000001b3

---@param text string
---@return integer
local function hash_text(text)
  local hash = OFFSET_BASIS
  for index = 1, #text do
    hash = (hash ~ text:byte(index)) * PRIME
  end
  return hash
end

return hash_text
