-- Prints the IR as text, for `opforge explain --dump-ir` and for the tests of each pass.
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local SizePrinter = require("gen.ir.size_printer")

-- Longer subexpressions that occur twice get a name, so that the text grows linearly with the expression graph.
local MAX_REPEATED_LENGTH = 60
local INFIX_OPERATORS = { add = "+", sub = "-", mul = "*", div = "/" }

---Assigns distinct names. A repeated name gets a suffix, as in `i.2`.
---@class NameTable
---@field names table<table, string>
---@field counts table<string, integer>

---@class IrPrinter
---@field lines string[]
---@field indent string
---@field tensors NameTable
---@field variables NameTable Those of the current statement or nest.
---@field texts table<Expr, string> The subexpressions of the current statement or nest.
local Printer = {}
Printer.__index = Printer

---@param name_table NameTable
---@param object {name: string?}
---@return string
local function get_name(name_table, object)
  if not name_table.names[object] then
    local name = object.name or "t"
    local count = (name_table.counts[name] or 0) + 1
    name_table.counts[name], name_table.names[object] = count, count == 1 and name or name .. "." .. count
  end
  return name_table.names[object]
end

function Printer:add_line(format, ...)
  table.insert(self.lines, self.indent .. format:format(...))
end

---@param print_body function
function Printer:indent_lines(print_body)
  local outer_indent = self.indent
  self.indent = outer_indent .. "  "
  print_body()
  self.indent = outer_indent
end

function Printer:reset_variables()
  self.variables, self.texts = { names = {}, counts = {} }, {}
end

---@return AtomNamer
function Printer:create_namer()
  return function(atom)
    return atom.kind == "data" and self:format_expr(atom.expr)
      or atom.kind == "variable" and get_name(self.variables, atom)
      or atom.kind == "symbol" and atom.name
      or nil
  end
end

---@param sizes Size[]
---@return string
function Printer:format_sizes(sizes)
  local texts = List.map(sizes, function(size)
    return SizePrinter.format(size, self:create_namer(), "")
  end)
  return table.concat(texts, ", ")
end

---@param tensor Tensor
---@param index Size[]
---@return string
function Printer:format_element(tensor, index)
  return ("%s[%s]"):format(get_name(self.tensors, tensor), self:format_sizes(index))
end

---@param expr Expr
---@return string
function Printer:format_operation(expr)
  local operands = List.map(expr.args, function(operand)
    return self:format_expr(operand)
  end)
  if expr.op == "const" or expr.op == "name" then
    return expr.name or ("%.9g"):format(expr.value)
  elseif expr.op == "index" then
    return self:format_sizes(expr.sizes)
  elseif expr.op == "load" then
    return self:format_element(expr.tensor, expr.sizes)
  elseif expr.op == "guard" then
    local conditions = List.map(expr.sizes, function(condition)
      return SizePrinter.format_condition(condition, self:create_namer(), "")
    end)
    return ("(%s if %s else %s)"):format(operands[1], table.concat(conditions, " and "), operands[2])
  elseif INFIX_OPERATORS[expr.op] then
    return ("(%s %s %s)"):format(operands[1], INFIX_OPERATORS[expr.op], operands[2])
  end
  return ("%s(%s)"):format(expr.op == "cast" and expr.type or expr.op, table.concat(operands, ", "))
end

---@param expr Expr
---@return string
function Printer:format_expr(expr)
  local text = self.texts[expr]
  if not text then
    text = self:format_operation(expr)
  elseif #text > MAX_REPEATED_LENGTH then
    local name = get_name(self.variables, { name = "common" })
    self:add_line("let %s = %s", name, text)
    text = name
  end
  self.texts[expr] = text
  return text
end

---@param variables Polynomial[]
---@return string
function Printer:format_ranges(variables)
  local ranges = List.map(variables, function(variable)
    return ("%s < %s"):format(get_name(self.variables, variable), self:format_sizes({ variable.extent }))
  end)
  return table.concat(ranges, ", ")
end

---@param owner Statement|LoopNest
---@param operand Expr
---@return string
function Printer:format_reduction(owner, operand)
  local kind = owner.sequential_kind and owner.sequential_kind .. " " or ""
  local ranges = self:format_ranges(owner.reduction_axes)
  return ("%s%s(%s) %s"):format(kind, owner.reducer, ranges, self:format_expr(operand))
