-- Runs StyLua on Lua 5.4 source. conda-forge's build parses only Lua 5.1, so newer operators are replaced with `/`
-- before formatting and restored afterwards. Usage: format.lua --write|--check FILE...
local Files = require("gen.support.files")
local lpeg = require("lpeg")

local P, S = lpeg.P, lpeg.S

local function quoted_string(delimiter)
  return delimiter * (P("\\") * 1 + (1 - P(delimiter))) ^ 0 * delimiter
end

local long_bracket = "[[" * (1 - P("]]")) ^ 0 * "]]"
local comment_or_string = "--" * (long_bracket + (1 - P("\n")) ^ 0)
  + long_bracket
  + quoted_string('"')
  + quoted_string("'")

local function replace_operators(source, replace)
  return lpeg
    .Cs((comment_or_string + (P("//") + "<<" + ">>" + S("/&|") + P("~") * -P("=")) / replace + 1) ^ 0)
    :match(source)
end

local function format_source(source)
  local operators, temporary_file = {}, os.tmpname()
  local lua51_source = replace_operators(source, function(operator)
    operators[#operators + 1] = operator
    return "/"
  end)
  Files.write(temporary_file, (lua51_source:gsub("(local [%w_]+) <close>", "%1__close_")))
  local pipe = assert(io.popen("stylua - < " .. temporary_file))
  local result = pipe:read("a")
  assert(pipe:close() and os.remove(temporary_file), "stylua failed")
  return replace_operators(result:gsub("(local [%w_]+)__close_", "%1 <close>"), function()
    return table.remove(operators, 1)
  end)
end

local is_formatted = true
for index = 2, #arg do
  local source = Files.read(arg[index])
  local expected = format_source(source)
  if expected ~= source and arg[1] == "--write" then
    Files.write(arg[index], expected)
  elseif expected ~= source then
    print(arg[index] .. " is not formatted; run `make format`")
    is_formatted = false
  end
end
os.exit(is_formatted)
