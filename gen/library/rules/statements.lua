-- Compiles the statements of a formula or a body to C.
local List = require("gen.support.list")
local Literals = require("gen.library.rules.literals")
local Syntax = require("gen.frontend.parse.syntax")

local REDUCERS = { ["+="] = "sum", ["*="] = "product", ["max="] = "max", ["min="] = "min" }

---@type table<string, fun(compiler: Compiler, out: CodeWriter, tree: Syntax)>
local rules = {}

---@param compiler Compiler
---@param out CodeWriter
---@param block Syntax[]
local function write_block(compiler, out, block)
  for _, tree in ipairs(block) do
    out:line("/* %s */", tree.line or "the declared derivative")
    rules[tree.kind](compiler, out, tree)
  end
end

function rules.assign(compiler, out, tree)
  if #tree.targets == 1 then
    return out:line("%s = %s;", compiler:member(tree.targets[1].name), compiler:value(tree.value))
  end
  local results = compiler:temporary()
  out:line("%s = %s;", results, compiler:compile_op_call(tree.value) or compiler:value(tree.value))
  for index, target in ipairs(tree.targets) do
    if target.name ~= "_" then
      out:line("%s = result_of(b, %s, %d);", compiler:member(target.name), results, index - 1)
    end
  end
end

rules["if"] = function(compiler, out, tree)
  out:block(("if (holds(b, %s))"):format(compiler:value(tree.value)), function()
    write_block(compiler, out, tree.block)
  end, tree.otherwise and function()
    write_block(compiler, out, tree.otherwise)
  end)
end

---@param compiler Compiler
---@param names string[]
---@param body function
local function with_counters(compiler, names, body)
  local outer = compiler.static_names
  compiler.static_names = setmetatable(List.to_set(names), { __index = outer })
  body()
  compiler.static_names = outer
end

rules["for"] = function(compiler, out, tree)
  local head = "for (int64_t round = whole_of(b, %s), last = whole_of(b, %s); round <= last; round++)"
  out:block(head:format(table.unpack(compiler:each(tree.operands))), function()
    out:line("%s = whole(b, round);", compiler:member(tree.name))
    with_counters(compiler, { tree.name }, function()
      write_block(compiler, out, tree.block)
    end)
  end)
end

function rules.yield(compiler, out, tree)
  out:line("yield(b, &loop, &stack_%s, %s);", tree.name, compiler:value(tree.value))
end

function rules.scan(compiler, out, tree)
  local yields = List.filter(tree.block, function(statement)
    return statement.kind == "yield"
  end)
  out:block("", function()
    out:line("value ranges = %s;", Literals.list(compiler:each(List.pluck(tree.ranges, "value"))))
    out:line("const %s_frame before = *f;", compiler.prefix)
    out:line("scan loop;")
    for _, yield in ipairs(yields) do
      out:line("value stack_%s = NULL;", yield.name)
    end
    out:block("for (begin_scan(b, &loop, ranges); next_round(b, &loop);)", function()
      for index, range in ipairs(tree.ranges) do
        out:line("%s = round_of(b, &loop, ranges->items[%d]);", compiler:member(range.name), index - 1)
      end
      write_block(compiler, out, tree.block)
    end)
    out:line("*f = loop.length == 0 ? before : *f;")
    for _, yield in ipairs(yields) do
      out:line("%s = stack_%s;", compiler:member(yield.name), yield.name)
    end
  end)
end

---@param compiler Compiler
---@param name string? Nil for the result.
---@param items Syntax[]
---@return string? initializer Nil if the subscript determines the range of no index variable.
local function emit_range_source(compiler, name, items)
  local indices = assert(compiler.indices)
  local texts = List.map(items, function(item)
    local variable = item.kind == "name" and indices[item.name]
    return ("{%s, %s}"):format(variable and "&" .. variable or "NULL", item.spread == true)
  end)
  return table.concat(texts):find("&")
      and ("{%s, %s, %d, (index_item[]){%s}}"):format(
        name and "&" .. compiler:member(name) or "NULL",
        compiler.declared[name] or "NULL",
        #texts,
        table.concat(texts, ", ")
      )
    or nil
end

function rules.indexed(compiler, out, tree)
  local ranges, reducer = compiler:each(List.pluck(tree.ranges or {}, "value")), REDUCERS[tree.operator]
  local initial_value, names = tree.base and compiler:value(tree.base), List.pluck(tree.ranges or {}, "name")
  compiler.indices = {}
  local loads = List.filter(Syntax.list_nodes(tree.value), function(part)
    return compiler:is_load(part)
  end)
  loads = List.concat(
    List.filter(List.concat(table.unpack(List.map(tree.items, Syntax.list_nodes))), function(part)
      return compiler:is_load(part)
    end),
    loads
  )
  for _, subscript in ipairs(List.concat({ tree }, loads)) do
    for _, item in ipairs(subscript.items) do
      names[#names + 1] = item.kind == "name" and not compiler.static_names[item.name] and item.name or nil
    end
  end
  out:block("", function()
    for _, name in ipairs(List.unique(names)) do
      compiler.indices[name] = "index_" .. name
      out:line("value index_%s = NULL;", name)
    end
    local result, declared = compiler:member(tree.name), compiler.declared[tree.name]
    out:line(
      "begin_statement(b, &%s, %s, %s, %s);",
      result,
      Literals.reducer(reducer),
      declared or "NULL",
      initial_value or "NULL"
    )
    for index, range in ipairs(ranges) do
      out:line("index_%s = range_over(b, %s);", tree.ranges[index].name, range)
    end
    local range_sources = List.concat(
      { (declared or initial_value) and emit_range_source(compiler, nil, tree.items) or nil },
      List.filter_map(loads, function(load)
        return emit_range_source(compiler, load.base.name, load.items)
      end)
    )
    if #range_sources > 0 then
      out:line("take_ranges(b, %d, (subscript[]){%s});", #range_sources, table.concat(range_sources, ", "))
    end
    out:line("aim(b, %s);", Literals.list(compiler:each(tree.items)))
    local skipped = tree.value.kind == "call" and tree.value.name == "skip" and tree.value.items[1]
    local operand = skipped
        and compiler:load(skipped, ("reducer_identity(b, %s)"):format(compiler:member(skipped.base.name)))
      or compiler:value(tree.value, not initial_value and reducer or nil)
    out:block(("while (land(b, %s))"):format(operand), function() end)
    out:line("%s = end_statement(b);", result)
  end)
  compiler.indices = nil
end

return write_block
