-- Times `opforge gen` on NODES nodes and on 10 * NODES nodes.
-- Usage: scaling.lua DIRECTORY NODES [FORM...]
local Files = require("gen.support.files")
local Large = require("tests.input.large")
local List = require("gen.support.list")
local quote = require("pl.utils").quote_arg

local directory, node_count = arg[1], tonumber(arg[2])

local function measure_cpu_seconds(form, count)
  local files = { Large[form](count) }
  for index = 1, #files, 2 do
    Files.write(directory .. "/" .. files[index], files[index + 1])
  end
  local command =
    quote({ "out/bin/opforge", "gen", directory .. "/" .. files[1], "-o", directory .. "/out", "--target", "avx2" })
  -- The second line of the shell's `times` is the CPU time of its child processes.
  local pipe = assert(io.popen(command .. " && times"))
  local report = pipe:read("a")
  assert(pipe:close(), form .. " was refused")
  local total_seconds = 0
  for minutes, seconds in report:match("\n(.*)"):gmatch("(%d+)m([%d.]+)s") do
    total_seconds = total_seconds + 60 * tonumber(minutes) + tonumber(seconds)
  end
  return total_seconds
end

print(("%-18s %8d %8d  ratio"):format("nodes", node_count, 10 * node_count))
for _, form in ipairs(arg[3] and List.slice(arg, 3) or List.sorted_keys(Large)) do
  local small_seconds, large_seconds = measure_cpu_seconds(form, node_count), measure_cpu_seconds(form, 10 * node_count)
  print(("%-18s %6.2f s %6.2f s  %5.1f"):format(form, small_seconds, large_seconds, large_seconds / small_seconds))
end
