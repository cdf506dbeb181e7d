-- Specialized kernels: an entire op, compiled by the full pipeline for calls that match an entry of its `library` key.
local Arguments = require("gen.frontend.elaborate.arguments")
local Call = require("gen.frontend.elaborate.call")
local DType = require("gen.ir.dtype")
local Derivative = require("gen.frontend.elaborate.derivative")
local Evaluator = require("gen.frontend.elaborate.evaluator")
local Executor = require("gen.frontend.elaborate.executor")
local Expr = require("gen.ir.expr")
local Gradients = require("gen.autodiff.gradients")
local Graph = require("gen.ir.graph")
local Interface = require("gen.codegen.interface")
local List = require("gen.support.list")
local Literals = require("gen.library.rules.literals")
local Plan = require("gen.schedule.plan")
local Samples = require("gen.library.rules.samples")
local Scope = require("gen.frontend.elaborate.scope")
local Shapes = require("gen.frontend.elaborate.shapes")
local Size = require("gen.ir.size")
local Syntax = require("gen.frontend.parse.syntax")
local Value = require("gen.frontend.elaborate.value")
local Yaml = require("gen.frontend.parse.yaml")
local build_plan = require("gen.build_plan")
local estimate_work = require("gen.schedule.work_estimate")

local Specialized = { PASSES = 3 }

local KEYS = { "like", "open", "as", "tied", "numbers", "zeros", "results", "when", "wide", "saves" }

---@class SpecializedEntry
---@field op Op
---@field number integer The forward kernel's number. The backward kernel is +1, and the saving forward kernel +2.
---@field example Scope
---@field open string[] The names whose values are dynamic.
---@field as table<string, Syntax> The run-time value of a dynamic name, if it differs: e.g. a product of sizes.
---@field tied table<string, Syntax> Names derived from the dynamic ones. `when` must guarantee these equalities.
---@field numbers string[] Attributes that are passed as additional inputs.
---@field zeros table<string, true> Optional inputs for which a zero tensor is equivalent to `none`.
---@field results OperandDeclaration[]
---@field when Syntax?
---@field is_wide boolean It benefits enough from wider vectors that a target overrides the kernel of its base target.
---@field saves boolean The backward pass reuses the workspace that the forward pass saved.
---@field last integer The number of leading statements of the op that the kernel replaces.

---@class ElaboratedSpecialization
---@field scope Scope
---@field sizes Polynomial[]
---@field inputs (KernelArgument|false)[]
---@field results Tensor[]
---@field read string[] The static names that the kernel depends on.
---@field last integer

