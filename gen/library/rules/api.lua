-- Describes the public API of each op: its options, and the parameters of its functions.
local Call = require("gen.frontend.elaborate.call")
local DType = require("gen.ir.dtype")
local Evaluator = require("gen.frontend.elaborate.evaluator")
local Identifiers = require("gen.support.identifiers")
local List = require("gen.support.list")
local Literals = require("gen.library.rules.literals")
local OpRules = require("gen.library.rules.op_rules")
local Scope = require("gen.frontend.elaborate.scope")
local Syntax = require("gen.frontend.parse.syntax")
local TypeObservation = require("gen.library.rules.type_observation")
local format_literal = require("gen.codegen.literal")

local KINDS = {
  int = { "int64_t ", "OPF_AN_INT", "OPF_UNSET" },
  number = { "double ", "OPF_A_NUMBER", "NAN" },
  bool = { "bool ", "OPF_A_BOOL", "false" },
  string = { "const char *", "OPF_A_STRING", "NULL" },
  ints = { "opf_ints ", "OPF_SOME_INTS", "{NULL, 0}" },
  numbers = { "opf_numbers ", "OPF_SOME_NUMBERS", "{NULL, 0}" },
  strings = { "opf_strings ", "OPF_SOME_STRINGS", "{NULL, 0}" },
}

---@param ops OpTable
---@param attribute Attribute
---@return table
local function describe_option(ops, attribute)
  local c_type, kind, default = table.unpack(KINDS[attribute.type])
  local has_constant_default = attribute.default
    and not c_type:find("^opf_")
    and attribute.type ~= "string"
    and #List.pluck(Syntax.list_nodes(attribute.default), "name") == 0
  if has_constant_default then
    local value = Evaluator.evaluate(Scope.new(Call.create_graph(ops, "f32")), attribute.default)
    default = type(value) == "boolean" and tostring(value)
      or format_literal(attribute.type == "int" and "i64" or "f64", value)
  end
  return {
    name = attribute.name,
    member = Identifiers.sanitize(attribute.name),
    note = Identifiers.escape_comment((attribute.text:gsub("%s+", " "))),
    type = c_type,
    kind = kind,
    default = default,
    may_be_unset = not has_constant_default,
    is_required = not attribute.default,
    choices = attribute.choices and table.concat(List.map(attribute.choices, Literals.string), ", "),
  }
end

---@param op Op
---@param index integer
---@return boolean
local function may_be_float(op, index)
  return List.find(op.cases or { { op = op } }, function(case)
    local declaration = case.op.inputs[index]
    return List.find(
      DType.info[declaration.type] and { declaration.type } or op.types[declaration.type] or DType.names,
      DType.is_float
    )
  end) ~= nil
end

---A function of the public header, and the request that it builds.
---@class ApiFunction
---@field name string
---@field parameters string[]
---@field arguments table<string, string> Counts and arrays, as C.
---@field pass "forward"|"backward"|"graph"|"update"

---@param names string[]
---@param c_type string
---@return string
local function format_array(names, c_type)
  return #names > 0 and ("%d, (%s[]){%s}"):format(#names, c_type, table.concat(names, ", ")) or "0, NULL"
end

