-- `opforge check`
local Build = require("gen.driver.build")
local Diagnostic = require("gen.support.diagnostic")
local List = require("gen.support.list")
local Selection = require("gen.driver.selection")
local Targets = require("gen.target.registry")

-- Primes and values near vector widths. Later attempts sample a wider range, to satisfy a kernel's size constraints.
local EDGE_CASE_SIZES = { { 1, 2, 3 }, { 5, 7, 8, 9, 11, 13 }, { 15, 16, 17, 19, 23, 31, 33 } }

local function sample_size_sets(kernel, provided_sizes)
  local seen = {}
  return List.filter_map(EDGE_CASE_SIZES, function(choices)
    local values = Selection.complete_sizes(kernel, provided_sizes, function(attempt)
      return attempt < 10 and choices[math.random(#choices)] or math.random(attempt // 2)
    end)
    local _, description = Selection.format_sizes(kernel, values)
    local is_new = not seen[description]
    seen[description] = true
    return is_new and { values = values, description = description } or nil
  end)
end

local function check_kernel(selected, options)
  local kernel, interfaces =
    selected.interface.plan.kernel, { selected.interface, selected.variant("_reference", Targets.get("reference")) }
  local failures = {}
  local build <close> = Build.new()
  build:load("check", interfaces, options)
  for _, sizes in ipairs(sample_size_sets(kernel, Selection.index_by_name(options.size, "--size"))) do
    local ok, output = build:run({ tostring(options.seed) }, sizes.values)
    if ok then
      print(("%s: ok, %s"):format(sizes.description, output))
    else
      failures[#failures + 1] = ("%s: %s fails its check: %s"):format(kernel.location(), sizes.description, output)
    end
  end
  return failures
end

---@param options Options
local function run_check(options)
  math.randomseed(options.seed)
  local failed_kernels = {}
  for _, selected in ipairs(Selection.compile_kernels(options)) do
    local failures = check_kernel(selected, options)
    io.stderr:write(table.concat(failures, "\n"), #failures > 0 and "\n" or "")
    failed_kernels[#failed_kernels + 1] = #failures > 0 and selected.interface.plan.kernel.name or nil
  end
  if #failed_kernels > 0 then
    Diagnostic.raise("the check failed for %s", table.concat(failed_kernels, ", "))
  end
end

return run_check
