-- Parses YAML into a tree with source locations. Scalars remain strings: the schema determines their types.
local Diagnostic = require("gen.support.diagnostic")
local Limits = require("gen.support.limits")
local List = require("gen.support.list")
local libyaml = require("yaml")
local stringx = require("pl.stringx")

local Yaml = {}

---@class YamlNode
---@field kind "scalar"|"list"|"map"
---@field location SourceLocation
---@field text string A scalar's value.
---@field quoted boolean?
---@field is_name boolean? True for a key or list item that starts with a letter.
---@field get_location_at fun(offset: integer): SourceLocation Returns the location of a byte of `text`.
---@field items YamlNode[] A list's items, or a map's keys.
---@field values table<string, YamlNode> A map's values.
---@field words integer The word count, with aliases expanded.
---@field bytes integer

-- Non-ASCII spaces and zero-width characters, which occur in text pasted from web pages and word processors.
local INVISIBLE_REPLACEMENTS =
  { ["\u{A0}"] = " ", ["\u{202F}"] = " ", ["\u{3000}"] = " ", ["\u{200B}"] = "", ["\u{2060}"] = "" }
INVISIBLE_REPLACEMENTS["\u{FEFF}"] = ""
for code = 0x2000, 0x200A do
  INVISIBLE_REPLACEMENTS[utf8.char(code)] = " "
end
local NULL_SPELLINGS = List.to_set({ "", "~", "null", "Null", "NULL" })
local CORE_TAGS = List.to_set(stringx.split("str int float bool null seq map merge"))
local QUOTE_HINT = "inside {} and [], a type or call with brackets or commas needs quotes"

local function create_location(file, line, column)
  return function()
    return ("%s:%d:%d"):format(file, line, column)
  end
end

-- `event.value` omits the source's quotes, escapes and indentation, so `offset` is mapped to the source by searching
-- for each non-whitespace byte in order.
local function format_scalar_location(reader, event, offset)
  local lines = stringx.splitlines(reader.text)
  local is_block = event.style == "LITERAL" or event.style == "FOLDED"
  local line = event.start_mark.line + (is_block and 2 or 1)
  local byte_offset = is_block and 0 or (utf8.offset(lines[line] or "", event.start_mark.column + 1) or 1) - 1
  for character in event.value:sub(1, offset):gmatch("%S") do
    local match_offset = (lines[line] or ""):find(character, byte_offset + 1, true)
    while not match_offset and line <= event.end_mark.line and lines[line + 1] do
      line = line + 1
      match_offset = lines[line]:find(character, 1, true)
    end
    byte_offset = match_offset or byte_offset
  end
  local past_end = event.value:sub(offset, offset):match("%S") and 0 or 1
  return create_location(
    reader.file,
    line,
    (utf8.len((lines[line] or ""):sub(1, byte_offset - 1)) or byte_offset - 1) + 1 + past_end
  )()
end

local function read_event(reader)
  local ok, event = pcall(reader.parser)
  if ok then
    return event
  end
  local line, column = event:match("line: (%d+), column: (%d+)")
  local error_message = event:match("^(.-) at document") or event
  local invalid_byte_offset = select(2, utf8.len(reader.text)) or reader.text:find("[\0-\8\11\12\14-\31\127]")
  -- libyaml reports no location for a character that it cannot decode.
  if
    invalid_byte_offset
    and (error_message:find("UTF%-8") or error_message:find("Unicode") or error_message:find("control char"))
  then
    local preceding_lines = stringx.splitlines(reader.text:sub(1, invalid_byte_offset - 1) .. "?")
    line, column, error_message =
      #preceding_lines, utf8.len(preceding_lines[#preceding_lines]), error_message .. "; save the file as UTF-8 text"
  end
  local source = stringx.splitlines(reader.text)[tonumber(line)] or ""
  local hint = source:find("^ *\t") and "; indent with spaces, not tabs"
    or source:find("^%s*```") and "; remove Markdown's ``` lines"
    or error_message:find("expected ','", 1, true) and "; " .. QUOTE_HINT
    or ""
  Diagnostic.raise_at(
    create_location(reader.file, tonumber(line) or 1, tonumber(column) or 1),
    "invalid YAML: %s%s",
    error_message,
    hint
  )
end

local read_node

