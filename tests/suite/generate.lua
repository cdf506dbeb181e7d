-- Writes one shard of the kernel suite: generated kernels, their references, and a table of the cases.
-- Usage: generate.lua DIRECTORY SHARD SHARDS[/ONE_IN] TARGET SEED fixed|any|mixed GRAPHS [PATTERN...]
-- Sizes are static (fixed), dynamic (any), or each either at random (mixed). PATTERNs select cases by name.
-- A hash of the seed and a case's name decides its shard, and whether it is among the one in ONE_IN that run. The
-- kernels of tests/specs/families.yaml always run.
-- With EVERY_TYPE set, each op runs in all its types, and not only in two.
local Files = require("gen.support.files")
local Kernels = require("tests.suite.kernels")
local List = require("gen.support.list")
local OpCases = require("tests.suite.op_cases")
local Selection = require("gen.driver.selection")
local Spec = require("gen.frontend.parse.spec")
local Targets = require("gen.target.registry")
local KnownAnswerCases = require("tests.suite.witness_cases")
local dir = require("pl.dir")
local hash_text = require("gen.support.hash")
local generate_random_graph = require("tests.suite.graph_cases")

collectgarbage("incremental", 400)
local output_directory, shard_index, kernels = arg[1], tonumber(arg[2]), Kernels.new(arg[4])
local shard_count, sampling_interval = tonumber(arg[3]:match("^%d+")), tonumber(arg[3]:match("/(%d+)") or "1")
local seed, size_mode, graph_count, patterns = tonumber(arg[5]), arg[6], tonumber(arg[7]), List.slice(arg, 8)
local DYNAMIC_SIZE_SAMPLE_COUNT = 6

local function list_spec_file_cases()
  local cases = {}
  for _, file in ipairs(List.sort_by(dir.getfiles("tests/specs", "*.yaml"), tostring)) do
    local spec = Spec.read(file)
    for _, kernel in ipairs(spec.kernels) do
      cases[#cases + 1] = { name = kernel.name, spec = spec, kernel = kernel }
    end
  end
  return cases
end

local rows, known_answer_rows = {}, {}

local function add_known_answer_case(case)
  local interface = kernels:bind(case.spec, case.kernel, kernels.target, case.name)
  table.insert(
    known_answer_rows,
    KnownAnswerCases.row(case.witness, interface.plan.kernel, kernels:add({ interface }, {}))
  )
end

local function add_case(case)
  local function build_interface(target, dims)
    return kernels:bind(case.spec, case.kernel, target, case.name .. "_" .. target.name, { dims = dims })
  end
  local reference = Targets.get("reference")
  local all_names = List.pluck(build_interface(reference).plan.kernel.sizes, "name")
  local dims = OpCases.draw_sizes(List.filter(all_names, function()
    return size_mode == "fixed" or (size_mode == "mixed" and math.random(2) == 1)
  end))
  local interfaces = { build_interface(kernels.target, dims), build_interface(reference, dims) }
  local names = List.pluck(interfaces[2].plan.kernel.sizes, "name")
  for sample_index = 1, #names > 0 and DYNAMIC_SIZE_SAMPLE_COUNT or 1 do
    local sizes = OpCases.draw_sizes(names)
    -- The last sample has a size of 0, if the kernel's requirements allow it.
    local empty_axis_sizes = sample_index == DYNAMIC_SIZE_SAMPLE_COUNT
      and setmetatable({ [names[math.random(#names)]] = 0 }, { __index = sizes })
    sizes = empty_axis_sizes
        and not Selection.find_unmet_requirement(interfaces[2].plan.kernel, empty_axis_sizes)
        and empty_axis_sizes
      or sizes
    local values = table.concat(List.map(names, function(name)
      return sizes[name] .. ", "
    end))
    rows[#rows + 1] = ("{%d, %d, {%s0}},"):format(kernels:add(interfaces, sizes, case.op), math.random(1000000), values)
  end
end

math.randomseed(seed)
local cases = List.filter(
  List.concat(
    OpCases.all(os.getenv("EVERY_TYPE")),
    list_spec_file_cases(),
    List.build(graph_count, generate_random_graph),
    KnownAnswerCases.all()
  ),
  function(case)
    return #patterns == 0 or List.find(patterns, function(pattern)
      return case.name:find(pattern)
    end)
  end
)
for _, case in ipairs(cases) do
  -- Each case is seeded from its name, so adding a case changes no other.
  math.randomseed(seed, hash_text(case.name))
  local is_sampled = math.random(sampling_interval) == 1 or case.name:find("^family_")
  if math.random(shard_count) - 1 == shard_index and is_sampled then
    case = case.sample and OpCases.complete(case) or case
    if case.text then
      local file = ("%s/%s.yaml"):format(output_directory, case.name)
      Files.write(file, case.text)
      case.spec = Spec.read(file)
      case.kernel = case.spec.kernels[1]
    end
    local add = case.witness and add_known_answer_case or add_case
    add(case)
  end
end

Files.write(
  output_directory .. "/suite.c",
  table.concat({
    kernels:write(output_directory),
    '\n#include "cases.h"\n#include "opf_status.h"\n#include <math.h>\n\nconst kernel_case cases[] = {\n',
    table.concat(rows, "\n"),
    ("\n{0, 0, {0}}};\nconst int case_count = %d;\n"):format(#rows),
    "const witness witnesses[] = {\n",
    table.concat(known_answer_rows, "\n"),
    ("\n{0, 0, {{0, 0}}}};\nconst int witness_count = %d;\n"):format(#known_answer_rows),
  })
)