-- Appends a group of tensors to `parameters`: one parameter per tensor, or a count and an array.
---@param parameters string[]
---@param names (string|false)[] False for a tensor that is always null.
---@param c_type string
---@param count string? For a list, the name of its count parameter.
---@return string
local function add_group(parameters, names, c_type, count)
  if count then
    parameters[#parameters + 1] = not List.index_of(parameters, "int " .. count) and "int " .. count or nil
    parameters[#parameters + 1] = ("%sconst *%s"):format(c_type, names[1])
    return count .. ", " .. names[1]
  end
  return format_array(
    List.map(names, function(name)
      parameters[#parameters + 1] = name and c_type .. name or nil
      return name or "NULL"
    end),
    c_type
  )
end

---@param op Op
---@param suffix string
---@param takes_list boolean
---@param has_gradient boolean?
---@return ApiFunction[]
local function describe_functions(op, suffix, takes_list, has_gradient)
  local inputs, outputs = OpRules.get_operand_declarations(op)
  local names, results = takes_list and { "inputs" } or List.pluck(inputs, "name"), List.pluck(outputs, "name")
  local input_count, result_count = takes_list and "count" or nil, OpRules.returns_list(op) and "result_count" or nil
  local options = #op.attributes > 0 and ("const opf_%s_options *options"):format(op.name) or nil
  local function create_function(pass, format, first_parameter, c_type)
    local api_function =
      { pass = pass, name = format:format(op.name .. suffix), parameters = { first_parameter }, arguments = {} }
    api_function.arguments.inputs = add_group(api_function.parameters, names, c_type, input_count)
    api_function.parameters[#api_function.parameters + 1], api_function.arguments.options =
      options, options and "options" or "NULL"
    return api_function
  end
  local forward = create_function("forward", "opf_%s", "opf_context *context", "const opf_tensor *")
  forward.arguments.results = add_group(forward.parameters, results, "opf_tensor *", result_count)
  local graph = create_function("graph", "opf_graph_%s", "opf_graph *graph", "opf_node *")
  if not has_gradient then
    return { forward, graph }
  end
  local backward = create_function("backward", "opf_%s_backward", "opf_context *context", "const opf_tensor *")
  local seeds = List.map(outputs, function(declaration)
    return (not DType.info[declaration.type] or DType.is_float(declaration.type)) and "grad_" .. declaration.name
  end)
  local gradients = List.map(names, function(name, index)
    return (takes_list or may_be_float(op, index)) and "grad_" .. name
  end)
  backward.arguments.results = add_group(backward.parameters, results, "const opf_tensor *", result_count)
  backward.arguments.seeds = add_group(backward.parameters, seeds, "const opf_tensor *", result_count)
  backward.arguments.gradients = add_group(backward.parameters, gradients, "opf_tensor *", input_count)
  return { forward, backward, graph }
end

-- The function updates `param` and the optimizer state in place.
---@param op Op
---@return ApiFunction
local function describe_optimizer_function(op)
  local parameters = { "opf_context *context", "opf_tensor *param", "const opf_tensor *grad", "int64_t step" }
  local results = add_group(parameters, op.state, "opf_tensor *"):gsub("^(%d+)(.-{)", function(count, head)
    return ("%d%sparam, "):format(count + 1, head)
  end)
  local step = "&(opf_tensor){.data = &step, .type = OPF_TYPE_I64}"
  parameters[#parameters + 1] = ("const opf_%s_options *options"):format(op.name)
  local inputs = format_array(List.concat({ "param", "grad", step }, op.state), "const opf_tensor *")
  return {
    pass = "forward",
    name = "opf_" .. op.name,
    parameters = parameters,
    arguments = { inputs = inputs, results = results, options = "options" },
  }
end

---@param library Library
---@param op Op
---@return table For the templates of templates/library.
local function describe_api(library, op)
  local inputs, outputs = OpRules.get_operand_declarations(op)
  local takes_list, has_gradient = #inputs == 1 and inputs[1].rest == true, library.observations.has_gradient[op.name]
  local optional_mask = 0
  for index, declaration in ipairs(inputs) do
    optional_mask = optional_mask | (declaration.optional and 1 << index - 1 or 0)
  end
  local is_public = not op.name:find("^_")
  return {
    op = op,
    name = op.name,
    is_public = is_public,
    inputs = inputs,
    outputs = outputs,
    optional = optional_mask,
    takes_list = takes_list,
    returns_list = OpRules.returns_list(op),
    is_elementwise = TypeObservation.is_elementwise(op),
    options = List.map(op.attributes, function(attribute)
      return describe_option(library.ops, attribute)
    end),
    functions = not is_public and {} or op.state and { describe_optimizer_function(op) } or List.concat(
      describe_functions(op, "", takes_list, has_gradient),
      op.variadic and describe_functions(op, "_all", true, has_gradient) or {}
    ),
  }
end

return describe_api
