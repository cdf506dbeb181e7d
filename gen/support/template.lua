-- Text templates: a line that starts with `%` is Lua, and `$(expression)` is replaced by its value.
local Files = require("gen.support.files")
local template = require("pl.template")

local Template = {}

---@param text string
---@param values table<string, any>
---@param name string?
---@return string
function Template.render(text, values, name)
  values._escape, values._parent, values._chunk_name = "%%", _G, name
  return (assert(template.substitute(text, values)))
end

---@param name string A file in `templates/files`.
---@param values table<string, any>
---@return string
function Template.render_file(name, values)
  return Template.render(Files.read_installed("templates/files/" .. name .. ".in"), values, name)
end

return Template
