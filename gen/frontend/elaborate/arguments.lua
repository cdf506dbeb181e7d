-- Matches the arguments of a call to an op's inputs and attributes, and checks the attributes' types.
local ConstantFolding = require("gen.ir.constant_folding")
local Diagnostic = require("gen.support.diagnostic")
local Evaluator = require("gen.frontend.elaborate.evaluator")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local Value = require("gen.frontend.elaborate.value")

local Arguments = {}

---@class Keyword
---@field name string
---@field value any
---@field location SourceLocation?

local CONVERSIONS = {
  int = Value.to_size,
  number = function(value)
    return (type(value) == "number" or Size.is_size(value) or (Expr.is_expr(value) and value.weak)) and value or nil
  end,
  bool = function(value)
    if type(value) == "boolean" or value == 0 or value == 1 or type(value) == "table" and Size.is_size(value) then
      return Value.to_boolean(value)
    end
  end,
  string = function(value)
    return type(value) == "string" and value or nil
  end,
}
local TYPE_DESCRIPTIONS = {
  int = "a whole number",
  number = "a number",
  bool = "0, 1, true or false",
  string = "a quoted string",
  ints = "a list of whole numbers",
  numbers = "a list of numbers",
  strings = "a list of quoted strings",
}

local function is_optional(attribute)
  return attribute.default and attribute.default.name == "none"
end

-- Converts a small constant tensor to the number or list that `attribute` expects.
local function evaluate_constant_attribute(attribute, tensor)
  local elements, dependency = ConstantFolding.evaluate(tensor)
  if not elements then
    Diagnostic.raise(
      "'%s' must be known when code is generated, but %s",
      attribute.name,
      ConstantFolding.describe_dependency(tensor, assert(dependency))
    )
  end
  ---@cast elements -nil
  return #elements == 0 and is_optional(attribute) and Value.NONE
    or CONVERSIONS[attribute.type] and #elements == 1 and elements[1]
    or Value.create_list(elements)
end

local function convert_attribute(attribute, value)
  local convert = CONVERSIONS[attribute.type]
  local result
  value = Graph.is_tensor(value) and evaluate_constant_attribute(attribute, value) or value
  if value == Value.NONE and is_optional(attribute) then
    return value
  elseif convert then
    result = convert(value)
  elseif Value.is_list(value) then
    result = Value.create_list(List.filter_map(value, CONVERSIONS[attribute.type:sub(1, -2)]))
    result = #result == #value and result or nil
  end
  if result == nil or (attribute.choices and not List.index_of(attribute.choices, value)) then
    local expected = attribute.choices and "one of " .. attribute.text or TYPE_DESCRIPTIONS[attribute.type]
    Diagnostic.raise("'%s' should be %s, but is %s", attribute.name, expected, Value.format(value))
  end
  return result
end

---@param op Op
---@param positional any[]
---@param keywords Keyword[]
---@return table<string, any> arguments
function Arguments.match_parameters(op, positional, keywords)
  local parameters = List.concat(op.inputs, op.attributes)
  local names, arguments = List.pluck(parameters, "name"), {}
  if #positional > #names then
    Diagnostic.raise(
      "%s takes at most %d arguments (%s), but got %d",
      op.name,
      #names,
      table.concat(names, ", "),
      #positional
    )
  end
  local function set_argument(index, value)
    if arguments[names[index]] ~= nil then
      Diagnostic.raise("'%s' is given twice", names[index])
    elseif index > #op.inputs then
      value = convert_attribute(parameters[index], value)
    end
    arguments[names[index]] = value
  end
  Diagnostic.call_with_amendment(function(diagnostic)
    diagnostic.message = op.name .. ": " .. diagnostic.message
  end, function()
    for index, value in ipairs(positional) do
      set_argument(index, value)
    end
    for _, keyword in ipairs(keywords) do
      local index = List.index_of(names, keyword.name)
      if not index then
        local hint = Diagnostic.format_suggestion(keyword.name, names)
        Diagnostic.raise(
          "there is no argument '%s'%s",
          keyword.name,
          hint ~= "" and hint or "; expected one of " .. table.concat(names, ", ")
        )
      end
      set_argument(index, keyword.value)
    end
    for index, parameter in ipairs(parameters) do
      local value = arguments[parameter.name]
      if parameter.optional and value == nil then
        arguments[parameter.name] = Value.NONE
      elseif (value == nil or value == Value.NONE) and not parameter.optional and not parameter.default then
        Diagnostic.raise("the %s '%s' is missing", index > #op.inputs and "attribute" or "input", parameter.name)
      end
    end
  end)
  return arguments
end

---Adds `arguments`, the attribute defaults and the op's definitions to `scope`.
---@param scope Scope
---@param arguments table<string, any>
function Arguments.add_to_scope(scope, arguments)
  local op = scope.op --[[@as Op]]
  local function define_lazy(name, tree)
    scope.lazy[name] = tree and function()
      return Evaluator.evaluate(scope, tree)
    end
  end
  for name, tree in pairs(op.definitions) do
    define_lazy(name, tree)
  end
  for _, attribute in ipairs(op.attributes) do
    define_lazy(attribute.name, attribute.default)
  end
  for name, value in pairs(arguments) do
    scope.values[name] = value
  end
end

return Arguments
