-- The LPeg grammar of one logical line of the op language, which bodies, formulas and shapes use.
local lpeg = require("lpeg")

local P, R, S, V = lpeg.P, lpeg.R, lpeg.S, lpeg.V
local C, Cc, Cg, Cp, Ct = lpeg.C, lpeg.Cc, lpeg.Cg, lpeg.Cp, lpeg.Ct

---@class Syntax
---@field leaf integer? Library only: set for a name that refers to an operand of a fused kernel.
---@field kind string
---@field at integer
---@field location SourceLocation? Nil in the built-in op table, whose errors are reported at the call site.
---@field name string
---@field value any
---@field operator string
---@field operands Syntax[]
---@field items Syntax[] The elements of a list, the indices of a subscript or the arguments of a call.
---@field base Syntax The subscripted expression, or the name after `onto`.
---@field keyword string? The name before `=`, in a call.
---@field spread boolean? True if the item is followed by `...`.
---@field axis Syntax? The expression after `at`, in a declared shape.
---@field targets Syntax[]
---@field ranges Syntax[] The `name in value` clauses.
---@field block Syntax[]
---@field otherwise Syntax[]?
---@field line string
---@field optional boolean?

lpeg.setmaxstack(4000)

local space = S(" \t\r\n") ^ 0
-- Curly quotes, dashes and mathematical symbols resemble ASCII tokens, so identifiers exclude them.
local typographic = "\226" * S("\128\136\137") + P("×") + "÷"
local letter = R("az", "AZ", "\128\255") - typographic + "_"
local identifier_character = letter + R("09")
local digits = R("09") ^ 1

local function token(pattern)
  return P(pattern) * space
end

local function keyword_token(text)
  return token(P(text) * -identifier_character)
end

local reserved = keyword_token("if")
  + keyword_token("else")
  + keyword_token("for")
  + keyword_token("in")
  + keyword_token("and")
  + keyword_token("or")
  + keyword_token("not")
local name = token(C(letter * identifier_character ^ 0 - reserved))

local function expect(pattern, description)
  return pattern + P(function(_, offset)
    error({ expected = description, at = offset }, 0)
  end)
end

local function expect_closing_bracket(bracket)
  return expect(token(bracket), ("',' or '%s'"):format(bracket))
end

local function capture_node(kind, pattern)
  return Ct(Cg(Cc(kind), "kind") * Cg(Cp(), "at") * pattern)
end

local function comma_separated(item)
  return Ct((item * (token(",") * item) ^ 0 * token(",") ^ -1) ^ -1)
end

local function operand(rule)
  return expect(V(rule), "a value")
end

local function fold_binary(first, ...)
  local rest = { ... }
  for index = 1, #rest, 3 do
    local offset, operator, second = table.unpack(rest, index, index + 2)
    first = { kind = "binary", at = offset, operator = operator, operands = { first, second } }
  end
  return first
end

local function binary(operators, rule, repeat_count)
  return V(rule) * (Cp() * token(operators) * operand(rule)) ^ (repeat_count or 0) / fold_binary
end

local function prefix(operator, rule)
  return capture_node("unary", Cg(token(operator), "operator") * Cg(Ct(operand(rule)), "operands"))
end

local function fold_subscripts(base, ...)
  for _, items in ipairs({ ... }) do
    base = { kind = "subscript", at = base.at, base = base, items = items }
  end
  return base
end

local function build_conditional(true_value, offset, condition, otherwise)
  return offset and { kind = "conditional", at = offset, operands = { condition, true_value, otherwise } } or true_value
end

local function attach_suffixes(item, is_spread, axis)
  item.spread, item.axis = is_spread or item.spread, axis or nil
  return item
end

local function attach_keyword(keyword, item)
  item.keyword = keyword
  return item
end

local fraction = P(".") * -P(".") * digits ^ -1
local hexadecimal = "0x" * R("09", "af", "AF") ^ 1
local number = hexadecimal + (digits * fraction ^ -1 + "." * digits) * (S("eE") * S("+-") ^ -1 * digits) ^ -1
local string_literal = '"' * C((1 - S('"\n')) ^ 0) * expect(P('"'), "a closing quote")
  + "'" * C((1 - S("'\n")) ^ 0) * expect(P("'"), "a closing quote")
local assign = token(P("=") * -P("="))
local ellipsis = token("...")
local identifier = capture_node("name", Cg(name, "name"))
local value = Cg(operand("expression"), "value")
local range = capture_node("range", Cg(name, "name") * expect(keyword_token("in"), "'in'") * value)
local ranges = Cg(Ct(expect(range, "a name") * (token(",") * expect(range, "a name")) ^ 0), "ranges")
local colon = expect(token(":"), "':'")
local subscripts = token("[") * comma_separated(V("item")) * expect_closing_bracket("]")
local balanced_brackets = P({ S("([") * (1 - S("()[]") + V(1)) ^ 0 * S(")]") })
local reduction_operator = (S("+*") + "max" + "min") ^ -1
local block_colon = ":" * S(" \t\r") ^ 0 * (P("\n") + -1)
local block_header = (1 - P("\n") - block_colon) ^ 1 * block_colon
local omitted_bound = capture_node("name", Cg(Cc("none"), "name"))

