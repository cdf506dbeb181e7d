-- Determines whether the library supports a recorded call at the sizes of one run, and with which options.
local Call = require("gen.frontend.elaborate.call")
local Diagnostic = require("gen.support.diagnostic")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local OpTable = require("gen.frontend.parse.op_table")
local Size = require("gen.ir.size")
local Value = require("gen.frontend.elaborate.value")
local Walk = require("gen.ir.walk")

-- Options hold numbers as doubles.
local MAX_EXACT_INTEGER = 1 << 53

-- Returns nil if `value` varies between the iterations of a scan.
local function evaluate_static(run, value)
  if Value.is_list(value) then
    local items = List.filter_map(value, function(item)
      return evaluate_static(run, item)
    end)
    return #items == #value and Value.create_list(items) or nil
  elseif Graph.is_tensor(value) then
    return run.kernel.training.default_rate
  elseif Value.is_condition(value) then
    local size = evaluate_static(run, value.size)
    return size and size >= 0
  elseif Expr.is_expr(value) then
    return Walk.substitute(value, run.symbols).value
  elseif Size.is_size(value) then
    return Size.to_integer(Walk.substitute_size(value, run.symbols)) or nil
  end
  return value
end

local function is_symbolic(value)
  return Value.is_list(value) and List.find(value, is_symbolic) ~= nil
    or not Value.is_list(value) and type(value) == "table" and not Graph.is_tensor(value)
end

local function is_inexact(value)
  return Value.is_list(value) and List.find(value, is_inexact) ~= nil
    or math.type(value) == "integer" and (value > MAX_EXACT_INTEGER or value < -MAX_EXACT_INTEGER)
end

local function has_static_shape(source)
  return not source or List.all(source.shape, Size.to_integer)
end

-- An op may treat a static size of 0 or 1 differently from a dynamic size, so it is elaborated again with the concrete
-- shapes that the library receives.
local function has_same_result_types(run, call, keywords)
  local function describe_concrete(tensor)
    return { name = tensor.name, type = tensor.type, shape = run.shape_of(tensor) }
  end
  local positional = List.map(call.sources, function(source)
    return not source and Value.NONE
      or has_static_shape(source) and source
      or Graph.create_placeholder(describe_concrete(source))
  end)
  local graph = Call.create_graph(OpTable.get_builtin(), "f32")
  local ok, results = xpcall(Call.call_op, Diagnostic.add_traceback, graph, call.op, positional, keywords)
  if not ok and not Diagnostic.is_diagnostic(results) then
    error(results, 0)
  end
  return ok
    and #results == #call.targets
    and List.all(call.targets, function(target, index)
      return Value.format(results[index]) == Graph.describe(describe_concrete(target))
    end)
end

---@param run ReplayRun
---@param call LibraryCall A forward call.
---@return Keyword[]? options Nil if the call must be replaced by its statements.
local function build_request(run, call)
  local keywords, needs_type_check = {}, call.needs_type_check or not List.all(call.sources, has_static_shape)
  for _, attribute in ipairs(call.op.attributes) do
    local argument = call.attributes[attribute.name]
    if argument ~= nil and argument ~= Value.NONE then
      local value = evaluate_static(run, argument)
      if value == nil or (attribute.type:find("^number") and is_inexact(value)) then
        return nil
      end
      keywords[#keywords + 1] = { name = attribute.name, value = value, type = attribute.type }
      needs_type_check = needs_type_check or is_symbolic(argument)
    end
  end
  return (call.op.state or not needs_type_check or has_same_result_types(run, call, keywords)) and keywords or nil
end

return build_request
