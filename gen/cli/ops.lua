-- `opforge ops`
local Diagnostic = require("gen.support.diagnostic")
local List = require("gen.support.list")
local OpTable = require("gen.frontend.parse.op_table")
local Yaml = require("gen.frontend.parse.yaml")

local function format_signature(op)
  return ("%s(%s)"):format(
    op.name,
    table.concat(
      List.concat(
        List.map(op.inputs, function(input)
          return input.name .. (input.optional and "=none" or input.rest and "..." or "")
        end),
        { op.variadic and "..." or nil },
        List.map(op.attributes, function(attribute)
          return attribute.name .. "="
        end)
      ),
      ", "
    )
  )
end

local function print_section(title, lines)
  if #lines > 0 then
    print(title .. ":")
    print((("\n" .. table.concat(lines, "\n")):gsub("%s+$", ""):gsub("\n", "\n  "):sub(2)))
  end
end

local function format_map_entries(node)
  local lines = {}
  for key, value in Yaml.pairs(node, "a section") do
    lines[#lines + 1] = key.text
      .. ":"
      .. (value.text:find("\n") and ("\n" .. value.text):gsub("%s+$", ""):gsub("\n", "\n  ") or " " .. value.text)
  end
  return lines
end

local function format_declarations(items)
  return List.map(items, function(item)
    return item.name .. (item.text and ": " .. item.text or "")
  end)
end

local function print_case(op)
  print_section("inputs", format_declarations(op.inputs))
  print_section("outputs", format_declarations(op.outputs))
  print_section("state", op.state or {})
  print_section("where", format_map_entries(op.source.define))
  print_section(op.source.formula and "formula" or "body", { (op.source.formula or op.source.body).text })
  print_section(
    "derivatives",
    op.source.derivatives and format_map_entries(op.source.derivatives)
      or { not op.state and "derived from the above" or nil }
  )
end

---@param options Options
local function run_ops(options)
  local ops = OpTable.get_builtin()
  local names = ops:list_public_names()
  if not options.op then
    for _, name in ipairs(List.sort_by(names, tostring)) do
      print(("%-22s %s"):format(name, ops:find(name).source.doc.text))
    end
    return
  end
  local op = ops:find(options.op)
    or Diagnostic.raise("unknown op '%s'%s", options.op, Diagnostic.format_suggestion(options.op, names))
  local onnx = ops:list_onnx_entries(op.name)[1]
  print(format_signature(op) .. "\n" .. op.source.doc.text .. (onnx and " ONNX: " .. onnx.onnx .. "." or ""))
  print_section("attributes", format_declarations(op.attributes))
  print_section("example", { op.source.example and op.source.example.text })
  for _, case in ipairs(op.cases or { { op = op } }) do
    if op.cases then
      print(case.when and "\nWhen " .. case.op.source.when.text .. ":" or "\nOtherwise:")
    end
    print_case(case.op)
  end
end

return run_ops
