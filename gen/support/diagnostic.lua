-- Diagnostics: errors caused by invalid input, printed as `FILE:LINE:COLUMN: message`.
local Diagnostic = {}

---@alias SourceLocation fun(): string Lazily computes `FILE:LINE:COLUMN`.

---@class Diagnostic
---@field message string
---@field cause string? The original message, before any caller added context.
---@field location SourceLocation?
local meta = {
  __tostring = function(diagnostic)
    local text = (diagnostic.location and diagnostic.location() or "opforge") .. ": " .. diagnostic.message
    -- Escape control characters, so that input cannot inject terminal escape sequences.
    return (text:gsub("[\0-\8\11-\31\127]", function(control)
      return ("\\x%02x"):format(control:byte())
    end))
  end,
}

---@param value any
---@return boolean
function Diagnostic.is_diagnostic(value)
  return getmetatable(value) == meta
end

---@param location SourceLocation?
---@param format string
---@return any never
function Diagnostic.raise_at(location, format, ...)
  error(setmetatable({ location = location, message = format:format(...) }, meta))
end

---Raises a diagnostic whose location is set by the nearest enclosing `Diagnostic.call_with_location`.
---@param format string
---@return any never
function Diagnostic.raise(format, ...)
  return Diagnostic.raise_at(nil, format, ...)
end

-- Converts Lua's out-of-memory and stack overflow errors to diagnostics. Valid input can cause them by combining
-- several kinds of nesting, or under a memory limit.
local function diagnose_resource_error(error_value)
  local message = error_value == "not enough memory" and "there is not enough memory for this input"
    or type(error_value) == "string"
      and error_value:find("^[^\n]*stack overflow")
      and "blocks, calls and expressions are nested too deeply here"
  return message and setmetatable({ message = message }, meta)
end

---A message handler for `xpcall`: appends a traceback to any error that is not a diagnostic.
---@param error_value any
---@return any
function Diagnostic.add_traceback(error_value)
  return diagnose_resource_error(error_value)
    or (Diagnostic.is_diagnostic(error_value) or tostring(error_value):find("stack traceback")) and error_value
    or debug.traceback(tostring(error_value), 2)
end

---Calls `action`. A diagnostic without a location is passed to `amend` before it is rethrown.
---@param amend fun(fault: Diagnostic)
---@param action function
---@return any ...
function Diagnostic.call_with_amendment(amend, action, ...)
  local results = table.pack(xpcall(action, Diagnostic.add_traceback, ...))
  if results[1] then
    return table.unpack(results, 2, results.n)
  end
  -- Lua does not call the message handler for out-of-memory errors.
  local result = diagnose_resource_error(results[2]) or results[2]
  if Diagnostic.is_diagnostic(result) and not result.location then
    amend(result)
  end
  error(result, 0)
end

---Calls `action`, converting an out-of-memory error to a diagnostic.
---@param action function
---@return any ...
function Diagnostic.call_with_memory_guard(action, ...)
  return Diagnostic.call_with_amendment(function() end, action, ...)
end

---@param location SourceLocation?
---@param action function
---@return any ...
function Diagnostic.call_with_location(location, action, ...)
  if not location then
    return action(...)
  end
  return Diagnostic.call_with_amendment(function(diagnostic)
    diagnostic.location = location
  end, action, ...)
end

local MAX_SUGGESTION_LENGTH = 100

-- Transposing adjacent characters is the most common typo, so it costs slightly less than other edits.
local TRANSPOSITION_COST = 0.9

local function compute_edit_distance(a, b)
  local rows = {}
  for i = 0, #a do
    rows[i] = { [0] = i }
    for j = 1, #b do
      local best = j
      if i > 0 then
        local substitution_cost = a:byte(i) == b:byte(j) and 0 or 1
        best = math.min(rows[i - 1][j] + 1, rows[i][j - 1] + 1, rows[i - 1][j - 1] + substitution_cost)
        if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
          best = math.min(best, rows[i - 2][j - 2] + TRANSPOSITION_COST)
        end
      end
      rows[i][j] = best
    end
  end
  return rows[#a][#b]
end

---@param word string
---@param candidates string[]
---@return string hint `; did you mean 'x'?`, or an empty string if no candidate is similar to `word`.
function Diagnostic.format_suggestion(word, candidates)
  local limit = math.min(1 + #word // 3, 3)
  local best, min_distance = nil, limit + 1
  for _, candidate in ipairs(#word <= MAX_SUGGESTION_LENGTH and candidates or {}) do
    if math.abs(#candidate - #word) < min_distance then
      local distance = compute_edit_distance(word:lower(), candidate:lower())
      if distance < min_distance and math.ceil(distance) <= limit and distance < #word then
        best, min_distance = candidate, distance
      end
    end
  end
  return best and ("; did you mean '%s'?"):format(best) or ""
end

return Diagnostic
