-- Converts user text to C comments, string literals and unique identifiers that are valid in C and C++.
local List = require("gen.support.list")
local ReservedNames = require("gen.support.reserved_names")
local split_words = require("pl.stringx").split

---@class Identifiers
---@field private taken table<string, true>
---@field private patterns string[]
---@field private counts table<string, integer>
---@field given string[] The allocated identifiers, in allocation order.
local Identifiers = {}
Identifiers.__index = Identifiers

-- Identifiers are repeated throughout the generated code, and kernel names are also used as file names.
local MAX_NAME_BYTES, MAX_KERNEL_NAME_BYTES, MAX_COMMENT_BYTES = 1000, 200, 2000

-- The suffixes appended to a kernel name in the functions, types and macros of its header.
local PUBLIC_SUFFIXES = split_words([[
  args tensors init prepare forward backward release train_step train_gradients train_update
  prepared_size workspace_size forward_workspace_size optimizer_size gradients_size tensor_count
]])

local function matches_any(name, patterns)
  return List.find(patterns, function(pattern)
    return name:find(pattern)
  end)
end

---@param reserved string[]
---@return Identifiers
function Identifiers.new(reserved)
  return setmetatable({ taken = List.to_set(reserved), patterns = {}, counts = {}, given = {} }, Identifiers)
end

---Creates the namespace of a function body, whose variables must not shadow the functions that it calls.
---@param math_functions string[] Each is reserved with and without the suffix `f`.
---@return Identifiers
function Identifiers.new_local_scope(math_functions)
  local identifiers = Identifiers.new(ReservedNames.LOCALS)
  for _, name in ipairs(math_functions) do
    identifiers.taken[name], identifiers.taken[name .. "f"] = true, true
  end
  identifiers.patterns = ReservedNames.LOCAL_PATTERNS
  return identifiers
end

local function is_size_macro(name)
  return (name:find("_SIZE$") or name:find("_COUNT$"))
    and List.find(PUBLIC_SUFFIXES, function(suffix)
      return name:find("^[%u%d_]+_" .. suffix:upper() .. "$")
    end)
end

---@param text string
---@return string
function Identifiers.sanitize(text)
  local name = text:gsub("[\194-\244][\128-\191]*", "_"):gsub("[^%w_]", "_"):sub(1, MAX_NAME_BYTES)
  local is_unsafe = not name:find("^[%a_]") or matches_any(name, ReservedNames.PATTERNS) or is_size_macro(name)
  return is_unsafe and "v_" .. name or ReservedNames.WORDS[name] and name .. "_" or name
end

---@param text string
---@return string
function Identifiers:allocate(text)
  local base = Identifiers.sanitize(text)
  base = matches_any(base, self.patterns) and "v_" .. base or base
  local name = base
  while self.taken[name] or ReservedNames.WORDS[name] do
    self.counts[base] = (self.counts[base] or 0) + 1
    name = base .. (#base == 1 and "" or "_") .. self.counts[base]
  end
  self.taken[name], self.given[#self.given + 1] = true, name
  return name
end

local function sort_unchanged_first(items, is_available)
  return List.sort_by(items, function(item)
    return Identifiers.sanitize(item.name) == item.name and is_available(item.name) and 0 or 1
  end)
end

---Allocates names that need no sanitizing or suffix first, so that they are preserved.
---@param items {name: string}[]
---@return table<table, string>
function Identifiers:allocate_all(items)
  local names = {}
  for _, item in
    ipairs(sort_unchanged_first(items, function(name)
      return not self.taken[name]
    end))
  do
    names[item] = self:allocate(item.name)
  end
  return names
end

-- Symbols are lowercased, because macro names are uppercased and some file systems are case-insensitive.
local function list_public_symbols(kernel_name)
  local stem = kernel_name:lower()
  return List.map(List.concat({ "" }, PUBLIC_SUFFIXES), function(suffix)
    return stem .. "_" .. suffix
  end)
end

---Assigns kernel names such that no file, function, type or macro names collide.
---@param kernels {name: string}[]
---@return table<table, string>
function Identifiers.assign_kernel_names(kernels)
  local names, used_symbols, counts = {}, {}, {}
  local system_names = List.to_set(List.concat(ReservedNames.HEADERS, ReservedNames.STEMS))
  local function is_available(name)
    return not (
      system_names[name]
      or name:find("intrin$")
      or List.find(list_public_symbols(name), function(symbol)
        return used_symbols[symbol]
      end)
    )
  end
  for _, kernel in ipairs(sort_unchanged_first(kernels, is_available)) do
    local base = Identifiers.sanitize(kernel.name):sub(1, MAX_KERNEL_NAME_BYTES)
    base = (base == "_" or base:lower() == "opf") and "v_" .. base or base
    local name = base
    while not is_available(name) do
      counts[base] = (counts[base] or 0) + 1
      name = base .. "_" .. counts[base]
    end
    for _, symbol in ipairs(list_public_symbols(name)) do
      used_symbols[symbol] = true
    end
    names[kernel] = name
  end
  return names
end

-- Compilers warn about invalid UTF-8 and bidirectional control characters.
local function replace_unprintable(text)
  return (
    text:gsub("[\128-\255][\128-\191]*", function(character)
      return utf8.len(character) ~= 1 and "_"
        or (character:find("^\226\128[\142\143\168-\174]") or character:find("^\226\129[\166-\169]")) and " "
    end)
  )
end

---@param text string
---@return string comment A C comment, escaped so that no part of `text` is parsed as code.
function Identifiers.escape_comment(text)
  text = #text > MAX_COMMENT_BYTES and text:sub(1, MAX_COMMENT_BYTES) .. "..." or text
  local escaped = replace_unprintable(text):gsub("[%c\\]", " "):gsub("%*/", "* /"):gsub("/%*", "/ *"):gsub("%?", "? ")
  return "/* " .. escaped .. " */"
end

---@param text string
---@return string literal A quoted C string literal with the same bytes as `text`.
function Identifiers.quote_string(text)
  return '"'
    .. text:gsub('[%c\\"?\128-\255]', function(character)
      return ("\\%03o"):format(character:byte())
    end)
    .. '"'
end

return Identifiers
