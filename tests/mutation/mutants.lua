-- Lists the mutants of the op table and of the code that handles loop tails.
local Files = require("gen.support.files")
local List = require("gen.support.list")
local OpTable = require("gen.frontend.parse.op_table")
local stringx = require("pl.stringx")

local Mutants = {}

local REPLACEMENTS = {
  { " + ", " - " },
  { " - ", " + " },
  { " * ", " + " },
  { " / ", " * " },
  { " // ", " % " },
  { " % ", " // " },
  { " < ", " <= " },
  { " <= ", " < " },
  { " > ", " >= " },
  { " >= ", " > " },
  { " == ", " < " },
  { " and ", " or " },
  { " or ", " and " },
  { " not ", " " },
  { "min(", "max(" },
  { "max(", "min(" },
  { "min=", "max=" },
  { "max=", "min=" },
}

-- Each change has a `column`, the `length` in bytes that it replaces, and the replacement `text`.
local function list_changes(text)
  local changes = {}
  for _, replacement in ipairs(REPLACEMENTS) do
    for column in text:gmatch("()" .. replacement[1]:gsub("%p", "%%%0")) do
      changes[#changes + 1] = { column = column, length = #replacement[1], text = replacement[2] }
    end
  end
  for column, literal in text:gmatch("()%f[%w_.](%d[%d.e]*)%f[^%w_.-]") do
    local value = tonumber(literal)
    local mutated_value = value and (math.type(value) == "integer" and value + 1 or value * 1.01)
    changes[#changes + 1] = mutated_value and { column = column, length = #literal, text = tostring(mutated_value) }
      or nil
  end
  for column in text:gmatch("[ (]()%-[%w(]") do
    changes[#changes + 1] = { column = column, length = 1, text = "" }
  end
  return changes
end

local function mask_text(text)
  return ("_"):rep(#text)
end

local function list_line_mutants(file, lines, line_number, first_column, subject)
  local line = lines[line_number]
  local code = (mask_text(line:sub(1, first_column - 1)) .. line:sub(first_column))
    :gsub('%b""', mask_text)
    :gsub("%-%- .*", "")
    :gsub("# .*", "")
  return List.map(list_changes(code), function(change)
    local mutated = line:sub(1, change.column - 1) .. change.text .. line:sub(change.column + change.length)
    local label = ("%s: %s"):format(subject.name, stringx.strip(mutated))
    return { file = file, line = line_number, text = mutated, original = line, label = label, about = subject }
  end)
end

local KINDS = { formula = "formula", body = "formula", derivatives = "derivative" }

-- Calls `visit(node, kind)` on each YAML scalar of an op table entry. `kind` is "formula", "derivative" or nil.
function Mutants.each_scalar(node, kind, visit)
  if node.kind == "scalar" then
    return visit(node, kind)
  end
  for _, item in ipairs(node.items) do
    Mutants.each_scalar(node.kind == "map" and node.values[item.text] or item, kind or KINDS[item.text], visit)
  end
end

local function list_op_table_mutants(requested_kind)
  local lines, ops, mutants, seen = stringx.splitlines(Files.read_installed("ops.yaml")), OpTable.get_builtin(), {}, {}
  for _, name in ipairs(ops.names) do
    Mutants.each_scalar(ops.nodes[name], nil, function(node, kind)
      for offset in (kind == requested_kind and "\n" .. node.text or ""):gmatch("\n *()%S") do
        local line, column = node.get_location_at(offset - 1)():match(":(%d+):(%d+)$")
        -- Ops share text through YAML anchors.
        local subject = seen[line] or { name = name, ops = {} }
        table.insert(subject.ops, name)
        List.extend(
          mutants,
          seen[line] and {} or list_line_mutants("ops.yaml", lines, tonumber(line), tonumber(column), subject)
        )
        seen[line] = subject
      end
    end)
  end
  return mutants
end

local function list_tail_mutants()
  local mutants = {}
  for _, tail_function in ipairs(require("tests.mutation.tails")) do
    local lines, is_inside, previous_count =
      stringx.splitlines(Files.read_installed(tail_function.file)), false, #mutants
    for line_number, line in ipairs(lines) do
      is_inside = is_inside and not (line == "end" or line == "}")
      List.extend(
        mutants,
        is_inside and list_line_mutants(tail_function.file, lines, line_number, 1, tail_function) or {}
      )
      is_inside = is_inside
        or (line:find("^%S") and line:find((tail_function.start or tail_function.name) .. "(", 1, true))
    end
    assert(#mutants > previous_count, ("%s has no %s"):format(tail_function.file, tail_function.name))
  end
  return mutants
end

function Mutants.all(kind)
  return kind == "tail" and list_tail_mutants() or list_op_table_mutants(kind)
end

return Mutants
