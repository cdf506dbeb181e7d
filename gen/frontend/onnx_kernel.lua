-- Elaborates an ONNX file as a standalone kernel.
local Call = require("gen.frontend.elaborate.call")
local Diagnostic = require("gen.support.diagnostic")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local OnnxTensor = require("gen.frontend.parse.onnx_tensor")
local Size = require("gen.ir.size")
local SizePrinter = require("gen.ir.size_printer")
local import_model = require("gen.frontend.onnx.importer")

---An input whose data is available at generation time, as in `opforge run`.
---@class GivenInput
---@field shape integer[]
---@field bytes fun(type_name: TypeName): string

local function declare_input(kernel, declaration, options)
  local provided, graph = (options.given or {})[declaration.name], kernel.graph
  if not declaration.type or not (declaration.shape or provided) then
    Diagnostic.raise(declaration.type and "it declares no shape" or "only tensors are supported")
  end
  local shape = List.map(declaration.shape or {}, function(size, axis)
    kernel.declared_sizes[#kernel.declared_sizes + 1] = type(size) == "string" and Size.symbol(size) or nil
    return type(size) == "number" and size
      or (options.dims or {})[size]
      or provided and provided.shape[axis]
      or Size.symbol(size)
  end)
  if provided and declaration.shape and not List.equals(shape, provided.shape) then
    Diagnostic.raise(
      "it has the shape %s, but is given %s",
      SizePrinter.format_shape(shape),
      SizePrinter.format_shape(provided.shape)
    )
  end
  local stored_type = OnnxTensor.get_type_name(declaration.type)
  local argument = {
    name = declaration.name,
    role = "input",
    type = graph:resolve(stored_type),
    shape = graph:check_shape(declaration.name, provided and provided.shape or shape),
  }
  argument.tensor =
    Graph.create_tensor({ name = declaration.name, type = argument.type, shape = argument.shape, argument = argument })
  argument.tensor.read = provided
    and function()
      return OnnxTensor.unpack_numbers(provided.bytes(stored_type), stored_type)
    end
  table.insert(kernel.fields, argument)
  return argument.tensor
end

-- An output may alias an input of the same type and size, as with a recurrent state. Such inputs are copied before
-- any output is written.
local function protect_aliased_inputs(copies, views, outputs)
  local function may_alias(input, output)
    local element_count = Size.product(input.shape)
    return input.type == output.type
      and #input.shape == #output.shape
      and (
        element_count == Size.product(output.shape)
        or List.all(input.shape, function(size, axis)
          return not Size.is_refutable(Size.min(size - output.shape[axis], output.shape[axis] - size))
        end)
      )
  end
  local materialized_copies = List.filter(copies, function(copy)
    return List.find(outputs, function(output)
      return may_alias(copy, output)
    end)
  end)
  for _, copy in ipairs(materialized_copies) do
    copy.is_materialized, Graph.list_operands(copy)[1].argument.is_shared = true, true
  end
  for _, view in ipairs(views) do
    view.after = materialized_copies
  end
end

---@param ops OpTable
---@param spec KernelSpec
---@param options BindOptions
---@return Kernel
local function elaborate_onnx_kernel(ops, spec, options)
  local model, graph = assert(spec.model), Call.create_graph(ops, options.float or "f32")
  local kernel =
    { name = spec.name, location = spec.location, graph = graph, fields = {}, declared_sizes = {}, models = { model } }
  local inputs = List.map(model.graph.inputs, function(declaration)
    local ok, result = xpcall(declare_input, Diagnostic.add_traceback, kernel, declaration, options)
    return (ok or Diagnostic.is_diagnostic(result)) and result or error(result, 0)
  end)
  local function copy_tensors(values)
    return List.map(values, function(value)
      return Graph.is_tensor(value) and graph:copy(value) or value
    end)
  end
  local copies = copy_tensors(inputs)
  local views = copy_tensors(copies)
  local overrides = {}
  for _, declaration in ipairs(model.graph.optional_inputs) do
    overrides[declaration.name] = (options.given or {})[declaration.name]
      and Diagnostic.call_with_amendment(function(diagnostic)
        diagnostic.location, diagnostic.message =
          spec.location, ("input '%s': %s"):format(declaration.name, diagnostic.message)
      end, declare_input, kernel, declaration, options)
  end
  local outputs =
    Diagnostic.call_with_location(spec.location, import_model, graph, model, views, model.graph.outputs, {}, overrides)
  if #graph.calls > 1 then
    protect_aliased_inputs(copies, views, outputs)
  end
  kernel.sole_op = #graph.calls == 1 and graph.calls[1] or nil
  kernel.forward = List.map(outputs, function(value, index)
    local argument =
      { name = model.graph.outputs[index], role = "output", value = value, type = value.type, shape = value.shape }
    table.insert(kernel.fields, argument)
    graph.origin = value.origin
    return graph:copy(value, { argument = argument, name = argument.name, is_materialized = true })
  end)
  kernel.declared_sizes = List.unique(kernel.declared_sizes)
  local input_sizes = {}
  for _, argument in ipairs(kernel.fields) do
    List.extend(input_sizes, argument.role == "input" and argument.shape or {})
  end
  input_sizes = List.to_set(input_sizes)
  kernel.sizes = List.filter(kernel.declared_sizes, function(size)
    return input_sizes[size]
  end)
  return kernel
end

return elaborate_onnx_kernel
