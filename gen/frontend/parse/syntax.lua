-- Parses YAML scalars as expressions, declarations and blocks of statements.
local Diagnostic = require("gen.support.diagnostic")
local Grammar = require("gen.frontend.parse.grammar")
local Limits = require("gen.support.limits")
local List = require("gen.support.list")
local Yaml = require("gen.frontend.parse.yaml")

local Syntax = {}

---@param tree Syntax
---@return Syntax[]
function Syntax.list_children(tree)
  local value = type(tree.value) == "table" and tree.value or nil
  local single_children = List.concat({ tree.base }, { value }, { tree.axis })
  return List.concat(single_children, tree.operands or {}, tree.items or {}, tree.ranges or {}, tree.targets or {})
end

---Returns `tree` and all its descendants, in pre-order.
---@param tree Syntax
---@return Syntax[]
function Syntax.list_nodes(tree)
  local nodes = { tree }
  for _, child in ipairs(Syntax.list_children(tree)) do
    List.extend(nodes, Syntax.list_nodes(child))
  end
  return nodes
end

---Returns every statement of `block` and of its nested blocks, with all their descendants.
---@param block Syntax[]
---@return Syntax[]
function Syntax.list_block_nodes(block)
  local nodes = {}
  for _, tree in ipairs(block) do
    List.extend(nodes, Syntax.list_nodes(tree))
    List.extend(nodes, Syntax.list_block_nodes(List.concat(tree.block or {}, tree.otherwise or {})))
  end
  return nodes
end

---Returns the names that `block` assigns.
---@param block Syntax[]
---@return string[]
function Syntax.list_assigned_names(block)
  local names = {}
  for _, tree in ipairs(Syntax.list_block_nodes(block)) do
    List.extend(names, List.pluck(tree.targets or (tree.kind == "indexed" and { tree }) or {}, "name"))
  end
  return List.unique(names)
end

---@class Source
---@field node YamlNode
---@field builtin boolean?

local function parse_rule(source, rule, text, offset)
  local function get_location(text_offset)
    return source.node.get_location_at(offset + text_offset)
  end
  local ok, tree = pcall(Grammar[rule].match, Grammar[rule], text)
  if not ok and type(tree) == "table" then
    local found = text:match("^[%w_\128-\255]+", tree.at) or text:match("^%S", tree.at)
    local typographic_character = Grammar.typographic:match(text, tree.at)
    local is_folded = rule == "statement"
      and not source.node.text:find("\n.")
      and Grammar.assignment:match(text, tree.at)
    found = typographic_character and ("'%s'; type the plain sign in its place"):format(typographic_character)
      or found and ("'%s'%s"):format(found, is_folded and "; for several lines, write '|' after the key" or "")
      or "the end of the line"
    Diagnostic.raise_at(
      get_location(math.min(tree.at, text:match("^.*%S()") or 1)),
      "expected %s, but found %s",
      tree.expected,
      found
    )
  end
  local function assign_locations(subtree, depth)
    if not ok or depth > Limits.EXPRESSION_DEPTH then
      Diagnostic.raise_at(get_location(1), "the expression is nested too deeply; split it over several assignments")
    end
    subtree.location = not source.builtin and get_location(subtree.at) or nil
    for _, child in ipairs(Syntax.list_children(subtree)) do
      assign_locations(child, depth + 1)
    end
  end
  assign_locations(tree, 1)
  return tree
end

---@param node YamlNode
---@param rule "expression"|"declaration"|"arguments"
---@param description string
---@param is_builtin boolean?
---@return Syntax
function Syntax.parse(node, rule, description, is_builtin)
  return parse_rule({ node = node, builtin = is_builtin }, rule, Yaml.expect(node, "scalar", description).text, 0)
end

---@param node YamlNode
---@return string
function Syntax.parse_name(node)
  if not Grammar.name:match(Yaml.expect(node, "scalar", "a name").text) then
    Diagnostic.raise_at(node.location, "expected a name of letters, digits and '_', but found '%s'", node.text)
  end
  return node.text
end