end

---@param keyword string
---@param attributes string[]
---@return string
local function format_header(keyword, attributes)
  return #attributes > 0 and ("%s {%s}"):format(keyword, table.concat(attributes, ", ")) or keyword
end

---@param tensor Tensor
---@return string[]
function Printer:list_attributes(tensor)
  local scope, base = tensor.execution_scope, tensor.alias_base
  return List.concat(
    { tensor.argument and tensor.argument.role },
    { scope and scope.pass },
    { tensor.role and "scan " .. tensor.role },
    { tensor.status and "check " .. tensor.status },
    { tensor.update_target and "updates " .. get_name(self.tensors, tensor.update_target) },
    { tensor.inner and "contiguous axis " .. tensor.inner - 1 },
    { tensor.halo and "halo" },
    { base and "alias of " .. get_name(self.tensors, base) },
    { tensor.alias_offset and ("at [%s]"):format(self:format_sizes(tensor.alias_offset)) },
    { tensor.is_elided and "elided" }
  )
end

---@param tensor Tensor
function Printer:print_tensor(tensor)
  self:reset_variables()
  local declaration = ("%s: %s[%s]"):format(
    get_name(self.tensors, tensor),
    tensor.type,
    self:format_sizes(tensor.shape)
  )
  self:add_line("%s", format_header(declaration, self:list_attributes(tensor)))
  local statement = tensor.statement
  if statement then
    self:indent_lines(function()
      local element = self:format_element(tensor, statement.index)
      local value = statement.reducer and self:format_reduction(statement, statement.body)
      self:add_line("%s = %s", element, value or self:format_expr(statement.body))
    end)
  end
end

---@param loops LoopPlan[]
---@return string
function Printer:format_loop_plans(loops)
  local texts = List.map(loops, function(loop)
    local name, step = get_name(self.variables, loop.variable), self:format_sizes({ loop.step * (loop.tiles or 1) })
    return ("%s by %s%s%s"):format(name, step, loop.vector and " vector" or "", loop.share and " parallel" or "")
  end)
  return table.concat(texts, ", ")
end

---@param nest Step
function Printer:print_nest(nest)
  local attributes = List.concat(
    { nest.execution_scope.pass },
    { nest.family },
    { nest.isa and nest.isa.lanes > 1 and nest.isa.name or nil },
    { nest.status and "check " .. nest.status }
  )
  local ranges = self:format_ranges(nest.parallel_axes)
  self:add_line("%s", format_header(ranges == "" and "once" or "for " .. ranges, attributes))
  self:indent_lines(function()
    if nest.fast_path then
      self:add_line("total = %s, or if that is not finite:", self:format_expr(nest.fast_path))
    end
    if nest.term then
      self:add_line("total = %s", self:format_reduction(nest, nest.term))
    end
    for _, store in ipairs(nest.stores) do
      self:add_line("%s = %s", self:format_element(store.tensor, { store.address }), self:format_expr(store.value))
    end
    if nest.outer and #nest.outer + #(nest.inner or {}) > 0 then
      self:add_line("loops: %s", self:format_loop_plans(List.concat(nest.outer, nest.inner or {})))
    end
  end)
end

---@param step Step A nest, a loop with its body, or the marker that follows the nests of a loop.
function Printer:print_step(step)
  self:reset_variables()
  if not step.loop then
    return self:print_nest(step)
  end
  local kind = step.loop.is_row_tile and "row tiles" or "scan"
  local range = Size.is_variable(step.loop.counter) and self:format_ranges({ step.loop.counter }) or "once"
  self:add_line("%s%s %s%s", step.steps and "" or "end of ", kind, range, step.is_shared and " {parallel}" or "")
  self:indent_lines(function()
    for _, inner_step in ipairs(step.steps or {}) do
      self:print_step(inner_step)
    end
  end)
end

---@param form IrForm
---@param ir table[]
---@return string text
local function format_ir(form, ir)
  local printer = setmetatable({ lines = {}, indent = "", tensors = { names = {}, counts = {} } }, Printer)
  for _, item in ipairs(ir) do
    if form == "tensors" then
      printer:print_tensor(item)
    else
      printer:print_step(item)
    end
  end
  return table.concat(printer.lines, "\n") .. "\n"
end

return format_ir
