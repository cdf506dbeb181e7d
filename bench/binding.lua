-- Compiles an `opf_request` from library.py into a loop over the equivalent call of the LuaJIT binding.
local ffi = require("ffi")
local opforge = require("opforge")

local context = opforge.context()

local function slice_tensors(first, count, array)
  local list = {}
  for index = 1, count do
    list[index] = array[first + index - 1]
  end
  return list
end

local function get_parameter_names(method)
  local names = {}
  for index = 2, debug.getinfo(method, "u").nparams do
    names[index - 1] = debug.getlocal(method, index)
  end
  return names
end

-- The names of the inputs and results are the parameter names of `forward`.
local function bind_arguments(request, forward, input_count, result_count)
  local op, names, named_arguments = request.op, get_parameter_names(forward), {}
  local inputs, targets =
    slice_tensors(0, input_count, request.sources), slice_tensors(0, request.target_count, request.targets)
  local results = request.is_backward and slice_tensors(input_count, result_count, request.sources) or targets
  local result_gradients = request.is_backward
      and slice_tensors(input_count + result_count, result_count, request.sources)
    or {}
  local function bind_tensors(values, gradients, count, is_list)
    for index = 1, is_list and 1 or count do
      local name = table.remove(names, 1)
      named_arguments[name] = is_list and values or values[index]
      named_arguments["grad_" .. name] = is_list and gradients or gradients[index]
    end
  end
  bind_tensors(inputs, targets, input_count, names[1] == "inputs")
  if names[1] == "options" then
    local c_type = ("const opf_%s_options *"):format(ffi.string(op.name))
    named_arguments[table.remove(names, 1)] = ffi.cast(c_type, request.options)
  end
  bind_tensors(results, result_gradients, op.result_count, op.result_count < 0)
  return named_arguments
end

local function compile_loop(request, result_count, saved)
  local name = ffi.string(request.op.name)
  local input_count = request.source_count - (request.is_backward and 2 * result_count or 0)
  name = input_count ~= 2 and context[name .. "_all"] and name .. "_all" or name
  local named_arguments = bind_arguments(request, context[name], input_count, result_count)
  name = request.is_backward and name .. "_backward" or name
  local arguments = {}
  for index, parameter in ipairs(get_parameter_names(context[name])) do
    arguments[index] = ("given.%s"):format(parameter)
  end
  local source =
    "local context, given, saved = ...; return function(count) for _ = 1, count do context%s:%s(%s) end end"
  return assert(load(source:format(saved and ":saving(saved)" or "", name, table.concat(arguments, ", "))))(
    context,
    named_arguments,
    saved
  )
end

---Returns a function that repeats the last request. Earlier requests run once now, and fill `saved` for it.
return function(result_count, ...)
  local addresses, loop = { ... }, nil
  local saved = #addresses > 1 and context:result() or nil
  for _, address in ipairs(addresses) do
    loop = compile_loop(ffi.cast("const opf_request *", address), result_count, saved)
    loop(1)
  end
  return loop
end
