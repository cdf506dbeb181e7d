-- Formats the rule that `gen --depfile` writes, in the subset of Make syntax that Ninja and CMake also parse.
local Diagnostic = require("gen.support.diagnostic")
local List = require("gen.support.list")
local path = require("pl.path")

local function escape_path(name)
  if name:find("%c") then
    Diagnostic.raise("--depfile: a Make rule cannot hold the control character in %q", name)
  end
  return (name:gsub("(\\*)([ #:])", "%1%1\\%2"):gsub("%$", "$$"))
end

---@param file string
---@param output_directory string
---@param outputs string[] File names in `output_directory`.
---@param input_files string[] The files that were read.
---@return Change
local function format_depfile(file, output_directory, outputs, input_files)
  local targets = List.map(outputs, function(name)
    return path.join(output_directory, name)
  end)
  local inputs = List.filter(input_files, function(name)
    return name ~= "/proc/cpuinfo"
  end)
  for _, name in ipairs(List.concat(inputs, targets)) do
    if path.abspath(name) == path.abspath(file) then
      Diagnostic.raise("--depfile %s would overwrite a file that this run reads or generates", file)
    end
  end
  -- An unchanged output keeps its mtime, so the depfile is the only target that is always newer than the inputs.
  targets, inputs = List.map(List.concat(targets, { file }), escape_path), List.map(inputs, escape_path)
  local rule = table.concat(targets, " ") .. ": \\\n  " .. table.concat(inputs, " \\\n  ")
  -- Each input gets an empty rule, so that Make does not fail if the input is deleted.
  return { name = file, text = rule .. "\n\n" .. table.concat(inputs, ":\n") .. ":\n" }
end

return format_depfile
