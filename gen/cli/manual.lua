-- Generates the manual's pages from the op table. Usage: manual.lua OUTPUT_DIRECTORY
local Files = require("gen.support.files")
local List = require("gen.support.list")
local OpTable = require("gen.frontend.parse.op_table")
local Yaml = require("gen.frontend.parse.yaml")

local NOTICE = "<!-- Generated from ops.yaml by `make docs`. -->\n"
local ops = OpTable.get_builtin()

local function format_code(text)
  return "`" .. text:gsub("%s+", " ") .. "`"
end

local function format_declarations(items)
  return table.concat(
    List.map(items, function(item)
      return format_code(
        item.name
          .. (item.rest and "..." or "")
          .. (item.text and ": " .. item.text or item.optional and ": optional" or "")
      )
    end),
    ", "
  )
end

local function format_op(op)
  local source, lines = op.source, {}
  local function add_item(label, text)
    lines[#lines + 1] = text and text ~= "" and ("- %s: %s\n"):format(label, text) or nil
  end
  add_item("Inputs", format_declarations(op.inputs) .. (op.variadic and ", and more" or ""))
  add_item("Attributes", format_declarations(op.attributes))
  add_item("Results", source.outputs and format_declarations((op.cases and op.cases[1].op or op).outputs))
  add_item("Types", op.types.T and table.concat(op.types.T, ", "))
  add_item("ONNX", (ops:list_onnx_entries(op.name)[1] or {}).onnx)
  add_item("Example", source.example and format_code(source.example.text))
  return ("\n### %s\n\n%s\n\n%s"):format(op.name, source.doc.text, table.concat(lines))
end

-- Comments of the form `# ---- Family. Remark.` in ops.yaml delimit the sections.
local function format_ops_page()
  local parts = {
    NOTICE,
    "# Ops\n\n`opforge ops NAME` shows an op's formula and derivatives too. [The op table](op-table.md) explains the notation ",
    "of shapes. In an example, a list without a keyword is a tensor of `f32`, and the value is the op's first result.\n",
  }
  for line in Files.read_installed("ops.yaml"):gmatch("[^\n]+") do
    local family, remark = line:match("^# %-%-%-%- ([^.]*)%.? ?(.*)")
    local name = line:match("^(%a[%w_]*):")
    parts[#parts + 1] = family
        and not family:find("^ONNX")
        and ("\n## %s\n%s"):format(family, remark ~= "" and "\n" .. remark .. "\n" or "")
      or name and format_op(ops:find(name))
  end
  return table.concat(parts)
end

local function format_coverage_page()
  local libraries = {}
  for _, name in ipairs(ops:list_public_names()) do
    for _, member in ipairs(Yaml.read_scalars(ops:find(name).source.covers, "covers")) do
      local library, member_name = member.text:match("^(.-)%.(.*)$")
      libraries[library] = libraries[library] or {}
      libraries[library][member_name] =
        List.concat(libraries[library][member_name] or {}, { ("[%s](ops.md#%s)"):format(name, name) })
    end
  end
  local parts = {
    NOTICE,
    "# Coming from another library\n\nThe op for each member of four other libraries. Names, orders and defaults are ONNX's, ",
    'not theirs: Barracuda\'s tensors need `layout="NHWC"` and `filter_layout="HWIO"`, and the filters of OperationsSpan ',
    '`filter_layout="IOHW"`. A member that computes a gradient is the backward pass of its op.\n',
  }
  for _, library in ipairs(List.sorted_keys(libraries)) do
    parts[#parts + 1] = ("\n## %s\n\n| Member | Op |\n|---|---|\n"):format(library)
    for _, member in ipairs(List.sorted_keys(libraries[library])) do
      parts[#parts + 1] = ("| %s | %s |\n"):format(member, table.concat(libraries[library][member], ", "))
    end
  end
  return table.concat(parts)
end

Files.write(arg[1] .. "/ops.md", format_ops_page())
Files.write(arg[1] .. "/coverage.md", format_coverage_page())
