-- A rank cannot depend on a dynamic size, so `is_one` assumes that such a size is not 1. This module still accepts a
-- call in which it is 1, provided that the kernel specialized for the size 1 computes the same values.
local Diagnostic = require("gen.support.diagnostic")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local SizePrinter = require("gen.ir.size_printer")
local Walk = require("gen.ir.walk")
local tablex = require("pl.tablex")

-- The kernel is elaborated once for each subset of the symbols, so their count is limited.
local MAX_SYMBOL_COUNT = 3

---Value numbering of tensors, ignoring axes of size 1.
---@class ValueNumbering
---@field tensors table<any, Tensor> One flat tensor for each distinct value.
---@field counters table<string, Polynomial>

local function intern_tensor(numbering, key, tensor)
  numbering.tensors[key] = numbering.tensors[key] or Graph.create_placeholder(tensor)
  return numbering.tensors[key]
end

local function number_statement(numbering, tensor, flat_tensors, unit_symbols)
  local statement, atoms = tensor.statement, setmetatable({}, { __index = unit_symbols })
  local key_parts = { statement.reducer or "map", statement.sequential_kind or "" }
  for _, variable in ipairs(List.concat(statement.parallel_axes, statement.reduction_axes)) do
    local extent = Walk.substitute_size(variable.extent, atoms)
    local name = ("%d %s"):format(#key_parts, Size.get_key(extent))
    numbering.counters[name] = numbering.counters[name] or Size.index("i", extent)
    atoms[variable], key_parts[#key_parts + 1] = numbering.counters[name], extent ~= 1 and name or nil
  end
  local function flatten_index(source, index)
    return Size.flatten_index(
      index,
      List.map(source.shape, function(size)
        return Walk.substitute_size(size, unit_symbols)
      end)
    )
  end
  local rewrite, rewrite_size = Walk.create_rewriter({
    atoms = atoms,
    after = function(subexpr)
      return subexpr.op == "load"
          and Expr.load(flat_tensors[subexpr.tensor], { flatten_index(subexpr.tensor, subexpr.sizes) })
        or (subexpr.op == "call" or subexpr.op == "stop_gradient") and subexpr.args[1]
        or nil
    end,
  })
  local body, address = rewrite(statement.body), flatten_index(tensor, List.map(statement.index, rewrite_size))
  if not statement.reducer and body.op == "load" and body.sizes[1] == address then
    return body.tensor
  end
  local key = table.concat(List.concat(key_parts, { Size.get_key(address), body.id }), ",")
  return intern_tensor(numbering, (statement.sequential_kind or tensor.loop) and tensor or key, tensor)
end

---@return any[] values For each write of the kernel, its value and its element count.
local function number_writes(numbering, kernel, unit_symbols)
  local writes = List.concat(kernel.forward, kernel.backward or {}, kernel.training and kernel.training.writes or {})
  local flat_tensors, values = {}, {}
  for _, tensor in ipairs(Graph.collect_ancestors(writes, Graph.list_operands)) do
    local argument = tensor.argument
    flat_tensors[tensor] = tensor.statement and number_statement(numbering, tensor, flat_tensors, unit_symbols)
      or intern_tensor(
        numbering,
        argument and (argument.weight or argument.role .. " " .. argument.name) or tensor,
        tensor
      )
  end
  for _, write in ipairs(writes) do
    List.extend(values, { flat_tensors[write], Walk.substitute_size(Size.product(write.shape), unit_symbols) })
  end
  return values
end

local function is_equivalent_at_one(kernel, symbols, elaborate_with_dims)
  local dims, unit_symbols = {}, {}
  for _, symbol in ipairs(symbols) do
    dims[symbol.name], unit_symbols[symbol] = 1, 1
  end
  local ok, result = xpcall(function()
    local numbering = { tensors = {}, counters = {} }
    return List.equals(
      number_writes(numbering, kernel, unit_symbols),
      number_writes(numbering, elaborate_with_dims(dims), {})
    )
  end, Diagnostic.add_traceback)
  if not (ok or Diagnostic.is_diagnostic(result)) then
    error(result, 0)
  end
  return ok and result
end

local function find_symbols_valid_at_one(kernel, sizes, elaborate_with_dims)
  local is_valid_at_one, subsets = {}, { {} }
  for _, size in ipairs(sizes) do
    local extended_subsets = List.map(subsets, function(subset)
      return List.concat(subset, { size })
    end)
    is_valid_at_one[size] = size.kind == "symbol"
      and #subsets < 1 << MAX_SYMBOL_COUNT
      and List.all(extended_subsets, function(subset)
        return is_equivalent_at_one(kernel, subset, elaborate_with_dims)
      end)
    List.extend(subsets, is_valid_at_one[size] and extended_subsets or {})
  end
  return is_valid_at_one
end

---Elaborates a spec or model kernel, and requires at run time that no size is 1 if that would change the result.
---@param ops OpTable
---@param spec KernelSpec
---@param options BindOptions
---@return Kernel
local function elaborate_kernel(ops, spec, options)
  local elaborate = spec.model and require("gen.frontend.onnx_kernel") or require("gen.frontend.spec_kernel")
  local kernel = elaborate(ops, spec, options)
  local sizes = List.unique(kernel.graph.assumed_not_one)
  local is_valid_at_one = find_symbols_valid_at_one(kernel, sizes, function(dims)
    return elaborate(ops, spec, setmetatable({ dims = tablex.update(dims, options.dims or {}) }, { __index = options }))
  end)
  for _, size in ipairs(sizes) do
    if not is_valid_at_one[size] then
      local message =
        "%s must not be 1, since an op would then drop its axis; give the op its axes, or fix it with --dim"
      kernel.graph:require(Size.max(size - 2, -size), message:format(SizePrinter.format_for_message(size)))
    end
  end
  return kernel
end

return elaborate_kernel