---@param entry SpecializedEntry
---@param scope Scope
---@return Polynomial[]
local function create_dynamic_sizes(entry, scope)
  local sizes = {}
  for _, name in ipairs(entry.open) do
    scope.values[name] = Value.map_elementwise(function(example_value)
      sizes[#sizes + 1] = Size.symbol(("%s_%d"):format(name, #sizes), example_value)
      return sizes[#sizes]
    end, entry.example:get(name))
  end
  return sizes
end

---@param ops OpTable
---@param entry SpecializedEntry
---@return ElaboratedSpecialization
local function elaborate_entry(ops, entry)
  local op, read_names, is_static = entry.op, {}, {}
  local scope = Scope.new(Call.create_graph(ops, "f32"), op)
  local locals = List.to_set(
    List.concat(
      Syntax.list_assigned_names(op.block),
      List.pluck(op.inputs, "name"),
      entry.open,
      entry.numbers,
      List.sorted_keys(entry.tied)
    )
  )
  for _, tree in ipairs(Syntax.list_block_nodes(op.block)) do
    locals[tree.kind == "for" and tree.name or ""] = true
  end
  for _, name in ipairs(entry.example:names()) do
    is_static[name] = not (locals[name] or op.definitions[name]) or nil
    scope.values[name] = is_static[name] and entry.example:get(name)
  end
  Arguments.add_to_scope(scope, {})
  local elaborated = { scope = scope, sizes = create_dynamic_sizes(entry, scope), last = 0 }
  for _, name in ipairs(List.sorted_keys(entry.tied)) do
    scope.values[name] = Evaluator.evaluate(scope, entry.tied[name])
  end
  function scope.graph.observe(inner_scope, tree)
    read_names[#read_names + 1] = inner_scope.op == op and tree.kind == "name" and is_static[tree.name] and tree.name
      or nil
  end
  elaborated.inputs = List.map(op.inputs, function(declaration)
    local declared = entry.example:get(declaration.name) ~= Value.NONE and Shapes.build(scope, declaration)
    local argument = declared
      and { name = declaration.name, role = "input", type = declared.type, shape = declared.shape }
    scope.values[declaration.name] = Value.NONE
    if declared and argument then
      argument.tensor =
        Graph.create_tensor({ name = argument.name, type = argument.type, shape = argument.shape, argument = argument })
      scope.values[declaration.name], scope.named_axis_maps[declaration.name] =
        argument.tensor, { tensor = argument.tensor, form = declared.form }
      read_names[#read_names + 1] = argument.type ~= "i64" and declaration.type or nil
    end
    return argument
  end)
  for _, name in ipairs(entry.numbers) do
    local argument = { name = name, role = "input", type = "f64", shape = {} }
    argument.tensor =
      Graph.create_tensor({ name = name, type = argument.type, shape = argument.shape, argument = argument })
    scope.values[name], elaborated.inputs[#elaborated.inputs + 1] =
      Expr.cast(Expr.load(argument.tensor, {}), "f64", true), argument
  end
  Call.declare_results(scope)
  scope.graph.origin = op.name
  for index, statement in ipairs(List.slice(op.block, 1, entry.last)) do
    local previous_id = Graph.create_placeholder({}).id
    Executor.execute_block(scope, { statement })
    if Graph.create_placeholder({}).id > previous_id + 1 then
      elaborated.last, elaborated.read = index, List.unique(read_names)
    end
  end
  elaborated.results = List.map(entry.results, function(declaration)
    return scope:get(declaration.name)
  end)
  return elaborated
end

-- If `parent_op` has cases, only the first case is specialized.
---@param ops OpTable
---@param parent_op Op
---@return SpecializedEntry[]
local function parse_entries(ops, parent_op)
  local op = parent_op.cases and parent_op.cases[1].op or parent_op
  return List.map(Samples.list_library_entries(parent_op, "map"), function(node)
    local fields = Yaml.read_record(node, "a whole kernel", KEYS, { "like", "open" })
    local function get_names(key)
      return List.pluck(Yaml.read_scalars(fields[key], key), "text")
    end
    local function parse_expressions(key)
      local trees = {}
      for name, text in Yaml.pairs(fields[key], key) do
        trees[name.text] = Syntax.parse(text, "expression", key, true)
      end
      return trees
    end
    local graph = Call.create_graph(ops, "f32")
    local entry = { op = op, open = get_names("open"), zeros = List.to_set(get_names("zeros")) }
    entry.as, entry.tied, entry.numbers = parse_expressions("as"), parse_expressions("tied"), get_names("numbers")
    entry.example =
      Call.run(graph, op, Arguments.match_parameters(op, Samples.parse_arguments(graph, op, fields.like.text)))
    entry.when = fields.when and Syntax.parse(fields.when, "expression", "when", true)
    entry.results = List.filter(op.outputs, function(declaration)
      return not fields.results or List.index_of(get_names("results"), declaration.name)
    end)
    entry.last = elaborate_entry(ops, entry).last
    entry.is_wide, entry.saves = Yaml.read_boolean(fields.wide, "wide"), Yaml.read_boolean(fields.saves, "saves")
    return entry
  end)
end

---@param ops OpTable
---@return SpecializedEntry[]
function Specialized.list_entries(ops)
  local entries = {}
  for _, name in ipairs(ops.names) do
    List.extend(entries, parse_entries(ops, assert(ops:find(name))))
  end
  for index, entry in ipairs(entries) do
    entry.number = Specialized.PASSES * (index - 1)
  end
  return entries
end

---@param entries SpecializedEntry[]
---@param target Target
---@return SpecializedEntry[]
function Specialized.filter_for_target(entries, target)
  return List.filter(entries, function(entry)
    return #target.vectors > 0 and (entry.is_wide or not target.base)
  end)
end

---@param graph Graph
---@param arguments KernelArgument[]
---@param argument KernelArgument
---@return Tensor
local function add_output_argument(graph, arguments, argument)
  argument.type, argument.shape, arguments[#arguments + 1] = argument.value.type, argument.value.shape, argument
  return graph:copy(argument.value, { argument = argument, name = argument.name, is_materialized = true })
end

-- Without `forward_outputs`, the backward pass takes the results as inputs and recomputes the intermediates that it
-- needs.
---@param elaborated ElaboratedSpecialization
---@param kernel Kernel
---@param forward_outputs KernelArgument[]? The outputs of the kernel's own forward pass, if it has one.
---@return (KernelArgument|false)[] operands
local function add_backward(elaborated, kernel, forward_outputs)
  local scope, graph, results, seeds = elaborated.scope, kernel.graph, {}, {}
  local outputs = next(scope.op.derivatives)
      and Derivative.attach(
        scope,
        List.map(scope.op.outputs, function(declaration)
          return scope:get(declaration.name)
        end)
      )
    or elaborated.results
  for index, result in ipairs(elaborated.results) do
    local seed = { name = "seed_" .. index, role = "seed", type = result.type, shape = result.shape }
    seed.tensor = Graph.create_tensor({ name = seed.name, type = seed.type, shape = seed.shape, argument = seed })
    seeds[index], results[index] =
      seed, { name = "result_" .. index, role = "input", type = seed.type, shape = seed.shape, tensor = result }
  end
  local float_inputs = List.filter(List.slice(elaborated.inputs, 1, #scope.op.inputs), function(argument)
    return argument and DType.is_float(argument.type)
  end)
  local values = Gradients.compute(
    graph,
    List.slice(outputs, 1, #seeds),
    List.pluck(seeds, "tensor"),
    List.pluck(float_inputs, "tensor")
  )
  results = forward_outputs and {} or results
  for _, argument in ipairs(results) do
    argument.tensor.statement, argument.tensor.argument, argument.tensor.after = nil, argument, {}
  end
  List.extend(kernel.fields, List.concat(results, seeds))
  kernel.backward = {}
  local gradients = List.map(elaborated.inputs, function(input)
    local value = values[List.index_of(float_inputs, input)]
    local argument = input and value and { name = "grad_" .. input.name, role = "gradient", value = value } or false
    kernel.backward[#kernel.backward + 1] = argument and add_output_argument(graph, kernel.fields, argument) or nil
    return argument
  end)
  return List.concat(gradients, elaborated.inputs, forward_outputs or results, seeds)
end

---@param ops OpTable
---@param entry SpecializedEntry
---@param is_backward boolean
---@return Kernel
---@return table<string, (KernelArgument|false)[]> operands By pass, ordered as the planner passes them.
local function build_kernel(ops, entry, is_backward)
  local elaborated = elaborate_entry(ops, entry)
  local kernel = { name = entry.op.name, graph = elaborated.scope.graph, sizes = elaborated.sizes, forward = {} }
  kernel.fields = List.filter(elaborated.inputs, function(argument)
    return argument
  end)
  if is_backward and not entry.saves then
    return kernel, { backward = add_backward(elaborated, kernel) }
  end
  local outputs = List.map(elaborated.results, function(result, index)
    local argument = { name = entry.results[index].name, role = "output", value = result }
    kernel.forward[index] = add_output_argument(kernel.graph, kernel.fields, argument)
    return argument
  end)
  local forward = List.concat(outputs, elaborated.inputs)
  return kernel, { forward = forward, backward = is_backward and add_backward(elaborated, kernel, outputs) or nil }
end

---@param ops OpTable
---@param entry SpecializedEntry
---@return integer mask One bit per input, then one per result; set if the backward pass reads it.
local function get_backward_read_mask(ops, entry)
  local input_count = #entry.op.inputs + #entry.numbers
  if entry.saves then
    return (1 << input_count + #entry.results) - 1
  end
  local kernel, operands = build_kernel(ops, entry, true)
  local is_read, mask = List.to_set(Graph.collect_ancestors(assert(kernel.backward), Graph.list_operands)), 0
  for index = 1, input_count + #entry.results do
    local argument = operands.backward[input_count + index]
    mask = mask | (argument and is_read[argument.tensor] and 1 << index - 1 or 0)
  end
  return mask
end

---@param compiler Compiler
---@param entry SpecializedEntry
---@return string
local function emit_match_condition(compiler, entry)
  local conditions = List.filter_map(entry.op.inputs, function(declaration)
    local relation = entry.example:get(declaration.name) == Value.NONE and "==" or "!="
    return declaration.optional
        and not entry.zeros[declaration.name]
        and ("%s %s none"):format(compiler:member(declaration.name), relation)
      or nil
  end)
  for _, name in ipairs(elaborate_entry(compiler.library.ops, entry).read) do
    conditions[#conditions + 1] = ("is_same_value(b, %s, %s)"):format(
      compiler:name(name),
      Literals.value(entry.example:get(name))
    )
  end
  for _, name in ipairs(entry.open) do
    local example_value = entry.example:get(name)
    conditions[#conditions + 1] = Value.is_list(example_value)
        and not entry.as[name]
        and ("%s->count == %d"):format(compiler:name(name), #example_value)
      or nil
  end
  conditions[#conditions + 1] = entry.when and ("holds(b, %s)"):format(compiler:value(entry.when))
  return table.concat(conditions, " && ")
end

---Writes the dispatch among the entries that replace the statements up to `statement_index`.
---@param compiler Compiler
---@param out CodeWriter
---@param entries SpecializedEntry[]
---@param statement_index integer
---@param emit_declaration fun(port: OperandDeclaration): string
function Specialized.write_dispatch(compiler, out, entries, statement_index, emit_declaration)
  local keyword = "if"
  for _, entry in ipairs(entries) do
    local op = entry.op
    if op == compiler.op and entry.last == statement_index then
      out:block(("%s (%s)"):format(keyword, emit_match_condition(compiler, entry)), function()
        local inputs = List.map(op.inputs, function(declaration, input_index)
          local input = next(op.derivatives) and ("inputs[%d]"):format(input_index - 1)
            or compiler:member(declaration.name)
          local example = entry.example:get(declaration.name)
          input = entry.zeros[declaration.name] and ("or_zeros(b, %s, %s)"):format(input, emit_declaration(declaration))
            or input
          return example ~= Value.NONE
              and example.type == "i64"
              and ("tensor(b, as_type(b, %s, OPF_TYPE_I64))"):format(input)
            or input
        end)
        for _, name in ipairs(entry.numbers) do
          inputs[#inputs + 1] = ("tensor(b, as_type(b, %s, OPF_TYPE_F64))"):format(compiler:name(name))
        end
        local read_mask = get_backward_read_mask(compiler.library.ops, entry)
        out:line(
          "static const whole_kernel kernel = {%d, %d, %d, %d, %d, 0x%x, %s};",
          entry.number,
          entry.number + 1,
          entry.saves and entry.number + 2 or 0,
          #inputs,
          #entry.results,
          read_mask,
          next(op.derivatives) ~= nil
        )
        out:line(
          "use_whole_kernel(b, &kernel, spliced(b, %s), (value[]){%s}, (value *[]){%s});",
          Literals.list(List.map(entry.open, function(name)
            return entry.as[name] and compiler:value(entry.as[name]) or compiler:name(name)
          end)),
          table.concat(inputs, ", "),
          table.concat(
            List.map(entry.results, function(declaration)
              return "&" .. compiler:member(declaration.name)
            end),
            ", "
          )
        )
      end)
      keyword = "else if"
    end
  end
end

---@param ops OpTable
---@param entry SpecializedEntry
---@param is_backward boolean
---@param target Target
---@return table values For templates/library/whole.c.in.
function Specialized.plan(ops, entry, is_backward, target)
  local kernel, operands = build_kernel(ops, entry, is_backward)
  local function format_kernel_name(offset)
    return ("%s_whole_%d"):format(target.name, entry.number + offset)
  end
  local interface = Interface.new(build_plan(kernel, target), format_kernel_name(is_backward and 1 or 0))
  interface.checks_calls = false
  local passes = List.map(List.sorted_keys(operands), function(pass)
    local operations = 0 ---@type Size
    for _, step in ipairs(Plan.list_nests(assert(interface:entry(pass)).steps)) do
      operations = operations + Size.bound_over_iterations((estimate_work(step)))
    end
    local name = format_kernel_name(pass == "backward" and 1 or is_backward and 2 or 0)
    return { name = name, entry = pass, operands = operands[pass], operations = interface:size(operations) }
  end)
  return { interface = interface, name = interface.prefix, passes = passes }
end

return Specialized
