-- Test cases for every op, from the `samples` of its entry in the op table.
local Call = require("gen.frontend.elaborate.call")
local DType = require("gen.ir.dtype")
local Evaluator = require("gen.frontend.elaborate.evaluator")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local OpTable = require("gen.frontend.parse.op_table")
local Samples = require("gen.library.rules.samples")
local Scope = require("gen.frontend.elaborate.scope")
local Size = require("gen.ir.size")
local Syntax = require("gen.frontend.parse.syntax")
local Yaml = require("gen.frontend.parse.yaml")

local OpCases = {}

local SMALL, SPATIAL, WIDE = { 1, 2, 3 }, { 1, 2, 3, 5, 7, 9, 13 }, { 1, 2, 3, 7, 8, 9, 15, 16, 17, 23, 31, 33, 67 }
local SIZE_CHOICES = { a = SMALL, b = SMALL, c = SMALL, h = SPATIAL, w = SPATIAL, k = WIDE, m = WIDE, n = WIDE }

function OpCases.draw_sizes(names)
  local sizes = {}
  for _, name in ipairs(names) do
    sizes[name] = SIZE_CHOICES[name][math.random(#SIZE_CHOICES[name])]
  end
  return sizes
end

-- The count and types of the results of `call` are known only after elaborating it.
local function infer_results(call, inputs, sizes)
  local scope = Scope.new(Call.create_graph(OpTable.get_builtin(), "f32"))
  local function evaluate_text(text)
    return Evaluator.evaluate_results(
      scope,
      Syntax.parse(Yaml.parse(("%q"):format(text), call), "expression", "a sample")
    )
  end
  for _, name in ipairs(sizes) do
    scope.values[name] = Size.symbol(name)
  end
  for _, input in ipairs(inputs) do
    scope.values[input.name] =
      Graph.create_placeholder({ name = input.name, type = input.type, shape = evaluate_text(input.shape)[1] })
  end
  return evaluate_text(call)
end

-- Sets `case.text` to the case's spec. The kernel outputs at most `max_result_count` of the op's results, if provided.
function OpCases.complete(case, max_result_count)
  local inputs, lines, sizes, float_inputs = {}, {}, {}, {}
  local arguments = case.sample:gsub("(%w+)(%b[])", function(prefix, shape)
    local input = { name = "x" .. #inputs, type = prefix == "T" and case.type or prefix, shape = shape }
    inputs[#inputs + 1], lines[#lines + 1] = input, ('%s: "%s%s"'):format(input.name, input.type, shape)
    float_inputs[#float_inputs + 1] = DType.is_float(input.type) and input.name or nil
    return input.name
  end)
  for letter in case.sample:gsub('%b""', ""):gsub("[%w_]+=", ""):gmatch("%f[%w_]%l%f[^%w_]") do
    sizes[#sizes + 1] = letter
  end
  case.call, case.inputs, case.sizes = ("%s(%s)"):format(case.op, arguments), inputs, List.unique(sizes)
  local results = List.filter(infer_results(case.call, inputs, case.sizes), function(_, index)
    return index <= (max_result_count or math.huge)
  end)
  local outputs = table.concat(
    List.map(results, function(_, index)
      return "y" .. index - 1
    end),
    ", "
  )
  case.has_gradient = #float_inputs > 0 and List.find(List.pluck(results, "type"), DType.is_float) ~= nil
  case.text = ("kernels:\n  %s:\n    sizes: [%s]\n    inputs: {%s}\n    body: |\n      %s = %s\n    outputs: [%s]\n%s"):format(
    case.name,
    table.concat(case.sizes, ", "),
    table.concat(lines, ", "),
    outputs,
    case.call,
    outputs,
    case.has_gradient and ("    grad: [%s]\n"):format(table.concat(float_inputs, ", ")) or ""
  )
  return case
end

-- Every sample runs in the op's first type. The first sample also runs in its other types: all, or one at random.
function OpCases.all(every_type)
  local ops, cases = OpTable.get_builtin(), {}
  for _, name in ipairs(ops:list_public_names()) do
    local op = ops:find(name)
    local types = op.types.T or { "f32" }
    local default_type = List.index_of(types, "f32") and "f32" or types[1]
    local other_types = List.without(types, default_type)
    for sample_index, sample in ipairs(op.state and {} or Samples.list_samples(op)) do
      local extra_types = (sample_index > 1 or #other_types == 0) and {}
        or every_type and other_types
        or { other_types[math.random(#other_types)] }
      for _, type_name in ipairs(List.concat({ default_type }, extra_types)) do
        cases[#cases + 1] = {
          name = ("%s_%s_%d"):format(name, type_name, sample_index),
          op = name,
          sample = sample,
          type = type_name,
          is_first = sample_index == 1 and type_name == default_type,
          declared_results = #(op.cases and op.cases[1].op or op).outputs,
          elementwise = (op.cases and op.cases[1].op or op).elementwise or false,
        }
      end
    end
  end
  return cases
end

return OpCases
