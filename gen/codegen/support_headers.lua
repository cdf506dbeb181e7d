-- The headers that generated sources share: the runtime's, and each target's primitives and math functions.
local Code = require("gen.codegen.code")
local Expr = require("gen.ir.expr")
local Files = require("gen.support.files")
local List = require("gen.support.list")
local Targets = require("gen.target.registry")
local Template = require("gen.support.template")

local SupportHeaders = {}

local RUNTIME_HEADERS = {
  "opf_status.h",
  "opf_threads.h",
  "opf_call_order.h",
  "opf_scalar.h",
  "opf_kernel.h",
  "opf_tensor_list.h",
  "opf_json.h",
  "opf_safetensors.h",
  "opf_save.h",
  "opf_load.h",
  "opf_checkpoint.h",
}

local function emit_math_function(target, isa, name)
  local code = Code.new(target, isa)
  local operands = List.build(debug.getinfo(Targets.get_math_function(name), "u").nparams, function(index)
    return Expr.variable(
      code.names:allocate(index == 1 and "x" or "y"),
      "f32",
      { isa.lanes > 1 and code.vector_axis or nil }
    )
  end)
  code.out:line("return %s;", code:vector(Targets.get_math_function(name)(table.unpack(operands))))
  return {
    name = ("opf_%s_%s"):format(name, isa.name),
    type = isa.types.f32,
    parameters = table.concat(
      List.map(operands, function(operand)
        return isa.types.f32 .. " " .. operand.name
      end),
      ", "
    ),
    body = code.out:text(),
  }
end

---@param target Target
---@param isa VectorIsa
---@return {name: string, type: string, parameters: string, body: string}[]
function SupportHeaders.emit_math_functions(target, isa)
  return List.map(isa.maths or {}, function(name)
    return emit_math_function(target, isa, name)
  end)
end

---@param target Target
---@return table<string, string> files The contents by file name.
function SupportHeaders.emit_files(target)
  local files, isa_functions = target.base and SupportHeaders.emit_files(target.base) or {}, {}
  for _, name in ipairs(List.concat(RUNTIME_HEADERS, target.device and target.device.runtime or {})) do
    files[name] = Files.read_installed("runtime/kernel/" .. name)
  end
  for _, isa in ipairs(target.device and {} or List.concat({ target.scalar }, target.vectors)) do
    local is_inherited = target.base and List.index_of(target.base.vectors, isa)
    isa_functions[#isa_functions + 1] = not is_inherited
        and { isa = isa, maths = SupportHeaders.emit_math_functions(target, isa) }
      or nil
  end
  files[("opf_%s.h"):format(target.name)] = Template.render_file("target.h", { target = target, units = isa_functions })
  return files
end

---@return table<string, string> files
function SupportHeaders.get_pthreadpool_files()
  return { ["opf_pthreadpool.h"] = Files.read_installed("runtime/kernel/opf_pthreadpool.h") }
end

return SupportHeaders
