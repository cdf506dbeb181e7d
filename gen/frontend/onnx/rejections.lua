-- Collects the nodes of a model that cannot be imported, and reports each cause once.
local Diagnostic = require("gen.support.diagnostic")
local List = require("gen.support.list")
local Size = require("gen.ir.size")

---@class Rejections
---@field causes {subject: string, cause: string, message: string, example: string, count: integer}[]
---@field private by_key table<string, table>
local Rejections = {}
Rejections.__index = Rejections

local MAX_NAME_BYTES = 80
local REEXPORT_REMEDY = "export the model without it, or call the model from a spec whose `outputs` end before it"
-- Each entry is a Lua pattern that matches a cause, and the suggested remedy.
local REMEDIES = {
  { "^the op is not supported in opset", "convert the model to a later opset" },
  { "^the op is not supported", REEXPORT_REMEDY },
  { "is not supported$", REEXPORT_REMEDY },
  { "f16 is for storage only", "export the model in float32" },
  { "depends on the values of", "export the model with that input as a constant" },
}

---@return Rejections
function Rejections.new()
  return setmetatable({ causes = {}, by_key = {} }, Rejections)
end

---@param label string The op, or `input` or `output`, and then a quoted name.
---@param diagnostic {message: string, cause: string?} Its `cause` omits the shapes of the node's operands.
function Rejections:add(label, diagnostic)
  local subject, name = label:match("^(%S*) (.*)$")
  local cause = diagnostic.cause or diagnostic.message
  -- Causes that differ only in tensor names or shapes share a key.
  local key = subject .. " " .. cause:gsub("%b[]", ""):gsub("values of '.*'", ""):gsub("output '.*'", "")
  if not self.by_key[key] then
    local example = #name > MAX_NAME_BYTES and name:sub(1, MAX_NAME_BYTES) .. "...'" or name
    self.by_key[key] = { subject = subject, cause = cause, message = diagnostic.message, example = example, count = 0 }
    table.insert(self.causes, self.by_key[key])
  end
  self.by_key[key].count = self.by_key[key].count + 1
end

local function suggest_remedy(cause, size_names)
  local sizes = cause:match("run[ -]time size (.*)") or cause:match("(.*) is only known at run time")
  local options = List.filter_map(sizes and size_names or {}, function(name)
    return sizes:find(name, 1, true) and ("--dim %s=N"):format(name) or nil
  end)
  local remedy = List.find(REMEDIES, function(candidate)
    return cause:find(candidate[1])
  end)
  return #options > 0 and "; fix it with " .. table.concat(options, " ") or remedy and "; " .. remedy[2] or ""
end

---@param file string
---@param inputs table[] The model's input tensors, whose dynamic sizes `--dim` could fix.
function Rejections:raise(file, inputs)
  local size_names = {}
  for _, tensor in ipairs(inputs) do
    for _, size in ipairs(tensor.shape or {}) do
      List.extend(size_names, List.pluck(Size.find_atoms(size, "symbol"), "name"))
    end
  end
  local lines = List.map(self.causes, function(entry)
    return ("%s %s%s: %s%s"):format(
      entry.subject,
      entry.example,
      entry.count > 1 and (" and %d more (%d in all)"):format(entry.count - 1, entry.count) or "",
      entry.message,
      suggest_remedy(entry.cause, List.unique(size_names))
    )
  end)
  local heading = #lines > 1 and ("the model is rejected for %d reasons:\n  "):format(#lines) or ""
  Diagnostic.raise_at(function()
    return file
  end, "%s%s", heading, table.concat(lines, "\n  "))
end

return Rejections
