-- Parses one entry of an op table and validates it against the schema.
local DType = require("gen.ir.dtype")
local Diagnostic = require("gen.support.diagnostic")
local List = require("gen.support.list")
local Syntax = require("gen.frontend.parse.syntax")
local Yaml = require("gen.frontend.parse.yaml")

---@class OperandDeclaration An input or an output.
---@field name string
---@field type string? A type name or a type variable.
---@field shape Syntax[]?
---@field optional boolean?
---@field rest boolean? True if it collects all positional arguments into a list.
---@field text string?
---@field location SourceLocation?

---@class Attribute
---@field name string
---@field type "number"|"numbers"|"int"|"ints"|"bool"|"string"|"strings"
---@field default Syntax? Nil if the attribute is required.
---@field choices string[]?
---@field text string

---@class Derivative
---@field block Syntax[]?
---@field expression Syntax?
---@field location SourceLocation?

---@class Op
---@field name string
---@field builtin boolean
---@field source table<string, YamlNode>
---@field location SourceLocation?
---@field inputs OperandDeclaration[]
---@field outputs OperandDeclaration[]
---@field attributes Attribute[]
---@field types table<string, TypeName[]>
---@field definitions table<string, Syntax>
---@field requirements {condition: Syntax, message: string}[]
---@field block Syntax[]
---@field derivatives table<string, Derivative>
---@field broadcasts boolean True if its inputs have no declared shapes.
---@field elementwise boolean
---@field variadic boolean
---@field is_alias boolean Library only: the result aliases the input's memory.
---@field accepts_nan boolean Library only: a numeric option may be NaN.
---@field keeps_order Syntax? The condition under which the op is monotonically non-decreasing.
---@field picks_by_order boolean True if the first result selects elements of the first input by comparison.
---@field is_recomputed string[] The names that are recomputed at each use.
---@field state string[]? Optimizers only: the names of the state that it may store per parameter.
---@field cases {when: Syntax?, op: Op}[]?

local KEYS = {
  "doc",
  "onnx",
  "called",
  "types",
  "inputs",
  "outputs",
  "attributes",
  "variadic",
  "state",
  "define",
  "require",
  "formula",
  "body",
  "derivatives",
  "cases",
  "keeps_order",
  "picks_by_order",
  "samples",
  "library",
  "aliases",
  "accepts_nan",
  "recompute",
  "example",
  "covers",
}
local ATTRIBUTE_TYPES = List.to_set({ "number", "numbers", "int", "ints", "bool", "string", "strings" })

local function read_operand_declarations(node, description, is_builtin)
  if node.kind ~= "map" then
    return List.map(Yaml.read_scalars(node, description), function(item)
      local optional, rest = item.text:match("^optional +(.*)"), item.text:match("(.*)%.%.%.$")
      local name = Syntax.parse_name(setmetatable({ text = optional or rest }, { __index = item }))
      return { name = name, optional = optional ~= nil, rest = rest ~= nil, location = item.location }
    end)
  end
  local declarations = {}
  for key, value in Yaml.pairs(node, description) do
    local tree = Syntax.parse(value, "declaration", "the type of " .. key.text, is_builtin)
    if not tree.items or tree.value then
      Diagnostic.raise_at(value.location, "expected a type and a shape such as 'T[N, D]', but found '%s'", value.text)
    end
    declarations[#declarations + 1] = {
      name = Syntax.parse_name(key),
      type = tree.name,
      shape = tree.items,
      optional = tree.optional,
      text = value.text,
      location = key.location,
    }
  end
  return declarations
end

local function read_literal(node, is_builtin)
  if node.kind == "list" then
    return { kind = "list", items = List.map(Yaml.read_scalars(node, "a default"), read_literal) }
  end
  local text = Yaml.expect(node, "scalar", "a default").text:gsub("^([+-]?)%.inf$", "%1inf")
  ---@type any
  local value = ({ ["true"] = true, ["false"] = false, inf = math.huge, ["-inf"] = -math.huge })[text:lower()]
  if value == nil then
    value = tonumber(text) or text
  end
  return { kind = "literal", value = value, location = not is_builtin and node.location or nil }
