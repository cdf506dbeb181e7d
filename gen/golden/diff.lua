-- Compares two sets of source files and formats the result as a unified diff.
local Build = require("gen.driver.build")
local Diagnostic = require("gen.support.diagnostic")
local Files = require("gen.support.files")
local List = require("gen.support.list")
local path = require("pl.path")
local quote = require("pl.utils").quote_arg
local stringx = require("pl.stringx")
local tablex = require("pl.tablex")

local MAX_LINE_COUNT = 200

local function diff_file(name, old, new)
  local temporary <close> = Build.new()
  local old_file, new_file = path.join(temporary.folder, "old"), path.join(temporary.folder, "new")
  Files.write(old_file, old)
  Files.write(new_file, new)
  local command =
    { "diff", "-a", "-u", "-p", "--label", "recorded/" .. name, "--label", "now/" .. name, old_file, new_file }
  local pipe = assert(io.popen(quote(command) .. " 2>&1"))
  local output = pipe:read("a")
  if select(3, pipe:close()) ~= 1 then
    Diagnostic.raise("diff failed: %s", output)
  end
  local lines = stringx.splitlines(output)
  return table.concat(lines, "\n", 1, math.min(#lines, MAX_LINE_COUNT))
    .. (#lines > MAX_LINE_COUNT and ("\n... and %d more lines"):format(#lines - MAX_LINE_COUNT) or "")
end

---@param old table<string, string> The contents, by file name.
---@param new table<string, string>
---@return string? text Nil if `old` and `new` are equal.
local function diff_sources(old, new)
  local parts = List.filter_map(List.sorted_keys(tablex.merge(old, new, true)), function(name)
    if old[name] and new[name] then
      return old[name] ~= new[name] and diff_file(name, old[name], new[name]) or nil
    end
    return name .. (new[name] and " is new" or " is no longer generated")
  end)
  return #parts > 0 and table.concat(parts, "\n") or nil
end

return diff_sources
