-- Applies mutants to a copy of the source tree, one at a time, and counts those that the test cases kill.
-- Usage: study.lua DIRECTORY HOST.o formula|derivative|tail SEED COUNT
-- COUNT may be a range, as in 21-40. With ONLY set, it selects the mutants whose labels contain that text.
-- It fails if a mutant survives that equivalent.lua does not list.
local Concerns = require("tests.mutation.concerns")
local Equivalent = require("tests.mutation.equivalent")
local Files = require("gen.support.files")
local List = require("gen.support.list")
local Mutants = require("tests.mutation.mutants")
local path = require("pl.path")
local quote = require("pl.utils").quote_arg
local stringx = require("pl.stringx")

local work_directory, host_object, kind, seed = path.abspath(arg[1]), arg[2], arg[3], tonumber(arg[4])
local first, last = tonumber(arg[5]:match("^(%d+)%-") or 1), tonumber(arg[5]:match("%d+$"))
local lua, compile_command = quote(arg[-1]), ("%s -O0 -w -march=native %s"):format(os.getenv("CC"), os.getenv("FLAGS"))
-- Tail mutants also modify the AVX2 primitives. Other kinds use portable C, which compiles faster.
local target = kind == "tail" and "avx2" or "c"

local function run_shell(format, ...)
  return os.execute(("cd %s && { %s; } >log 2>&1"):format(quote(work_directory), format:format(...)))
end

local function copy_tree()
  local source_paths = "ops.yaml gen templates runtime tests"
  assert(
    os.execute(
      ("rm -rf %s && mkdir -p %s/out && cp -R %s %s"):format(
        quote(work_directory),
        quote(work_directory),
        source_paths,
        quote(work_directory)
      )
    )
  )
  assert(run_shell("ln -s %s out/lib", quote(path.abspath("out/lib"))))
  -- Precompile this header: parsing it dominates the time of a small compilation.
  assert(
    run_shell(
      "echo '%s' >first.h && %s -o first.h.gch first.h",
      kind == "tail" and "#include <immintrin.h>" or "",
      compile_command
    )
  )
  assert(run_shell("%s -r -o onnx.o tests/onnx/main.c runtime/host/instance.c", compile_command))
end

-- A mutant can make the generator or a kernel loop forever, so both have time limits.
local function run_cases(generator_arguments, objects)
  if
    not run_shell("rm -rf cases && mkdir cases && ulimit -v 2000000 && ulimit -t 60 && %s %s", lua, generator_arguments)
  then
    return "refused"
  elseif
    not run_shell(
      "%s -include first.h -Icases -o cases/suite cases/suite.c %s %s",
      compile_command,
      objects,
      os.getenv("LIBRARIES")
    )
  then
    return "refused"
  end
  return not run_shell("CK_TIMEOUT_MULTIPLIER=0.05 cases/suite cases") and "killed" or nil
end

local function create_suite_stage(name, patterns, size_mode)
  local generator_arguments = ("tests/suite/generate.lua cases 0 1 %s %d %s 0 %s"):format(
    target,
    seed,
    size_mode,
    quote(patterns)
  )
  local function run_stage()
    return run_cases(generator_arguments, quote(host_object))
  end
  return #patterns > 0 and { name = name, key = generator_arguments, run = run_stage } or nil
end

local function create_onnx_stage(case_directories)
  local function run_stage()
    assert(run_shell("rm -rf chosen && mkdir chosen && ln -sf %s chosen", quote(case_directories)))
    return run_cases(("tests/onnx/generate.lua cases 0 1 %s chosen"):format(target), "onnx.o")
  end
  return #case_directories > 0 and { name = "onnx", key = quote(case_directories), run = run_stage } or nil
end

-- This stage has no `key` for a baseline run, because Make has already run it without a mutant.
local function create_digest_stage(names)
  local function run_stage()
    local status =
      select(3, run_shell("ulimit -v 2000000 && ulimit -t 60 && %s check %s", os.getenv("DIGESTS"), quote(names)))
    return status == 3 and "killed" or status ~= 0 and "refused" or nil
  end
  return #names > 0 and { name = "digests", run = run_stage } or nil
end

-- The stages are ordered fastest first.
local function list_stages(subject)
  local stages = {}
  if subject.ops then
    local names = Concerns.list_public_ops(subject.ops)
    stages[#stages + 1] = create_digest_stage(names)
    stages[#stages + 1] =
      create_suite_stage("witnesses", Concerns.list_known_answer_patterns(List.concat(names, subject.ops)), "fixed")
    stages[#stages + 1] = create_suite_stage("samples", Concerns.list_sample_patterns(names), "fixed")
    stages[#stages + 1] =
      create_onnx_stage(Concerns.list_onnx_cases(List.concat(names, subject.ops), os.getenv("ONNX_CASES")))
  else
    local patterns = List.map(subject.cases, function(case)
      return "^tail_of_" .. case .. "$"
    end)
    stages =
      { create_suite_stage("fixed sizes", patterns, "fixed"), create_suite_stage("run-time sizes", patterns, "any") }
  end
  return stages
end

local has_passed = {}

local function test_mutant(mutant)
  local file = path.join(work_directory, mutant.file)
  local original = Files.read(file)
  local lines = stringx.splitlines(original)
  lines[mutant.line] = mutant.text
  for _, stage in ipairs(list_stages(mutant.about)) do
    Files.write(file, table.concat(lines, "\n") .. "\n")
    local outcome = stage.run()
    Files.write(file, original)
    if outcome then
      -- A failure counts only if the same cases pass without the mutant.
      if stage.key and not has_passed[stage.key] then
        has_passed[stage.key] =
          assert(not stage.run(), "the cases fail without a mutant too; see " .. work_directory .. "/log")
      end
      return outcome, stage.name
    end
  end
  return Equivalent[mutant.label] and "equivalent" or "survived"
end

local mutants = Mutants.all(kind)
math.randomseed(seed)
for index = #mutants, 2, -1 do
  local other_index = math.random(index)
  mutants[index], mutants[other_index] = mutants[other_index], mutants[index]
end
local selected_mutants = List.slice(
  List.filter(mutants, function(mutant)
    return mutant.label:find(os.getenv("ONLY") or "", 1, true)
  end),
  first,
  last
)

copy_tree()
local counts = { killed = 0, refused = 0, equivalent = 0, survived = 0 }
for _, mutant in ipairs(selected_mutants) do
  local outcome, stage = test_mutant(mutant)
  counts[outcome] = counts[outcome] + 1
  print(("%-10s %-14s %s:%d: %s"):format(outcome, stage or "", mutant.file, mutant.line, mutant.label))
  if outcome == "survived" then
    print(("%-25s %s"):format("  was", stringx.strip(mutant.original)))
  end
  io.stdout:flush()
end
print(
  ("%s: of %d mutants, from %d, %d are killed by a wrong result, %d do not generate or compile, %d are equivalent and %d survive"):format(
    kind,
    #selected_mutants,
    #mutants,
    counts.killed,
    counts.refused,
    counts.equivalent,
    counts.survived
  )
)
os.exit(counts.survived == 0)
