-- The target registry. Each target is defined by one file in `templates/isa`.
local Diagnostic = require("gen.support.diagnostic")
local Files = require("gen.support.files")
local List = require("gen.support.list")
local path = require("pl.path")
local tablex = require("pl.tablex")

local Targets = {}

---CPU targets come first, fastest first.
Targets.names = { "avx512", "avx2", "neon", "c", "opencl" }

---In bytes.
Targets.CACHE_LINE = 64

---@param target Target
---@return boolean
function Targets.is_supported_by_host(target)
  local flags = #target.flags > 0 and path.exists("/proc/cpuinfo") and Files.read("/proc/cpuinfo") or ""
  return List.all(target.flags, function(flag)
    return flags:find("%s" .. flag .. "%s")
  end)
end

---Returns `is_supported_by_host` as a C expression. It omits F16C, which AVX2 implies and some compilers cannot test.
---@param target Target
---@return string
function Targets.format_feature_test(target)
  local tests = List.map(target.architecture == "x86_64" and List.without(target.flags, "f16c") or {}, function(flag)
    return ('__builtin_cpu_supports("%s")'):format(flag)
  end)
  return #tests > 0 and ("(__builtin_cpu_init(), %s)"):format(table.concat(tests, " && ")) or "1"
end

---@param name string One of `Targets.names`, `native` or `reference`.
---@return Target
function Targets.get(name)
  local resolved_name = name ~= "native" and name
    or List.find(Targets.names, function(candidate)
      return Targets.is_supported_by_host(Targets.get(candidate))
    end)
  return (require("templates.isa." .. resolved_name))
end

---@param target Target
---@param family string
---@return fun(code: Code, nest: ScheduledNest) template Emits a loop nest of that family.
function Targets.get_template(target, family)
  return (require(("templates.%s.%s"):format(target.kind == "gpu" and "gpu" or "cpu", family)))
end

---@param name string One of `Primitives.math_function_names`.
---@return fun(...: Expr): Expr implementation The float32 function in terms of simpler primitives.
function Targets.get_math_function(name)
  return require("templates.math.functions")[name]
end

---Returns the targets requested on the command line, fastest first, with `options` applied.
---@param options {target: string[], blas: boolean?, no_pack: boolean?}
---@return Target[]
function Targets.from_options(options)
  local targets = List.sort_by(List.unique(List.map(options.target, Targets.get)), function(target)
    return List.index_of(Targets.names, target.name) or 0
  end)
  local device = List.pluck(targets, "device")[1]
  if device and (#targets > 1 or options.blas or options.no_pack) then
    Diagnostic.raise("a list of targets, --blas and --no-pack are for processors, and not for OpenCL")
  end
  return List.map(targets, function(target)
    local libraries = options.blas and "-lopenblas" or nil
    return tablex.update(
      tablex.copy(target),
      { uses_blas = options.blas, libraries = libraries, reads_in_place = options.no_pack }
    )
  end)
end

return Targets