end

local function read_attribute(key, node, is_builtin)
  local attribute = { name = Syntax.parse_name(key) }
  if node.kind == "map" then
    local choices = Yaml.read_record(node, "an attribute", { "one_of" }, { "one_of" }).one_of
    attribute.type, attribute.choices = "string", List.pluck(Yaml.read_scalars(choices, "one_of"), "text")
    attribute.default = { kind = "literal", value = attribute.choices[1] }
    attribute.text = '"' .. table.concat(attribute.choices, '" | "') .. '"'
  elseif node.kind == "scalar" and ATTRIBUTE_TYPES[node.text:match("^(%a+)%s*=") or node.text] then
    local tree = Syntax.parse(node, "declaration", "an attribute", is_builtin)
    attribute.type, attribute.default, attribute.text = tree.name, tree.value, node.text
  else
    attribute.default = read_literal(node, is_builtin)
    local first_literal = attribute.default.items and attribute.default.items[1] or attribute.default
    local type_name = ({ boolean = "bool", string = "string" })[type(first_literal.value)] or "number"
    attribute.type = node.kind == "list" and (type_name == "string" and "strings" or "numbers") or type_name
    local default_text = node.text or ("[%s]"):format(table.concat(List.pluck(node.items, "text"), ", "))
    attribute.text = attribute.type .. " = " .. default_text
  end
  return attribute
end

local function read_types(node)
  local function read_allowed_types(value)
    local names = {}
    for _, item in ipairs(Yaml.read_scalars(value, "types")) do
      local type_names = DType.classes[item.text] or (DType.info[item.text] and { item.text })
      List.extend(names, type_names or Diagnostic.raise_at(item.location, "unknown type '%s'", item.text))
    end
    return names
  end
  if not node or node.kind ~= "map" then
    return { T = node and read_allowed_types(node) }
  end
  local types = {}
  for key, value in Yaml.pairs(node, "types") do
    types[key.text] = read_allowed_types(value)
  end
  return types
end

