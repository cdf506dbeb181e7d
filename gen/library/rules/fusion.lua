-- The fused kernels of one op: for the arithmetic within its statements, or for the entire op if it is elementwise.
local Arguments = require("gen.frontend.elaborate.arguments")
local Call = require("gen.frontend.elaborate.call")
local DType = require("gen.ir.dtype")
local Diagnostic = require("gen.support.diagnostic")
local Evaluator = require("gen.frontend.elaborate.evaluator")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Samples = require("gen.library.rules.samples")
local Scope = require("gen.frontend.elaborate.scope")
local TypeObservation = require("gen.library.rules.type_observation")
local Value = require("gen.frontend.elaborate.value")
local tablex = require("pl.tablex")

local Fusion = {}

-- If no leaf is an integer tensor, integer and float numbers are equivalent, so all are passed as f64.
---@param leaves Leaf[]
---@return Leaf[]
local function promote_number_leaves(leaves)
  local has_integers = List.find(leaves, function(leaf)
    return leaf.type and not leaf.is_number and DType.is_integer(leaf.type)
  end)
  return List.map(leaves, function(leaf)
    return leaf.is_number and not has_integers and { type = "f64", is_number = true } or leaf
  end)
end

---@param library Library
---@param variants Leaf[][]
---@param compute function
---@param options FormulaOptions
---@return string? arguments The count and the array, for `fused`.
local function emit_formulas(library, variants, compute, options)
  local texts = List.unique(List.filter_map(variants, function(leaves)
    -- A variant raises a diagnostic, and is skipped, if it passes at run time a value that must be static.
    local ok, text = xpcall(
      library.formulas.add,
      Diagnostic.add_traceback,
      library.formulas,
      promote_number_leaves(leaves),
      compute,
      options
    )
    return ok and text or not ok and not Diagnostic.is_diagnostic(text) and error(text, 0) or nil
  end))
  return #texts > 0
      and ("%d, %s"):format(#texts, library.formulas:constant("formula", "{" .. table.concat(texts, ", ") .. "}", true))
    or nil
end

---@param observation TypeObservation
---@return TypeObservation[]
local function list_leaves(observation)
  if not observation.parts then
    return { observation.tree.kind ~= "literal" and observation or nil }
  end
  return List.concat(table.unpack(List.map(observation.parts, list_leaves)))
end

---@param tree Syntax
---@param leaf_indices table<Syntax, integer>
---@return Syntax
local function replace_leaves_with_names(tree, leaf_indices)
  if leaf_indices[tree] then
    return { kind = "name", name = "leaf" .. leaf_indices[tree], leaf = leaf_indices[tree], keyword = tree.keyword }
  end
  local copy = tablex.copy(tree)
  for _, children in ipairs({ "operands", "items" }) do
    copy[children] = tree[children]
      and List.map(tree[children], function(child)
        return replace_leaves_with_names(child, leaf_indices)
      end)
  end
  return copy
end

---@class Fused
---@field formulas string
---@field leaves string[] The C expression of each leaf.
---@field tree Syntax The expression, with each leaf replaced by a name that has a `leaf` index.

---@param library Library
---@param op Op
---@param tree Syntax
---@param compile fun(leaf: Syntax): string, string Returns the C of `leaf`, and a key that identifies its value.
---@param options FormulaOptions
---@return Fused?
function Fusion.fuse_expression(library, op, tree, compile, options)
  local observations = library.observations.by_tree[tree]
  local trees = observations and List.pluck(list_leaves(observations[1]), "tree")
  local is_one_operator = observations and tree.kind ~= "call" and #List.pluck(observations[1].parts, "parts") == 0
  if not trees or is_one_operator and (not options.reducer or tree.operator == "*") then
    return nil
  end
  local fused, leaf_indices, keys = { leaves = {} }, {}, {}
  for _, leaf in ipairs(trees) do
    local text, key = compile(leaf)
    if not List.index_of(keys, key) then
      keys[#keys + 1], fused.leaves[#keys + 1] = key, text
    end
    leaf_indices[leaf] = List.index_of(keys, key)
  end
  fused.tree = replace_leaves_with_names(tree, leaf_indices)
  local variants = List.filter_map(observations, function(observation)
    local observed_leaves, leaves = list_leaves(observation), {}
    for _, leaf in ipairs(List.equals(List.pluck(observed_leaves, "tree"), trees) and observed_leaves or {}) do
      leaves[leaf_indices[leaf.tree]] = leaf.leaf
    end
    return leaves[1] and leaves
  end)
  fused.formulas = emit_formulas(library, variants, function(...)
    local scope = Scope.new(Call.create_graph(library.ops, "f32"), op)
    for index, operand in ipairs({ ... }) do
      scope.values["leaf" .. index] = operand
    end
    return Evaluator.evaluate(scope, fused.tree)
  end, options)
  return fused.formulas and fused or nil
end

-- The library's callers pass scalars as tensors. A kernel whose leaves are marked `is_single` computes the
-- subexpressions that depend only on those leaves once.
---@param graph Graph
---@param op Op
---@param text string
---@param inlines_numbers boolean Numeric attributes are inlined as constants, as defaults are.
---@return Leaf[]
local function create_sample_leaves(graph, op, text, inlines_numbers)
  local positional, keywords = Samples.parse_arguments(graph, op, text)
  local arguments = Arguments.match_parameters(op, List.slice(positional, 1, op.variadic and 2 or nil), keywords)
  local scope = Scope.new(graph, op)
  Arguments.add_to_scope(scope, arguments)
  local first_tensor = assert(List.find(positional, Graph.is_tensor))
  local passes_numbers = not inlines_numbers
    and List.find(op.attributes, function(attribute)
      return type(arguments[attribute.name]) == "number"
    end)
  return List.concat(
    List.map(op.inputs, function(declaration)
      local input = arguments[declaration.name]
      return input == Value.NONE and { fixed = input }
        or Graph.is_tensor(input) and { type = input.type }
        or { type = first_tensor.type, is_single = declaration.optional }
    end),
    List.map(op.attributes, function(attribute)
      local value = scope:get(attribute.name)
      return passes_numbers and type(value) == "number" and TypeObservation.create_leaf(value) or { fixed = value }
    end)
  )
end

---@param library Library
---@param op Op
---@return string? arguments For `fused`, on the op's inputs and then its attributes.
function Fusion.fuse_op(library, op)
  local graph, variants = Call.create_graph(library.ops, "f32"), {}
  local samples = op.name:find("^_") and {} or Samples.list_samples(op)
  for _, settings in ipairs(Samples.list_library_entries(op, "scalar")) do
    variants[#variants + 1] = create_sample_leaves(graph, op, samples[1]:match("^.*%]") .. ", " .. settings.text, true)
  end
  for _, text in ipairs(samples) do
    local leaves = create_sample_leaves(graph, op, text, false)
    List.extend(variants, {
      leaves,
      List.map(leaves, function(leaf)
        return leaf.is_single and { type = leaf.type } or leaf
      end),
    })
  end
  return emit_formulas(library, variants, function(...)
    return Call.call_op(graph, op, { ... }, {})[1]
  end, { has_gradients = true })
end

return Fusion
