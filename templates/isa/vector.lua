-- Helpers that the definitions of all vector targets share.
local Files = require("gen.support.files")
local Primitives = require("gen.ir.primitives")
local Template = require("gen.support.template")
local tablex = require("pl.tablex")

local Vector = {}

---@param ... table
---@return table merged
function Vector.merge(...)
  local merged = {}
  for _, entries in ipairs({ ... }) do
    tablex.update(merged, entries)
  end
  return merged
end

---@param formats table<string, string>
---@param suffixes table<string, string> The replacements for `@`, `#` and `&`.
---@return table<string, string>
function Vector.expand_formats(formats, suffixes)
  return tablex.map(function(format)
    return (format:gsub("[@#&]", suffixes))
  end, formats)
end

---Returns the formats of the strided load and store that lanes.h.in defines.
---@param name string
---@return table<string, string>
function Vector.create_strided_moves(name)
  return {
    load_strided = ("opf_load_strided_%s($1, $2, $3, $4)"):format(name),
    store_strided = ("opf_store_strided_%s($1, $2, $3, $4)"):format(name),
  }
end

---Returns the call formats for the functions of templates/math/functions.lua.
---@param isa string
---@return table<string, string>
function Vector.create_math_calls(isa)
  local ops = {}
  for _, name in ipairs(Primitives.math_function_names) do
    local operand_count = Primitives.by_name[name].libm
    local operands = operand_count == 1 and "$1" or "$1, $2"
    ops[name] = ("opf_%s_%s(%s)"):format(name, isa, operands)
    ops["mend_" .. name] = ("opf_mend%d_%s(%s, $%d, %sf)"):format(operand_count, isa, operands, operand_count + 1, name)
  end
  return ops
end

---@param target string
---@return string support The target's rendered header. Its template may call `lanes(values)` to include lanes.h.in.
function Vector.render_support_header(target)
  local marker = "OPF_" .. target:upper()
  local function render(name, values)
    values.marker, values.inline = marker, marker .. " OPF_INLINE"
    return Template.render(Files.read_installed(("templates/isa/%s.h.in"):format(name)), values)
  end
  return render(target, {
    lanes = function(values)
      return render("lanes", values)
    end,
  })
end

return Vector
