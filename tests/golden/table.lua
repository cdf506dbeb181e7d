-- Compares the float64 reference results of every sample in the op table with recorded digests. The reference
-- shares its formulas with the kernels, so comparing those two cannot detect a changed formula.
-- Usage: table.lua record|check [OP...]
-- A sample without a digest is counted but does not fail, so adding an op requires editing only ops.yaml.
local Build = require("gen.driver.build")
local Files = require("gen.support.files")
local Generate = require("gen.generate")
local Harness = require("gen.codegen.harness")
local List = require("gen.support.list")
local OpCases = require("tests.suite.op_cases")
local OpTable = require("gen.frontend.parse.op_table")
local Spec = require("gen.frontend.parse.spec")
local Targets = require("gen.target.registry")

collectgarbage("incremental", 400)
local action, op_names = arg[1], List.slice(arg, 2)
local DIGEST_FILE = "tests/golden/table.txt"
-- No size is 1 or 2, where sums and products coincide.
local SIZES = { a = 3, b = 4, c = 5, h = 6, w = 7, k = 8, m = 9, n = 11 }
-- The digests have nine significant digits.
local TOLERANCE = 1e-7

local OPTIMIZERS = {
  "sgd(lr=0.1)",
  "sgd(lr=0.1, momentum=0.8, weight_decay=0.3, dampening=0.4)",
  "sgd(lr=0.1, momentum=0.8, nesterov=true)",
  "adam(lr=0.1)",
  "adam(lr=0.1, betas=[0.6, 0.7], eps=0.2, weight_decay=0.3)",
  "adam(lr=0.5, betas=[0.6, 0.1], amsgrad=true)",
  "adamw(lr=0.1)",
  "adamw(lr=0.1, betas=[0.6, 0.7], eps=0.2, weight_decay=0.3)",
}
local TRAINING_TEMPLATE = [[
kernels:
  optimizer_%d:
    params:
      w: f32[n]
    body: y = reduce_sum(w * w * w, keepdims=0)
    outputs: [y]
    train:
      loss: y
      optimizer: %s
]]

local function is_selected(op)
  return #op_names == 0 or List.index_of(op_names, op)
end

local function list_cases()
  local cases = List.filter_map(OpCases.all(true), function(case)
    local op = OpTable.get_builtin():find(case.op) --[[@as Op]]
    -- Of the other types, only integers have separate formulas. The default samples differ only in shape.
    local is_distinct = case.is_first
      or (case.name:find("_1$") and case.type == "i32")
      or (not case.name:find("_1$") and op.source.samples)
    if is_selected(case.op) and is_distinct then
      -- Finite differences verify the gradients, except at the non-differentiable points of elementwise ops.
      local text = OpCases.complete(case).text:gsub("    grad: .*", op.broadcasts and "%0" or "")
      return { call = ("%s(%s) in %s"):format(case.op, case.sample, case.type), text = text }
    end
  end)
  for index, call in ipairs(OPTIMIZERS) do
    cases[#cases + 1] = is_selected(call:match("%w+")) and { call = call, text = TRAINING_TEMPLATE:format(index, call) }
      or nil
  end
  return cases
end

local function compute_digests(cases)
  local reference = Targets.get("reference")
  local interfaces = List.map(cases, function(case, index)
    local spec = Spec.parse(case.text, case.call)
    return Generate.build_interface(spec, spec.kernels[1], reference, "sample" .. index, { dims = SIZES })
  end)
  -- One translation unit compiles much faster than hundreds.
  local files, sources =
    Generate.emit_files(interfaces), { Harness.emit_source(interfaces), Files.read_installed("tests/golden/digest.c") }
  for _, name in ipairs(List.sorted_keys(files)) do
    if name:find("%.c$") then
      sources[#sources + 1], files[name] = files[name], nil
    end
  end
  files["samples.c"] = table.concat(sources)
  local build <close> = Build.new()
  build:compile(files, { "instance.c", "sample.c" }, reference, { threads = 1 })
  local ok, output = build:run({})
  assert(ok, output)
  return output:gmatch("[^\n]+")
end

local function are_digests_close(recorded, digest)
  local next_pair = digest:gmatch("(%S+) (%S+)")
  for sum, magnitude in recorded:gmatch("(%S+) (%S+)") do
    local new_sum, new_magnitude = next_pair()
    if not new_sum or math.abs(new_sum - sum) + math.abs(new_magnitude - magnitude) > TOLERANCE * (1 + magnitude) then
      return false
    end
  end
  return not next_pair()
end

local cases, recorded, lines, changed_count, unrecorded_count = list_cases(), {}, {}, 0, 0
for call, digest in (action == "check" and Files.read_installed(DIGEST_FILE) or ""):gmatch("([^\n]+):([^:\n]+)\n") do
  recorded[call] = digest
end
local next_digest = compute_digests(cases)
for _, case in ipairs(cases) do
  local digest = assert(next_digest())
  lines[#lines + 1] = ("%s:%s\n"):format(case.call, digest)
  if not recorded[case.call] then
    unrecorded_count = unrecorded_count + 1
  elseif not are_digests_close(recorded[case.call], digest) then
    changed_count = changed_count + 1
    print(("The results of %s changed, from%s to%s."):format(case.call, recorded[case.call], digest))
  end
end
if action == "record" then
  Files.write(DIGEST_FILE, table.concat(lines))
else
  print(
    ("Of the table's %d samples, %d changed and %d have no digest yet."):format(#cases, changed_count, unrecorded_count)
  )
  -- Exit status 3 lets tests/mutation/study.lua distinguish a changed digest from a Lua error (status 1).
  os.exit(changed_count == 0 and unrecorded_count < #cases and 0 or 3)
end
