-- Writes one part of the sources of libopforge. Usage: main.lua DIRECTORY TARGETS SHARDS PART [TARGET [SHARD]]
-- PART is `rules`, `kernels` (of TARGET) or `whole` (one SHARD of its specialized kernels). TARGETS are fastest first.
local DType = require("gen.ir.dtype")
local Files = require("gen.support.files")
local Formulas = require("gen.library.kernels.formulas")
local Generate = require("gen.generate")
local KernelSet = require("gen.library.kernels.kernel_set")
local List = require("gen.support.list")
local Literals = require("gen.library.rules.literals")
local OpRules = require("gen.library.rules.op_rules")
local OpTable = require("gen.frontend.parse.op_table")
local Specialized = require("gen.library.kernels.specialized")
local SupportHeaders = require("gen.codegen.support_headers")
local Targets = require("gen.target.registry")
local Template = require("gen.support.template")
local TypeObservation = require("gen.library.rules.type_observation")
local build_primitive_tables = require("gen.library.kernels.primitive_tables")
local describe_api = require("gen.library.rules.api")
local path = require("pl.path")
local stringx = require("pl.stringx")
local tablex = require("pl.tablex")

---@class Library
---@field ops OpTable
---@field observations Observations
---@field formulas Formulas
---@field primitives table<string, integer> The operand count of each primitive that is called.
---@field wholes SpecializedEntry[]
---@field descriptor fun(op: Op): string Returns a C pointer to the descriptor of `op`, and queues `op` for compilation.

collectgarbage("incremental", 400)
local output_directory, targets, shard_count, part =
  arg[1], List.map(stringx.split(arg[2]), Targets.get), math.tointeger(arg[3]), arg[4]
local ops = OpTable.get_builtin()
-- stylua: ignore
local OPERATORS = {
  add = 2, sub = 2, mul = 2, div = 2, lt = 2, le = 2, eq = 2, ne = 2, both = 2, either = 2, neg = 1, invert = 1, select = 3,
}
local OPERATOR_OPS = { floor_div = "//", mod = "%", pow = "^", max = "max", min = "min" }

---@param name string
---@param values table
---@return string
local function render_template(name, values)
  values.Literals, values.List, values.Targets, values.DType = Literals, List, Targets, DType
  return Template.render(Files.read_installed(("templates/library/%s.in"):format(name)), values, name)
end

-- Kernels are numbered in the order in which the rules first use them, so each part compiles all the rules.
---@return table values
---@return Library
local function compile_library()
  local library = {
    ops = ops,
    observations = TypeObservation.observe_all(ops),
    formulas = Formulas.new(),
    wholes = Specialized.list_entries(ops),
  }
  library.primitives = tablex.copy(OPERATORS)
  local required_ops = List.map(ops:list_public_names(), function(name)
    return ops:find(name)
  end)
  function library.descriptor(op)
    required_ops[#required_ops + 1] = not List.index_of(required_ops, op) and op or nil
    return "&op_" .. op.name
  end
  local values = { ops = {}, operator_ops = {}, targets = targets, shards = shard_count }
  for _, name in ipairs(List.sorted_keys(OPERATOR_OPS)) do
    table.insert(
      values.operator_ops,
      { name = name, descriptor = library.descriptor(assert(ops:find(OPERATOR_OPS[name]))) }
    )
  end
  -- An op may also call the ops that its string literals name. `required_ops` grows during the iteration.
  for _, op in ipairs(required_ops) do
    for name in (op.source.body or { text = "" }).text:gmatch('"(_[%w_]+)"') do
      library.descriptor(assert(ops:find(name)))
    end
    table.insert(values.ops, tablex.update(describe_api(library, op), { cases = OpRules.compile(library, op) }))
  end
  values.basics, values.primitives =
    build_primitive_tables(library.formulas, library.primitives), List.sorted_keys(library.primitives)
  values.constants, values.whole_count = library.formulas.lines, Specialized.PASSES * #library.wholes
  values.operations = List.map(library.formulas.kernels.all, KernelSet.count_operations)
  values.costs = List.map(library.formulas.kernels.all, KernelSet.estimate_cost)
  return values, library
end

---@type table<string, fun(target: Target, shard: integer): table<string, string>>
local parts = {}

function parts.rules()
  local values, files = compile_library(), {}
  for _, name in ipairs({ "primitives.h", "rules.h", "opforge.h", "api.c", "tables.c" }) do
    files[name] = render_template(name, values)
  end
  for shard = 0, shard_count - 1 do
    values.shard = shard
    files[("rules_%d.c"):format(shard)] = render_template("rules.c", values)
  end
  local headers = Files.read_installed("runtime/kernel/opf_status.h"):match("enum opf_status.-;")
    .. Files.read_installed("runtime/library/include/opf_library.h")
    .. files["opforge.h"]
  values.declarations = headers:gsub("/%*.-%*/", ""):gsub("#ifdef __cplusplus.-#endif", ""):gsub("\n#[^\n]*", "")
  values.declarations = values.declarations:gsub("OPF_API ", ""):gsub("%s*\n", "\n")
  files["opforge.lua"] = render_template("opforge.lua", values)
  return files
end

function parts.kernels(target)
  local values, library = compile_library()
  local files = SupportHeaders.emit_files(target)
  values.target, values.kernels = target, library.formulas.kernels:emit(target)
  values.wholes = Specialized.filter_for_target(library.wholes, target)
  values.next_target = not target.device and #target.vectors > 0 and (target.base or Targets.get("c"))
  values.prelude = target.device
    and Template.render_file("program.cl", {
      helpers = Files.read_installed("runtime/kernel/opf_scalar.h"),
      maths = SupportHeaders.emit_math_functions(target, target.scalar),
      functions = {},
    })
  files["set.c"] = render_template("set.c", values)
  for shard = 0, shard_count - 1 do
    values.shard = shard
    files[("kernels_%d.c"):format(shard)] = render_template("kernels.c", values)
  end
  return files
end

function parts.whole(target, shard)
  local kernels = {}
  for index, entry in ipairs(Specialized.filter_for_target(Specialized.list_entries(ops), target)) do
    for pass = 0, 1 do
      kernels[#kernels + 1] = (index + pass * shard_count // 2) % shard_count == shard
          and Specialized.plan(ops, entry, pass == 1, target)
        or nil
    end
  end
  local files = Generate.emit_files(List.pluck(kernels, "interface"))
  files["whole.c"] = render_template("whole.c", { kernels = kernels })
  return files
end

-- An unchanged file keeps its modification time, so that it is not recompiled.
for name, text in
  pairs(parts[part](arg[5] and Targets.get(arg[5]), math.tointeger(arg[6] or 0) --[[@as integer]]))
do
  local file = path.join(output_directory, name)
  if not path.exists(file) or Files.read(file) ~= text then
    Files.write(file, text)
  end
end