local function add_pair(map, key, value)
  if key.kind ~= "scalar" then
    Diagnostic.raise_at(key.location, "expected a name as the key")
  elseif map.values[key.text] then
    local first_line = assert(List.find(map.items, function(other)
        return other.text == key.text
      end))
      .location()
      :match("(%d+):%d+$")
    Diagnostic.raise_at(
      key.location,
      "the key '%s' is given twice; rename it, or join it with the one on line %s",
      key.text,
      first_line
    )
  end
  map.items[#map.items + 1], map.values[key.text] = key, value
end

-- `<<: *anchor` inserts the pairs of other maps at the index of the `<<` key. The values of `map` take precedence.
local function apply_merge_key(map)
  local merged, keys, seen = map.values["<<"], {}, {}
  map.values["<<"] = nil
  for _, key in ipairs(map.items) do
    for _, source in ipairs(key.text ~= "<<" and {} or merged.kind == "list" and merged.items or { merged }) do
      for other_key, value in Yaml.pairs(source, "what '<<' merges") do
        keys[#keys + 1], map.values[other_key.text] = other_key, map.values[other_key.text] or value
      end
    end
    keys[#keys + 1] = key.text ~= "<<" and key or nil
  end
  map.items = List.filter(keys, function(key)
    local is_first = not seen[key.text]
    seen[key.text] = true
    return is_first
  end)
end

local function add_to_spec_size(reader, location, word_count, byte_count)
  reader.words, reader.bytes = reader.words + word_count, reader.bytes + byte_count
  if reader.words > Limits.SPEC_WORDS then
    Diagnostic.raise_at(
      location,
      "the spec has more than %d words, the limit, with its aliases written out",
      Limits.SPEC_WORDS
    )
  elseif reader.bytes > Limits.SPEC_BYTES then
    Diagnostic.raise_at(
      location,
      "the spec is larger than %d MiB, the limit, with its aliases written out",
      Limits.SPEC_BYTES >> 20
    )
  end
end

-- Newlines, opening brackets and quotes count as words, because they cost as much to parse.
local function count_words(text)
  local max_count = Limits.SPEC_WORDS + 1
  return select(2, text:gsub("[%w_\128-\255]+", "", max_count)) + select(2, text:gsub("[\n(%[\"']", "", max_count))
end

local function read_collection(reader, event, node, depth)
  local in_flow = event.style == "FLOW"
  node.kind, node.items, node.values = event.type == "MAPPING_START" and "map" or "list", {}, {}
  for child in read_event, reader do
    if child.type == "MAPPING_END" or child.type == "SEQUENCE_END" then
      break
    end
    local item = read_node(reader, child, depth + 1, in_flow)
    -- Keys and list items cannot be null, so `NULL` is a name there.
    item.is_name = child.type == "SCALAR" and item.text:find("^%a") ~= nil
    if node.kind == "list" then
      node.items[#node.items + 1] = item
    else
      add_pair(node, item, read_node(reader, read_event(reader), depth + 1, in_flow))
    end
  end
  if node.values["<<"] then
    apply_merge_key(node)
  end
end

function read_node(reader, event, depth, in_flow)
  local node = { location = create_location(reader.file, event.start_mark.line + 1, event.start_mark.column + 1) }
  local word_count, byte_count, tag = reader.words, reader.bytes, event.tag or ""
  if event.type == "ALIAS" then
    local anchored = reader.anchors[event.anchor]
      or Diagnostic.raise_at(node.location, "no anchor is named '%s'", event.anchor)
    add_to_spec_size(reader, node.location, anchored.words, anchored.bytes)
    return anchored
  end
  add_to_spec_size(reader, node.location, math.max(count_words(event.value or ""), 1), #(event.value or ""))
  if depth > Limits.YAML_DEPTH then
    Diagnostic.raise_at(node.location, "YAML is nested more than %d deep", Limits.YAML_DEPTH)
  elseif tag ~= "" and not CORE_TAGS[tag:match("^tag:yaml%.org,2002:(.*)")] then
    Diagnostic.raise_at(node.location, "YAML reads '%s' as a tag; put the value in quotes", tag)
  elseif event.type ~= "SCALAR" then
    read_collection(reader, event, node, depth)
  else
    node.kind, node.text, node.quoted = "scalar", event.value, event.style ~= "PLAIN"
    function node.get_location_at(offset)
      return function()
        return format_scalar_location(reader, event, offset)
      end
    end
    if in_flow and not node.quoted and stringx.count(node.text, "(") > stringx.count(node.text, ")") then
      Diagnostic.raise_at(node.location, "'%s' is cut short: %s", node.text, QUOTE_HINT)
    end
  end
  node.words, node.bytes = reader.words - word_count, reader.bytes - byte_count
  reader.anchors[event.anchor or ""] = node
  return node
end

---@param text string
---@param file string The path to show in error messages.
---@return YamlNode
function Yaml.parse(text, file)
  text = utf8.len(text) and text:gsub("[\194\226\227\239][\128-\191]+", INVISIBLE_REPLACEMENTS) or text
  local reader = { text = text, file = file, parser = libyaml.parser(text), anchors = {}, words = 0, bytes = 0 }
  read_event(reader)
  if read_event(reader).type == "STREAM_END" then
    Diagnostic.raise_at(create_location(file, 1, 1), "the file is empty")
  end
  local root = read_node(reader, read_event(reader), 1, false)
  read_event(reader)
  if read_event(reader).type ~= "STREAM_END" then
    local second = read_node(reader, read_event(reader), 1, false)
    if not Yaml.is_null(second) then
      Diagnostic.raise_at(second.location, "expected one YAML document, but a second starts here")
    end
  end
  return root
end

---@param node YamlNode
---@return boolean
function Yaml.is_null(node)
  return node.kind == "scalar" and not node.quoted and not node.is_name and NULL_SPELLINGS[node.text] == true
end

---@param node YamlNode?
---@return YamlNode? node Nil for a YAML null, such as a section whose entries are all commented out.
function Yaml.null_to_nil(node)
  return node and not Yaml.is_null(node) and node or nil
end

local DESCRIPTIONS = { scalar = "a single value", list = "a list", map = "a map of names to values" }

---@param node YamlNode
---@param kind "scalar"|"list"|"map"
---@param description string
---@return YamlNode
function Yaml.expect(node, kind, description)
  if node.kind ~= kind or Yaml.is_null(node) then
    local found = Yaml.is_null(node) and "nothing" or DESCRIPTIONS[node.kind]
    Diagnostic.raise_at(node.location, "expected %s for %s, but found %s", DESCRIPTIONS[kind], description, found)
  end
  return node
end

---@param node YamlNode? A map.
---@param description string
---@return function iterator Yields each key node and its value node.
function Yaml.pairs(node, description)
  local keys, index = node and Yaml.expect(node, "map", description).items or {}, 0
  return function()
    index = index + 1
    return keys[index], keys[index] and node and node.values[keys[index].text]
  end
end

---@param node YamlNode? A list of scalars, or one scalar.
---@param description string
---@return YamlNode[]
function Yaml.read_scalars(node, description)
  if not node then
    return {}
  end
  return List.map(node.kind == "scalar" and { node } or Yaml.expect(node, "list", description).items, function(item)
    return Yaml.expect(item, "scalar", description)
  end)
end

local FLAGS = { ["true"] = true, yes = true, on = true, ["false"] = false, no = false, off = false }

---@param node YamlNode?
---@param description string
---@return boolean is_set
function Yaml.read_boolean(node, description)
  if not node or Yaml.is_null(node) then
    return false
  end
  local flag = FLAGS[Yaml.expect(node, "scalar", description).text:lower()]
  if flag == nil then
    Diagnostic.raise_at(node.location, "expected true or false for %s, but found '%s'", description, node.text)
  end
  return flag == true
end

---Validates the keys of a map and returns its values. Keys that start with a dot are allowed, to define anchors.
---@param node YamlNode
---@param description string
---@param allowed_keys string[]
---@param required_keys string[]?
---@return table<string, YamlNode>
function Yaml.read_record(node, description, allowed_keys, required_keys)
  for key in Yaml.pairs(node, description) do
    if not List.index_of(allowed_keys, key.text) and key.text:sub(1, 1) ~= "." then
      local hint = Diagnostic.format_suggestion(key.text, allowed_keys)
      hint = hint ~= "" and hint or "; expected one of " .. table.concat(allowed_keys, ", ")
      Diagnostic.raise_at(key.location, "unknown key '%s' in %s%s", key.text, description, hint)
    end
  end
  for _, name in ipairs(required_keys or {}) do
    if not node.values[name] then
      Diagnostic.raise_at(node.location, "%s needs the key '%s'", description, name)
    end
  end
  return node.values
end

return Yaml