-- Without `outputs`, the results are the targets of the last statement, or `y` if that assigns optimizer state.
local function infer_outputs(block, state)
  local last = block[#block]
  while last.block do
    last = last.block[#last.block]
  end
  local names = List.pluck(last.targets or { last }, "name")
  local assigns_y = List.index_of(Syntax.list_assigned_names(block), "y")
  if assigns_y and List.index_of(state or {}, names[1]) then
    names = { "y" }
  elseif assigns_y and not List.index_of(names, "y") then
    Diagnostic.raise_at(
      last.location,
      "either 'y' or '%s' could be the result; list the results under 'outputs'",
      names[1]
    )
  end
  return List.map(names, function(name)
    return { name = name }
  end)
end

local function check_names(op)
  local seen = {}
  for _, item in ipairs(List.concat(op.inputs, op.attributes)) do
    if seen[item.name] then
      Diagnostic.raise_at(item.location or op.location, "the op '%s' declares '%s' twice", op.name, item.name)
    end
    if item.rest and (#op.inputs > 1 or not op.source.body) then
      Diagnostic.raise_at(item.location, "'%s...' must be the only input, and the op needs a 'body'", item.name)
    end
    seen[item.name] = true
  end
end

local function read_derivatives(op, node)
  local names = List.pluck(op.inputs, "name")
  for key, value in Yaml.pairs(node, "derivatives") do
    if not List.index_of(names, key.text) then
      Diagnostic.raise_at(
        key.location,
        "'%s' is not an input of '%s'%s",
        key.text,
        op.name,
        Diagnostic.format_suggestion(key.text, names)
      )
    end
    local block, expression = Syntax.parse_derivative(value, op.builtin)
    op.derivatives[key.text] =
      { block = block, expression = expression, location = not op.builtin and value.location or nil }
  end
end

local function read_fields(name, node, fields, is_builtin)
  local op = {
    name = name,
    builtin = is_builtin,
    source = fields,
    location = node.location,
    types = read_types(fields.types),
    attributes = {},
    definitions = {},
    requirements = {},
    derivatives = {},
  }
  op.inputs = read_operand_declarations(fields.inputs, "inputs", is_builtin)
  op.broadcasts = fields.inputs.kind ~= "map"
  op.variadic = Yaml.read_boolean(fields.variadic, "variadic")
  op.is_alias = Yaml.read_boolean(fields.aliases, "aliases")
  op.accepts_nan = Yaml.read_boolean(fields.accepts_nan, "accepts_nan")
  op.keeps_order = fields.keeps_order and Syntax.parse(fields.keeps_order, "expression", "keeps_order", is_builtin)
  op.picks_by_order = Yaml.read_boolean(fields.picks_by_order, "picks_by_order")
  op.is_recomputed = List.map(Yaml.read_scalars(fields.recompute, "recompute"), Syntax.parse_name)
  op.state = fields.state and List.map(Yaml.read_scalars(fields.state, "state"), Syntax.parse_name)
  for key, value in Yaml.pairs(fields.attributes, "attributes") do
    op.attributes[#op.attributes + 1] = read_attribute(key, value, is_builtin)
  end
  for key, value in Yaml.pairs(fields.define, "define") do
    op.definitions[Syntax.parse_name(key)] = Syntax.parse(value, "expression", key.text, is_builtin)
  end
  for key, value in Yaml.pairs(fields.require, "require") do
    local condition = Syntax.parse(key, "expression", "a condition", is_builtin)
    table.insert(op.requirements, { condition = condition, message = Yaml.expect(value, "scalar", "a message").text })
  end
  check_names(op)
  return op
end

local function read_case(name, node, fields, is_builtin)
  local op = read_fields(name, node, fields, is_builtin)
  if (fields.formula == nil) == (fields.body == nil) then
    Diagnostic.raise_at(node.location, "the op '%s' needs either a 'formula' or a 'body'", name)
  end
  op.block = Syntax.parse_block(fields.formula or fields.body, "the formula", is_builtin)
  if #op.block == 0 then
    Diagnostic.raise_at((fields.formula or fields.body).location, "the op '%s' computes nothing", name)
  end
  op.elementwise = op.broadcasts and fields.formula ~= nil
  for _, tree in ipairs(op.elementwise and Syntax.list_block_nodes(op.block) or {}) do
    if tree.kind == "indexed" or tree.kind == "scan" then
      Diagnostic.raise_at(
        tree.location,
        "this formula is for one element; to use indices, declare the shapes of the op's inputs"
      )
    end
  end
  op.outputs = fields.outputs and read_operand_declarations(fields.outputs, "outputs", is_builtin)
    or infer_outputs(op.block, op.state)
  read_derivatives(op, fields.derivatives)
  return op
end

---@param name string
---@param node YamlNode
---@param is_builtin boolean
---@return Op
local function parse_op(name, node, is_builtin)
  local fields = Yaml.read_record(node, ("the op '%s'"):format(name), KEYS, { "inputs" })
  if not fields.cases then
    return read_case(name, node, fields, is_builtin)
  end
  local op = read_fields(name, node, fields, is_builtin)
  op.cases = List.map(Yaml.expect(fields.cases, "list", "cases").items, function(case)
    local case_fields =
      Yaml.read_record(case, "a case", { "when", "inputs", "define", "formula", "body", "derivatives" })
    local merged = setmetatable({}, {
      __index = function(_, key)
        return case_fields[key] or fields[key]
      end,
    })
    local when = case_fields.when and Syntax.parse(case_fields.when, "expression", "when", is_builtin)
    return { when = when, op = read_case(name, case, merged, is_builtin) }
  end)
  return op
end

return parse_op
