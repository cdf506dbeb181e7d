-- `opforge bench`
local Build = require("gen.driver.build")
local Diagnostic = require("gen.support.diagnostic")
local Generate = require("gen.generate")
local Harness = require("gen.codegen.harness")
local LibraryTarget = require("gen.library.replay.target")
local List = require("gen.support.list")
local Plan = require("gen.schedule.plan")
local Selection = require("gen.driver.selection")
local StepFunctions = require("gen.codegen.step_functions")
local SupportHeaders = require("gen.codegen.support_headers")
local Targets = require("gen.target.registry")
local estimate_work = require("gen.schedule.work_estimate")
local json = require("dkjson")
local tablex = require("pl.tablex")

local DEFAULT_SIZE = 32
local ENTRY_POINTS = { "forward", "backward", "train_step" }
local KEY_ORDER = {
  "kernel",
  "target",
  "sizes",
  "peak_gflops",
  "entries",
  "name",
  "family",
  "seconds",
  "gflops",
  "gbytes_per_second",
  "share_of_peak",
  "operations",
  "bytes",
  "steps",
}

local function run_benchmark(build, kernel, size_values, options)
  local ok, output = build:run({ tostring(options.seconds) }, size_values)
  if not ok then
    Diagnostic.raise_at(kernel.location, "%s failed: %s", kernel.name, output)
  end
  local measurements = { entry = {}, step = {}, peak = {}, operations = {}, bytes = {} }
  for kind, index, value in output:gmatch("(%a+) (%d+) (%S+)") do
    measurements[kind][tonumber(index)] = tonumber(value)
  end
  return measurements
end

---@return table<string, table[]> steps By entry point.
---@return table measurements
local function measure_generated(selected, size_values, options)
  local interface, target, timed_steps = selected.interface, selected.interface.plan.target, {}
  local timed_interface, native = selected.variant("_timed", target), Targets.get("native")
  local files = Generate.emit_files({ interface })
  tablex.update(files, Generate.emit_files({ timed_interface }, timed_steps))
  tablex.update(files, SupportHeaders.emit_files(native))
  files["opf_harness.c"], files["opf_peak.c"] =
    Harness.emit_source({ interface, timed_interface }, #timed_steps), Harness.emit_peak_benchmark(native)
  local build <close> = Build.new()
  build:load("bench", { interface, timed_interface }, options, files)
  local measurements, step_indices, steps =
    run_benchmark(build, interface.plan.kernel, size_values, options), tablex.index_map(timed_steps), {}
  for _, entry in ipairs(List.slice(timed_interface.plan.entries, 2)) do
    steps[entry.name] = List.map(Plan.list_nests(entry.steps), function(step)
      local operations, bytes = estimate_work(step)
      return {
        name = StepFunctions.describe_step(step),
        family = step.family,
        seconds = measurements.step[(step_indices[step] or 0) - 1],
        operations = Selection.evaluate(operations, size_values),
        bytes = Selection.evaluate(bytes, size_values),
      }
    end)
  end
  return steps, measurements
end

local function measure_library(selected, size_values, options)
  local build <close> = Build.new()
  build:load("bench", { selected.interface, selected.interface }, options)
  local measurements, steps = run_benchmark(build, selected.interface.plan.kernel, size_values, options), {}
  for index, step in ipairs(build.steps) do
    steps[step.entry] = steps[step.entry] or {}
    table.insert(steps[step.entry], {
      name = step.name,
      family = step.family,
      seconds = measurements.step[index - 1],
      operations = step.rounds * (step.operations or measurements.operations[index - 1] or 0),
      bytes = step.rounds * (step.bytes or measurements.bytes[index - 1] or 0),
    })
  end
  return steps, measurements
end

local function add_rates(row, peak)
  row.gflops, row.gbytes_per_second = row.operations / row.seconds / 1e9, row.bytes / row.seconds / 1e9
  row.share_of_peak = row.gflops * 1e9 / peak
  return row
end

local function benchmark_kernel(selected, options)
  local kernel = selected.interface.plan.kernel
  local size_values = Selection.complete_sizes(
    kernel,
    Selection.index_by_name(options.size, "--size"),
    function(attempt)
      return DEFAULT_SIZE + attempt - 1
    end
  )
  local _, description = Selection.format_sizes(kernel, size_values)
  local target = selected.interface.plan.target
  local steps, measurements = (target == LibraryTarget.target and measure_library or measure_generated)(
    selected,
    size_values,
    options
  )
  local entries = List.filter_map(ENTRY_POINTS, function(name, index)
    local total = { name = name, seconds = measurements.entry[index - 1], operations = 0, bytes = 0 }
    total.steps = List.filter_map(steps[name] or {}, function(row)
      total.operations, total.bytes = total.operations + row.operations, total.bytes + row.bytes
      return row.seconds and add_rates(row, measurements.peak[0])
    end)
    return total.seconds and add_rates(total, measurements.peak[0])
  end)
  -- dkjson would encode a table with a numeric field `n` as an array.
  setmetatable(size_values, {
    __tojson = function()
      return "{"
        .. table.concat(
          List.map(List.sorted_keys(size_values), function(name)
            return json.quotestring(name) .. ":" .. size_values[name]
          end),
          ","
        )
        .. "}"
    end,
  })
  return {
    kernel = kernel.name,
    target = target.name,
    sizes = size_values,
    peak_gflops = measurements.peak[0] / 1e9,
    entries = entries,
  },
    description
end

local function print_table(result, description)
  print(("%s on %s; this machine peaks at %.1f GFLOP/s"):format(description, result.target, result.peak_gflops))
  print(("%12s %9s %8s %6s"):format("time (us)", "GFLOP/s", "GB/s", "peak"))
  local function print_row(row, label)
    print(
      ("%12.3f %9.1f %8.1f %5.0f%%  %s"):format(
        row.seconds * 1e6,
        row.gflops,
        row.gbytes_per_second,
        100 * row.share_of_peak,
        label
      )
    )
  end
  for _, entry in ipairs(result.entries) do
    print_row(entry, entry.name)
    for _, step in ipairs(entry.steps) do
      print_row(step, ("  %-9s %s"):format(step.family, step.name))
    end
  end
end

---@param options Options
local function run_bench(options)
  local results = List.map(Selection.compile_kernels(options), function(selected)
    local result, description = benchmark_kernel(selected, options)
    if not options.json then
      print_table(result, description)
    end
    return result
  end)
  if options.json then
    print(json.encode({ kernels = results }, { indent = true, keyorder = KEY_ORDER }))
  end
end

return run_bench
