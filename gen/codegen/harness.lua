-- Generates the C harness through which the programs of `runtime/host` call generated kernels.
local Code = require("gen.codegen.code")
local Expr = require("gen.ir.expr")
local Gradients = require("gen.autodiff.gradients")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Reducers = require("gen.ir.reducers")
local Size = require("gen.ir.size")
local Template = require("gen.support.template")
local VectorIsa = require("gen.target.vector_isa")
local format_literal = require("gen.codegen.literal")

local Harness = {}

local PEAK_CHAINS, PEAK_ITERATIONS = 12, 10000

local function get_error_bound_kind(kernel, argument)
  local op = kernel.sole_op
  local statements = Graph.collect_ancestors({ argument.value }, Graph.list_operands)
  if not argument.value or not op or List.find(statements, function(tensor)
    return tensor.loop
  end) then
    return "OPF_WHOLE_GRAPH"
  end
  return op.broadcasts
      and not List.find(statements, function(tensor)
        return tensor.statement and tensor.statement.reducer
      end)
      and "OPF_ELEMENTWISE"
    or "OPF_ONE_SUM"
end

local function get_sample_scale(initializer)
  local weight, scale =
    initializer and initializer.weight, initializer and initializer.kind ~= "constant" and initializer.value or 0
  for _, value in
    ipairs(
      weight and require("gen.frontend.parse.onnx_tensor").unpack_numbers(weight.bytes:sub(1, 1024), weight.type) or {}
    )
  do
    scale = math.max(scale, math.abs(value) / 3)
  end
  return scale > 0 and scale or 1
end

---@param kernel Kernel
---@return table[] fields The values of the `opf_field` struct for each kernel argument.
function Harness.describe_arguments(kernel)
  local stop_gradient_tensors =
    List.to_set(Graph.collect_ancestors(kernel.graph.stop_gradient_operands, Gradients.list_parents))
  return List.map(kernel.fields, function(argument)
    return {
      argument = argument,
      is_stopped = stop_gradient_tensors[argument.tensor] and 1 or 0,
      bound = get_error_bound_kind(kernel, argument),
      of = (List.index_of(kernel.fields, argument.of) or 0) - 1,
      spread = get_sample_scale(argument.start),
    }
  end)
end

local function describe_kernel(interface)
  return {
    interface = interface,
    entries = List.concat({ "init", "release" }, List.pluck(interface.plan.entries, "name")),
    fields = Harness.describe_arguments(interface.plan.kernel),
  }
end

---@param interfaces Interface[]
---@param step_count integer? The number of timed steps.
---@return string
function Harness.emit_source(interfaces, step_count)
  local values =
    { kernels = List.map(interfaces, describe_kernel), step_count = step_count or 0, literal = format_literal }
  return Template.render_file("harness.c", values)
end

---@param target Target
---@return string
function Harness.emit_peak_benchmark(target)
  local code = Code.new(target, VectorIsa.choose(target, { Expr.const("f32", 0) }, Size.counter("lane", 1)))
  local sink = Graph.create_tensor({ name = "sink", type = "f32", shape = { code.isa.lanes } })
  local lane = code.isa.lanes > 1 and code.vector_axis or 0
  local operand = Expr.load(sink, { lane })
  local chains = List.build(PEAK_CHAINS, function(index)
    return code:variable("chain", operand * index, true)
  end)
  code:loop("round", PEAK_ITERATIONS, function()
    for _, chain in ipairs(chains) do
      code:assign(chain, Expr.apply("fma", chain.value, operand, operand))
    end
  end)
  code:store({
    { tensor = sink, address = lane, value = Reducers.combine_pairwise("sum", List.pluck(chains, "value")) },
  })
  local operation_count = 2 * PEAK_CHAINS * PEAK_ITERATIONS * code.isa.lanes
  return Template.render_file("peak.c", {
    target = target,
    operations = operation_count,
    sink = code:name(sink),
    body = code.out:text(),
  })
end

return Harness