---@param text string
---@return string same_length_without_comments, boolean is_blank
local function blank_comment(text)
  local offset = text:find("[#\"']")
  while offset and text:sub(offset, offset) ~= "#" do
    local closing_quote = text:find(text:sub(offset, offset), offset + 1, true)
    offset = closing_quote and text:find("[#\"']", closing_quote + 1)
  end
  text = offset and text:sub(1, offset - 1) .. (" "):rep(#text - offset + 1) or text
  return text, not text:find("%S")
end

-- A logical line continues over the more deeply indented lines after it, and over a line that only closes a bracket.
local function split_logical_lines(text)
  local lines, uncommented_lines = {}, {}
  for start, raw_line in text:gmatch("()([^\n]*)") do
    local line, is_blank = blank_comment(raw_line)
    uncommented_lines[#uncommented_lines + 1] = line
    local last, indent = lines[#lines], #line:match("^%s*")
    if not is_blank then
      local is_continuation = last
        and not last.opens_block
        and indent > last.indent
        and not Grammar.assignment:match(line)
      if last and (is_continuation or last.depth > 0 and (indent > last.indent or line:match("^%s*[)%]]"))) then
        last.stop = start + #line - 1
      else
        last = { start = start, stop = start + #line - 1, indent = indent, depth = 0 }
        lines[#lines + 1] = last
      end
      last.depth = last.depth + select(2, line:gsub("[(%[]", "")) - select(2, line:gsub("[)%]]", ""))
      last.opens_block = last.depth == 0 and line:match(":%s*$")
    end
  end
  return lines, table.concat(uncommented_lines, "\n")
end

local function read_block(source, lines, text, first_index, depth)
  local block, line_index = {}, first_index
  while lines[line_index] and lines[line_index].indent >= lines[first_index].indent do
    local line = lines[line_index]
    local location = source.node.get_location_at(line.start + line.indent)
    if line.indent > lines[first_index].indent then
      Diagnostic.raise_at(location, "this line is indented, but the line above does not end in ':'")
    end
    local statement = parse_rule(source, "statement", text:sub(line.start, line.stop), line.start - 1)
    statement.line = text:sub(line.start, line.stop):gsub("%s+", " "):match("^ ?(.-) ?$")
    line_index = line_index + 1
    if line.opens_block then
      if not lines[line_index] or lines[line_index].indent <= line.indent then
        Diagnostic.raise_at(location, "expected an indented block after ':'")
      elseif depth >= Limits.BLOCK_DEPTH then
        Diagnostic.raise_at(location, "blocks are nested more than %d deep", Limits.BLOCK_DEPTH)
      end
      statement.block, line_index = read_block(source, lines, text, line_index, depth + 1)
    end
    if statement.kind ~= "else" then
      block[#block + 1] = statement
    elseif #block > 0 and block[#block].kind == "if" and not block[#block].otherwise then
      block[#block].otherwise = statement.block
    else
      Diagnostic.raise_at(location, "'else' has no 'if' before it")
    end
  end
  return block, line_index
end

---@param node YamlNode
---@param description string
---@param is_builtin boolean?
---@return Syntax[]
function Syntax.parse_block(node, description, is_builtin)
  local lines, text = split_logical_lines(Yaml.expect(node, "scalar", description).text)
  if #lines > Limits.NODES then
    Diagnostic.raise_at(
      node.get_location_at(lines[Limits.NODES + 1].start),
      "%s has more than %d nodes, the limit",
      description,
      Limits.NODES
    )
  end
  local block, line_index = read_block({ node = node, builtin = is_builtin }, lines, text, 1, 0)
  if lines[line_index] then
    Diagnostic.raise_at(
      node.get_location_at(lines[line_index].start + lines[line_index].indent),
      "this line is indented less than the first"
    )
  end
  return block
end

---A derivative is either one expression or statements that define the gradient.
---@param node YamlNode
---@param is_builtin boolean?
---@return Syntax[]? block, Syntax? expression
function Syntax.parse_derivative(node, is_builtin)
  local _, text = split_logical_lines(Yaml.expect(node, "scalar", "a derivative").text)
  if Grammar.assignment:match(text) then
    return Syntax.parse_block(node, "a derivative", is_builtin), nil
  end
  return nil, parse_rule({ node = node, builtin = is_builtin }, "expression", text, 0)
end

return Syntax
