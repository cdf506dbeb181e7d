-- Compiles the kernels that the command line selects, for its targets.
local Diagnostic = require("gen.support.diagnostic")
local Generate = require("gen.generate")
local LibraryTarget = require("gen.library.replay.target")
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local Spec = require("gen.frontend.parse.spec")
local Targets = require("gen.target.registry")

local Selection = {}

---@class Selected
---@field interface Interface
---@field variant fun(suffix: string, target: Target): Interface The same kernel, planned again.

---@param assignments {name: string, value: any}[]?
---@param option string
---@return table<string, any>
function Selection.index_by_name(assignments, option)
  local values = {}
  for _, assignment in ipairs(assignments or {}) do
    if values[assignment.name] then
      Diagnostic.raise("%s %s is given twice", option, assignment.name)
    end
    values[assignment.name] = assignment.value
  end
  return values
end

local function check_size_names(assignments, option, sizes)
  local names = List.unique(List.pluck(sizes, "name"))
  for _, assignment in ipairs(assignments or {}) do
    if not List.index_of(names, assignment.name) then
      Diagnostic.raise(
        "%s %s: there is no run-time size of that name%s",
        option,
        assignment.name,
        Diagnostic.format_suggestion(assignment.name, names)
      )
    end
  end
end

---@param options Options
---@param given table<string, GivenInput>?
---@param observer PassObserver?
---@return Selected[]
function Selection.compile_kernels(options, given, observer)
  local spec, dims = Spec.read(options.spec, options.name), Selection.index_by_name(options.dim, "--dim")
  local is_library = LibraryTarget.is_selected(options)
  if is_library and (options.blas or options.no_pack) then
    Diagnostic.raise("--blas and --no-pack are for generated code; the library decides both for itself")
  end
  local names, targets =
    Generate.assign_c_names(spec), is_library and { LibraryTarget.target } or Targets.from_options(options)
  if options.command == "bench" or options.command == "explain" then
    targets = { List.find(targets, Targets.is_supported_by_host) or targets[1] }
  end
  local kernels = List.filter(spec.kernels, function(kernel)
    return kernel.name == (options.kernel or kernel.name)
  end)
  if #kernels == 0 then
    local kernel_names = table.concat(List.pluck(spec.kernels, "name"), ", ")
    Diagnostic.raise("%s has no kernel '%s'; it has %s", options.spec, options.kernel, kernel_names)
  end
  local dynamic_sizes, declared_sizes = {}, {}
  local selected = List.map(kernels, function(kernel)
    local function build_variant(suffix, other_target)
      return (is_library and LibraryTarget or Generate).build_interface(
        spec,
        kernel,
        other_target,
        names[kernel] .. suffix,
        { dims = dims, given = given, weights = options.weights },
        observer
      )
    end
    local variants = List.map(targets, function(target)
      return build_variant("", target)
    end)
    local interface = List.find(variants, function(candidate)
      return Targets.is_supported_by_host(candidate.plan.target)
    end) or variants[1]
    if not is_library then
      interface:set_variants(variants)
    end
    List.extend(dynamic_sizes, interface.plan.kernel.sizes)
    List.extend(declared_sizes, interface.plan.kernel.declared_sizes)
    return { interface = interface, variant = build_variant }
  end)
  check_size_names(options.dim, "--dim", declared_sizes)
  check_size_names(options.size, "--size", dynamic_sizes)
  return selected
end

---@param size Size
---@param values table<string, integer>
---@return Size
function Selection.evaluate(size, values)
  return Size.map(size, function(atom)
    return atom.kind == "symbol" and values[atom.name] or nil
  end)
end

---@param kernel Kernel
---@param values table<string, integer>
---@return Requirement? first_unmet
function Selection.find_unmet_requirement(kernel, values)
  return (
    List.find(kernel.graph.requirements, function(requirement)
      local ok, condition = pcall(Selection.evaluate, requirement.condition, values)
      return not ok or Size.is_refutable(condition)
    end)
  )
end

---Finds values for the sizes that are not given, such that the kernel accepts them all.
---@param kernel Kernel
---@param given table<string, integer>
---@param sample_size fun(attempt: integer): integer
---@return table<string, integer>
function Selection.complete_sizes(kernel, given, sample_size)
  local values = {}
  for attempt = 1, 2000 do
    for _, size in ipairs(kernel.sizes) do
      values[size.name] = given[size.name] or sample_size(attempt)
    end
    if not Selection.find_unmet_requirement(kernel, values) then
      return values
    end
  end
  return Diagnostic.raise_at(
    kernel.location,
    "found no sizes that '%s' accepts (%s); give them with --size",
    kernel.name,
    Selection.find_unmet_requirement(kernel, values).message
  )
end

---@param kernel Kernel
---@param values table<string, integer>
---@return string[] words, string description
function Selection.format_sizes(kernel, values)
  local settings = List.map(kernel.sizes, function(size)
    return ("%s=%d"):format(size.name, values[size.name])
  end)
  return List.map(kernel.sizes, function(size)
    return tostring(values[size.name])
  end),
    kernel.name .. (#settings > 0 and " (" .. table.concat(settings, ", ") .. ")" or "")
end

return Selection
