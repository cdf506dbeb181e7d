-- `opforge golden check`
local Contents = require("gen.golden.contents")
local Diagnostic = require("gen.support.diagnostic")
local Files = require("gen.support.files")
local Format = require("gen.golden.format")
local List = require("gen.support.list")
local Numbers = require("gen.golden.numbers")
local Owner = require("gen.driver.owner")
local Selection = require("gen.driver.selection")
local Spec = require("gen.frontend.parse.spec")
local diff_sources = require("gen.golden.diff")
local format_junit = require("gen.golden.junit")
local path = require("pl.path")
local tablex = require("pl.tablex")

---@class Finding
---@field kernel string
---@field subject "golden"|"source"|"numbers"
---@field summary string?
---@field details string?
---@field fails boolean?

local function format_settings(target, options)
  return ("--target %s%s%s"):format(
    table.concat(target, ","),
    options.blas and " --blas" or "",
    options.no_pack and " --no-pack" or ""
  )
end

local function get_recorded_options(golden, options)
  local recorded = tablex.copy(options)
  recorded.kernel, recorded.target, recorded.dim, recorded.size = golden.kernel, golden.target, golden.dim, {}
  recorded.blas, recorded.no_pack = golden.blas, golden.no_pack
  return recorded
end

-- The target comes from the command line. Options that it omits default to their recorded values.
local function get_requested_options(golden, options)
  local requested, dynamic_sizes = get_recorded_options(golden, options), Selection.index_by_name(golden.size, "size")
  local is_cpu = not List.index_of({ "opencl", "library" }, options.target[1])
  requested.target = options.target
  requested.blas, requested.no_pack =
    options.blas or is_cpu and golden.blas, options.no_pack or is_cpu and golden.no_pack
  requested.dim = List.concat(
    golden.dim,
    List.filter(options.dim, function(pair)
      return dynamic_sizes[pair.name]
    end)
  )
  return requested
end

local function find_size_conflict(golden, options)
  local sizes = Selection.index_by_name(List.concat(golden.dim, golden.size), "size")
  local conflict = List.find(List.concat(options.dim, options.size), function(pair)
    return (sizes[pair.name] or pair.value) ~= pair.value
  end)
  return conflict and ("it was recorded with %s=%d, not %d"):format(conflict.name, sizes[conflict.name], conflict.value)
end

local function check_source(golden, interface, options)
  local details = diff_sources(golden.sources, Contents.generate_sources(interface))
  local target = table.concat(golden.target, ",")
  return {
    subject = "source",
    summary = ("the source for %s %s"):format(target, details and "changed" or "is the same"),
    details = details,
    fails = details and (options.exact or options.same_source),
  }
end

local function check_numbers(golden, interface, options)
  local reports, target =
    Numbers.compare(golden, interface, options), table.concat(Contents.list_targets(interface), ",")
  local outcome = #reports > 0 and "changed" or options.exact and "have the same bits" or "are within their bounds"
  return {
    subject = "numbers",
    summary = ("the numbers on %s %s"):format(target, outcome),
    details = #reports > 0 and table.concat(reports, "\n") or nil,
    fails = #reports > 0,
  }
end

local function check_kernel(golden, options, report)
  local function report_failure(format, ...)
    report({ subject = "golden", summary = format:format(...), fails = true })
  end
  local requested = get_requested_options(golden, options)
  local interface = Selection.compile_kernels(requested)[1].interface
  local settings, recorded =
    format_settings(Contents.list_targets(interface), requested), format_settings(golden.target, golden)
  local matches_recorded_options = settings == recorded and #requested.dim == #golden.dim
  local mismatch = find_size_conflict(golden, options) or Numbers.find_mismatch(golden, interface.plan.kernel)
  if #golden.corrupt_sources > 0 then
    report_failure(
      "the golden is damaged: %s changed since it was recorded",
      table.concat(golden.corrupt_sources, ", ")
    )
  elseif mismatch then
    report_failure("the golden is stale: %s", mismatch)
  elseif options.exact and not matches_recorded_options then
    report_failure(
      "--exact needs the options that it was recorded with, %s, but has %s",
      recorded,
      settings == recorded and "another --dim" or settings
    )
  else
    report({ subject = "golden" })
  end
  if not mismatch then
    local recorded_interface = matches_recorded_options and interface
      or Selection.compile_kernels(get_recorded_options(golden, options))[1].interface
    report(check_source(golden, recorded_interface, options))
    report(check_numbers(golden, interface, requested))
  end
end

local function print_finding(finding)
  local stream = finding.fails and io.stderr or io.stdout
  if finding.summary then
    stream:write(finding.kernel, ": ", finding.summary, finding.details and ":\n" .. finding.details or "", "\n")
    stream:flush()
  end
end

local function check_spec(options, create_reporter)
  local spec = Spec.read(options.spec, options.name)
  local names, owners = List.pluck(spec.kernels, "name"), { [Owner.identify(options.spec, options.folder)] = true }
  if options.kernel and not List.index_of(names, options.kernel) then
    Diagnostic.raise(
      "%s has no kernel '%s'%s",
      options.spec,
      options.kernel,
      Diagnostic.format_suggestion(options.kernel, names)
    )
  end
  local unknown_sizes = Selection.index_by_name(List.concat(options.dim, options.size), "the size")
  for _, name in ipairs(options.kernel and { options.kernel } or names) do
    local report = create_reporter(name)
    local golden, error_message = Format.read(Format.get_directory(options.folder, name))
    if golden then
      owners[golden.spec], unknown_sizes =
        true, tablex.difference(unknown_sizes, Selection.index_by_name(List.concat(golden.dim, golden.size), "size"))
      check_kernel(golden, options, report)
    else
      unknown_sizes = {}
      report({ subject = "golden", summary = error_message, fails = true })
    end
  end
  if not options.kernel and not spec.kernels[1].model then
    for _, directory in ipairs(Format.find_orphans(options.folder, names, owners)) do
      create_reporter(path.basename(directory))({
        subject = "golden",
        summary = "the golden is stale: the spec has no such kernel",
        fails = true,
      })
    end
  end
  if next(unknown_sizes) then
    Diagnostic.raise("the goldens have no size '%s'", List.sorted_keys(unknown_sizes)[1])
  end
end

---@param options Options
local function check_goldens(options)
  local findings, failed_kernels = {}, {}
  local function create_reporter(kernel)
    return function(finding)
      finding.kernel, findings[#findings + 1] = kernel, finding
      failed_kernels[#failed_kernels + 1] = finding.fails and kernel or nil
      print_finding(finding)
    end
  end
  local ok, error_message = xpcall(check_spec, Diagnostic.add_traceback, options, create_reporter)
  if not ok then
    findings[#findings + 1] =
      { kernel = options.spec, subject = "golden", summary = tostring(error_message), fails = true }
  end
  if options.junit then
    Files.write(options.junit, format_junit(options.spec, findings))
  end
  if not ok then
    error(error_message, 0)
  elseif #failed_kernels > 0 then
    Diagnostic.raise(
      "the golden check failed for %s; if the change is meant, run `opforge golden record`",
      table.concat(List.unique(failed_kernels), ", ")
    )
  end
end

return check_goldens
