-- Prints the op table's samples as JSON, for crosscheck.py and ops.py. Usage: op_cases.lua SEED [timed]
-- With `timed`, prints only each op's first sample, with one result unless the op returns a list of results.
local List = require("gen.support.list")
local OpCases = require("tests.suite.op_cases")
local json = require("dkjson")

math.randomseed(tonumber(arg[1]))
local cases = List.filter(OpCases.all(true), function(case)
  return case.is_first or not arg[2]
end)
for _, case in ipairs(cases) do
  OpCases.complete(case, arg[2] and case.declared_results > 1 and 1 or nil)
  local sizes = OpCases.draw_sizes(case.sizes)
  case.sizes = List.map(case.sizes, function(name)
    return { name, sizes[name] }
  end)
end
print(json.encode(cases))
