-- Compiles an op to C: its shape rules, its checks, its formula and its declared derivatives.
local CodeWriter = require("gen.support.code_writer")
local Compiler = require("gen.library.rules.expression")
local DType = require("gen.ir.dtype")
local Derivative = require("gen.frontend.elaborate.derivative")
local Fusion = require("gen.library.rules.fusion")
local Identifiers = require("gen.support.identifiers")
local List = require("gen.support.list")
local Literals = require("gen.library.rules.literals")
local Specialized = require("gen.library.kernels.specialized")
local Syntax = require("gen.frontend.parse.syntax")
local TypeObservation = require("gen.library.rules.type_observation")
local write_block = require("gen.library.rules.statements")

local OpRules = {}

---An optimizer's state tensors are appended to both its inputs and its outputs.
---@param op Op
---@return OperandDeclaration[] inputs
---@return OperandDeclaration[] outputs
function OpRules.get_operand_declarations(op)
  local state = List.map(op.state or {}, function(name)
    return { name = name, optional = true }
  end)
  return List.concat(op.inputs, state), List.concat((op.cases and op.cases[1].op or op).outputs, state)
end

---@param library Library
---@param op Op
---@param prefix string
---@return Compiler
local function create_compiler(library, op, prefix)
  local members = List.pluck(List.concat(OpRules.get_operand_declarations(op), op.attributes), "name")
  local compiler = { library = library, op = op, prefix = prefix, members = members, wanted = {}, declared = {} }
  compiler.lazy_values, compiler.static_names =
    setmetatable({}, { __index = op.definitions }), List.to_set(List.sorted_keys(op.definitions))
  for _, attribute in ipairs(op.attributes) do
    compiler.lazy_values[attribute.name], compiler.static_names[attribute.name] = attribute.default, true
  end
  for _, declaration in ipairs(op.inputs) do
    for _, item in ipairs(declaration.shape or {}) do
      local named = item.operator == "*" and item.operands[2] or item
      compiler.static_names[named.kind == "name" and named.name or ""] = true
    end
  end
  return setmetatable(compiler, Compiler)
end

---@param compiler Compiler
---@param tree Syntax
---@return string? member Nil unless `tree` is a name that a declared shape binds.
local function get_size_member(compiler, tree)
  local is_size_name = tree.kind == "name"
    and not compiler.lazy_values[tree.name]
    and not List.index_of(List.pluck(compiler.op.attributes, "name"), tree.name)
  return is_size_name and compiler:member(tree.name) or nil
end

---@param compiler Compiler
---@param declaration OperandDeclaration
---@param is_input boolean
---@return string
local function emit_shape_items(compiler, declaration, is_input)
  local texts = List.map(declaration.shape, function(item)
    local name = is_input and get_size_member(compiler, item)
    return ("{%s, %s, %s, %s}"):format(
      name and "&" .. name or "NULL",
      item.spread == true,
      (not is_input or item.spread and not name) and compiler:value(item) or "NULL",
      item.axis and compiler:value(item.axis) or "NULL"
    )
  end)
  return #texts > 0 and ("%d, (shape_item[]){%s}"):format(#texts, table.concat(texts, ", ")) or "0, NULL"
end

---@param compiler Compiler
---@param declaration OperandDeclaration
---@return string
local function emit_declaration(compiler, declaration)
  local type_name = DType.info[declaration.type] and Literals.value(declaration.type) or compiler:name(declaration.type)
  return ("declare(b, &%s, %s, %s)"):format(
    compiler:member(declaration.name),
    type_name,
    emit_shape_items(compiler, declaration, false)
  )
end

