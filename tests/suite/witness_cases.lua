-- Converts the known-answer tests and each op's example into specs, and their argument values into C initializers.
local Call = require("gen.frontend.elaborate.call")
local Evaluator = require("gen.frontend.elaborate.evaluator")
local List = require("gen.support.list")
local OpTable = require("gen.frontend.parse.op_table")
local Scope = require("gen.frontend.elaborate.scope")
local Syntax = require("gen.frontend.parse.syntax")
local KnownAnswers = require("tests.suite.witnesses.builder")
local Yaml = require("gen.frontend.parse.yaml")
local format_literal = require("gen.codegen.literal")

local KnownAnswerCases = {}

local function get_shape(values)
  return values.shape or List.concat({ #values }, type(values[1]) == "table" and get_shape(values[1]) or {})
end

local function flatten_values(values)
  return values.fill and { values.fill }
    or type(values[1]) == "table" and List.concat(table.unpack(List.map(values, flatten_values)))
    or values
end

local function evaluate_text(text)
  local tree = Syntax.parse(Yaml.parse(("%q"):format(text), text), "expression", "an example")
  return Evaluator.evaluate(Scope.new(Call.create_graph(OpTable.get_builtin(), "f32")), tree)
end

-- In an example, a list without a keyword is a tensor: of f32, or of the type that wraps it, as in `i32([1, 2])`.
local function parse_example(op)
  local call, result = assert(op.source.example, op.name .. " needs an example").text:match("^(.*) == (.*)$")
  local inputs, input_count = {}, 0
  local function add_input(type_name, list)
    local name = "x" .. input_count
    inputs[name], input_count = evaluate_text(list), input_count + 1
    inputs[name].type = type_name
    return name
  end
  call = call
    :gsub("([%w_]+)%((%b[])%)", function(type_name, list)
      return type_name ~= op.name and add_input(type_name, list) or nil
    end)
    :gsub("(.)(%b[])", function(before, list)
      return before ~= "=" and before .. add_input("f32", list) or nil
    end)
  return { body = "y = " .. call, given = inputs, wanted = { y = evaluate_text("[" .. result .. "]") } }
end

require("tests.suite.witnesses.numbers")
require("tests.suite.witnesses.options")
require("tests.suite.witnesses.places")

function KnownAnswerCases.all()
  local ops = OpTable.get_builtin()
  local examples = List.filter_map(ops:list_public_names(), function(name)
    return not ops:find(name).state and parse_example(ops:find(name)) or nil
  end)
  return List.map(List.concat(KnownAnswers.all, examples), function(known_answer, index)
    local inputs = List.filter_map(List.sorted_keys(known_answer.given), function(name)
      local values = known_answer.given[name]
      return not name:find("^grad_")
          and ('%s: "%s[%s]"'):format(name, values.type or "f32", table.concat(get_shape(values), ", "))
        or nil
    end)
    local outputs = List.filter(List.unique(List.concat({ "y" }, List.sorted_keys(known_answer.wanted))), function(name)
      return name ~= "status" and not name:find("^grad_")
    end)
    local wrt = List.filter_map(List.sorted_keys(known_answer.wanted), function(name)
      return name:match("^grad_(.*)")
    end)
    local name = ("witness_%d_%s"):format(index, known_answer.body:match("([%w_]+)%(") or "operator")
    local text = ("kernels:\n  %s:\n    inputs: {%s}\n    body: |\n      %s\n    outputs: [%s]\n"):format(
      name,
      table.concat(inputs, ", "),
      known_answer.body,
      table.concat(outputs, ", ")
    )
    return {
      name = name,
      witness = known_answer,
      text = text .. (#wrt > 0 and ("    grad: [%s]\n"):format(table.concat(wrt, ", ")) or ""),
    }
  end)
end

function KnownAnswerCases.row(known_answer, kernel, kernel_index)
  local fields = List.map(kernel.fields, function(field)
    local values = known_answer.given[field.name] or known_answer.wanted[field.name]
    local texts = List.map(values and flatten_values(values) or { 0 }, function(value)
      return format_literal("f64", value)
    end)
    return ("{%d, (const double[]){%s}}"):format(values and not values.fill and #texts or -1, table.concat(texts, ", "))
  end)
  return ("{%d, %s, {%s}},"):format(kernel_index, known_answer.wanted.status or "OPF_OK", table.concat(fields, ", "))
end

return KnownAnswerCases