local rules =
  {
    expression = V("either") * (Cp() * keyword_token("if") * operand("either") * expect(
      keyword_token("else"),
      "'else'"
    ) * operand("expression")) ^ -1 / build_conditional,
    either = binary(C("or") * -identifier_character, "both"),
    both = binary(C("and") * -identifier_character, "negation"),
    negation = prefix(C("not") * -identifier_character, "negation") + V("comparison"),
    comparison = binary(C(S("<>=!") * "=" + S("<>")), "sum", -1),
    sum = binary(C(S("+-")) * -P("="), "product"),
    product = binary(C(P("//") + S("*/%@")) * -P("="), "signed"),
    signed = prefix(C("-"), "signed") + token("+") * operand("signed") + V("power"),
    power = V("indexed") * (Cp() * token(P("^") + "**") * Cc("^") * operand("signed")) ^ -1 / fold_binary,
    indexed = V("primary") * subscripts ^ 0 / fold_subscripts,
    primary = capture_node("literal", Cg(token(number / tonumber + string_literal), "value"))
      + capture_node(
        "call",
        Cg(name, "name") * token("(") * Cg(comma_separated(V("argument")), "items") * expect_closing_bracket(")")
      )
      + identifier
      + capture_node("list", Cg(subscripts, "items"))
      + #("(" * (1 - S(",()[]") + balanced_brackets) ^ 1 * ",") * capture_node(
        "list",
        token("(") * Cg(comma_separated(V("item")), "items") * expect_closing_bracket(")")
      )
      + token("(") * operand("expression") * expect(token(")"), "')'"),
    argument = name * assign * operand("expression") / attach_keyword + V("item"),
    item = (capture_node("name", ellipsis * Cg(Cc("..."), "name") * Cg(Cc(true), "spread")) + capture_node(
      "slice",
      #((1 - S(":,[]()") + balanced_brackets) ^ 0 * ":") * Cg(Ct(V("limit") * colon * V("limit")), "operands")
    ) + V("expression")) * (ellipsis * Cc(true) + Cc(false)) * (keyword_token("at") * operand("expression") + Cc(
      false
    )) / attach_suffixes,
    limit = V("expression") + omitted_bound,

    statement = capture_node(
      "for",
      keyword_token("for")
        * Cg(expect(name, "a name"), "name")
        * expect(keyword_token("in"), "'in'")
        * Cg(Ct(operand("expression") * expect(token(".."), "'..'") * operand("expression")), "operands")
        * colon
    )
      + capture_node("if", keyword_token("if") * value * colon)
      + capture_node("else", keyword_token("else") * colon)
      + capture_node("scan", keyword_token("scan") * #range * ranges * colon)
      + capture_node("yield", keyword_token("yield") * Cg(name, "name") * expect(assign, "'='") * value)
      + capture_node("assign", Cg(Ct(identifier * (token(",") * identifier) ^ 0), "targets") * assign * value)
      + capture_node(
        "indexed",
        Cg(name, "name")
          * (Cg(subscripts, "items") + Cg(Ct(P(true)), "items"))
          * Cg(token(C(reduction_operator * "=")) * -P("="), "operator")
          * value
          * (keyword_token("onto") * Cg(expect(identifier, "a name"), "base")) ^ -1
          * (keyword_token("for") * ranges) ^ -1
      ),
    declaration = capture_node(
      "declaration",
      Cg(keyword_token("optional") * #letter * Cc(true) + Cc(false), "optional")
        * Cg(name, "name")
        * (Cg(subscripts, "items")) ^ -1
        * (assign * value) ^ -1
    ),
  }

local function compile_grammar(start_rule, description)
  rules[1] = space * expect(start_rule, description) * expect(P(-1), "an operator or the end of the line")
  return P(rules)
end

---On a syntax error, each parser raises `{expected = description, at = offset}`.
return {
  expression = compile_grammar(V("expression"), "a value"),
  arguments = compile_grammar(capture_node("call", Cg(comma_separated(V("argument")), "items")), "arguments"),
  statement = compile_grammar(V("statement"), "an assignment such as 'y = relu(x)'"),
  declaration = compile_grammar(V("declaration"), "a type such as 'f32[batch, 10]'"),
  -- These three are recognizers: they return nil on a mismatch and raise no error.
  assignment = space * (block_header + name * (balanced_brackets * space) ^ -1 * reduction_operator * assign),
  typographic = C(typographic * R("\128\191") ^ 0),
  name = (letter * identifier_character ^ 0 - reserved) * -1,
}