---@param compiler Compiler
---@param out CodeWriter
local function write_input_checks(compiler, out)
  local checks = {}
  for _, declaration in ipairs(compiler.op.broadcasts and {} or compiler.op.inputs) do
    local input, is_fixed = compiler:member(declaration.name), DType.info[declaration.type] ~= nil
    local description_arguments = ('"%s", %s'):format(
      declaration.name,
      Literals.string((declaration.text:gsub("^optional ", ""):gsub("%s+", " ")))
    )
    local types = Literals.type_set(is_fixed and { declaration.type } or compiler.op.types[declaration.type])
    out:block(("if (%s != none)"):format(input), function()
      local type_slot = is_fixed and "NULL" or "&" .. compiler:member(declaration.type)
      out:line(
        "match_port(b, &(port){&%s, %s, %s, %s, %s});",
        input,
        description_arguments,
        type_slot,
        types,
        emit_shape_items(compiler, declaration, true)
      )
      for index, item in ipairs(declaration.shape) do
        local factor = item.operator == "*" and get_size_member(compiler, item.operands[2])
        if factor then
          local size = ("size_at(b, %s, %d, false)"):format(input, index - 1)
          out:line(
            "%s = %s ? %s : operate(b, FLOOR_OVER, %s, %s);",
            factor,
            factor,
            factor,
            size,
            compiler:value(item.operands[1])
          )
        end
        checks[#checks + 1] = not get_size_member(compiler, item) and { input, index - 1, item, description_arguments }
          or nil
      end
    end)
  end
  for _, check in ipairs(checks) do
    out:block(("if (%s != none)"):format(check[1]), function()
      out:line("expect_size(b, %s, %d, %s, %s);", check[1], check[2], compiler:value(check[3]), check[4])
    end)
  end
end

---@param compiler Compiler
---@param out CodeWriter
local function write_requirement_checks(compiler, out)
  for _, requirement in ipairs(compiler.op.requirements) do
    local message_values = {}
    local message = requirement.message:gsub("{([%w_]+)}", function(name)
      message_values[#message_values + 1] = compiler:name(name)
      return "{}"
    end)
    out:block(("if (!holds(b, %s))"):format(compiler:value(requirement.condition)), function()
      out:line("refuse_showing(b, %s, %s);", Literals.string(message), Literals.list(message_values))
    end)
  end
end

---@class CompiledCase
---@field prefix string
---@field members string[]
---@field parameter_count integer
---@field functions {name: string, kind: "build"|"derivative"|"lazy", temporaries: integer, body: string}[]
---@field derivatives table?

---@param compiler Compiler
---@param compiled CompiledCase
---@param name string
---@param kind string
---@param write fun(out: CodeWriter)
local function add_function(compiler, compiled, name, kind, write)
  local out = CodeWriter.new()
  compiler.temporaries = 0
  write(out)
  table.insert(compiled.functions, { name = name, kind = kind, temporaries = compiler.temporaries, body = out:text() })
end

---@param compiler Compiler
---@param compiled CompiledCase
local function add_derivatives(compiler, compiled)
  local op = compiler.op
  local result = op.outputs[1].name
  compiler.has_gradients, compiler.declared["d" .. result] = false, compiler.declared[result]
  compiled.derivatives.functions = List.map(op.inputs, function(declaration)
    local name, gradient = ("%s_for_%s"):format(compiler.prefix, declaration.name), "d" .. declaration.name
    local derivative = assert(op.derivatives[declaration.name], op.name)
    if Derivative.is_zero(derivative) then
      return "NULL"
    end
    compiler.declared[gradient] = not op.broadcasts
        and ("declare_like(b, &%s, %s)"):format(compiler:member(gradient), compiler:member(declaration.name))
      or nil
    add_function(compiler, compiled, name, "derivative", function(out)
      write_block(compiler, out, Derivative.to_block(op, declaration.name, derivative))
      out:line("return %s;", compiler:name(gradient))
    end)
    return name
  end)
  compiler:member("d" .. result)
  compiled.derivatives.result = List.index_of(compiler.members, result) - 1
  compiled.derivatives.gradient = List.index_of(compiler.members, "d" .. result) - 1
end

-- A float result that the declared derivative does not cover still needs the automatic gradient of the formula.
---@param op Op
---@return boolean
local function covers_all_results(op)
  return List.all(List.slice(op.outputs, 2), function(output)
    return output.type == "i64" or Derivative.covers_output(op, op.derivatives[op.inputs[1].name], output)
  end)
end

---@param compiler Compiler
---@param compiled CompiledCase
---@param out CodeWriter
---@param specializations SpecializedEntry[]
local function write_formula(compiler, compiled, out, specializations)
  local op = compiler.op
  local inputs, outputs = OpRules.get_operand_declarations(op)
  if compiled.derivatives then
    out:line("const value *inputs = before_formula(b, &%s_derivatives, (value *)f);", compiler.prefix)
  end
  local has_trial = List.find(specializations, function(entry)
    return entry.op == op
  end) and List.index_of(List.pluck(op.block, "kind"), "scan")
  if has_trial then
    out:line("begin_trial(b);")
  end
  for index, statement in ipairs(op.block) do
    write_block(compiler, out, { statement })
    Specialized.write_dispatch(compiler, out, specializations, index, function(declaration)
      return emit_declaration(compiler, declaration)
    end)
  end
  if has_trial then
    out:block("if (has_failed_trial(b))", function()
      out:line("return %s(b, arguments);", compiler.prefix)
    end)
  end
  for _, declaration in ipairs(outputs) do
    local output = compiler:member(declaration.name)
    if op.elementwise then
      out:line("%s = leave_elementwise(b, %d, given, %s);", output, #inputs, output)
    elseif declaration.shape then
      out:line(
        '%s = as_declared(b, "%s", %s, %s);',
        output,
        declaration.name,
        compiler:name(declaration.name),
        compiler.declared[declaration.name]
      )
    end
  end
  if compiled.derivatives then
    out:line("after_formula(b, &%s_derivatives, (value *)f, inputs);", compiler.prefix)
  end
  out:line(
    "return results_of(b, %s);",
    Literals.list(List.map(outputs, function(declaration)
      return compiler:name(declaration.name)
    end))
  )
end

---@param compiler Compiler
---@param out CodeWriter
---@param parent_op Op The op that contains the cases.
---@param is_first boolean
local function write_elementwise_prologue(compiler, out, parent_op, is_first)
  out:line("enter_elementwise(b, %d, (value *)f, %s);", #parent_op.inputs, Literals.type_set(parent_op.types.T))
  out:line("const value *given = duplicate(b, f, %d * sizeof(value));", #parent_op.inputs)
  local formulas = is_first and Fusion.fuse_op(compiler.library, parent_op)
  if formulas then
    local leaves = List.map(List.concat(parent_op.inputs, parent_op.attributes), function(parameter)
      return compiler:name(parameter.name)
    end)
    out:line("value quick = fused(b, %s, (value[]){%s});", formulas, table.concat(leaves, ", "))
    out:block("if (quick)", function()
      out:line("return LIST_OF(b, quick);")
    end)
  end
end

---@param library Library
---@param parent_op Op
---@return CompiledCase[] cases The first is the entry point. A case whose condition is false calls the next.
function OpRules.compile(library, parent_op)
  local cases = parent_op.cases or { { op = parent_op } }
  return List.map(cases, function(case, case_index)
    local op = case.op
    local function format_prefix(index)
      return ("rule%s_%s"):format(index > 1 and index or "", parent_op.name)
    end
    local compiler = create_compiler(library, op, format_prefix(case_index))
    local compiled = { prefix = compiler.prefix, functions = {}, parameter_count = #compiler.members }
    compiled.derivatives = next(op.derivatives) and { covers_all_results = covers_all_results(op) }
    compiler.fuses = not op.elementwise
    compiler.has_gradients = not (op.state or compiled.derivatives and compiled.derivatives.covers_all_results)
    local declared = List.filter(op.outputs, function(declaration)
      compiler.declared[declaration.name] = declaration.shape
        and ("%s_declared_%s(b, f)"):format(compiler.prefix, declaration.name)
      return declaration.shape
    end)
    add_function(compiler, compiled, compiler.prefix, "build", function(out)
      if TypeObservation.is_elementwise(parent_op) then
        write_elementwise_prologue(compiler, out, parent_op, case_index == 1)
      end
      if case.when then
        out:block(("if (!holds(b, %s))"):format(compiler:value(case.when)), function()
          out:line("return %s(b, arguments);", format_prefix(case_index + 1))
        end)
      end
      write_input_checks(compiler, out)
      write_requirement_checks(compiler, out)
      write_formula(compiler, compiled, out, library.wholes)
    end)
    if compiled.derivatives then
      add_derivatives(compiler, compiled)
    end
    local function add_lazy(name, compile)
      add_function(compiler, compiled, ("%s_%s"):format(compiler.prefix, name), "lazy", function(out)
        local member = compiler:member(name)
        out:line("return %s = %s ? %s : %s;", member, member, member, compile())
      end)
    end
    for _, declaration in ipairs(declared) do
      add_lazy("declared_" .. declaration.name, function()
        return emit_declaration(compiler, declaration)
      end)
    end
    -- Compiling a lazy value may append to `compiler.wanted` during the iteration.
    for _, name in ipairs(compiler.wanted) do
      add_lazy(name, function()
        return compiler:value(compiler.lazy_values[name])
      end)
    end
    compiled.members = List.map(compiler.members, Identifiers.sanitize)
    return compiled
  end)
end

---Returns whether the only result of `op` is a list of tensors.
---@param op Op
---@return boolean
function OpRules.returns_list(op)
  local outputs = select(2, OpRules.get_operand_declarations(op))
  return List.find(Syntax.list_block_nodes(op.block or {}), function(tree)
    return tree.kind == "assign" and tree.targets[1].name == outputs[1].name and tree.value.kind == "list"
  end) ~= nil
end

return OpRules
