-- Orders the steps of each entry point: the recorded calls that the library supports, and statements for the rest.
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Scan = require("gen.ir.scan")
local build_request = require("gen.library.replay.request")

---@class CallOrder
---@field entries {name: string, tensors: Tensor[]}[] A scan is represented by its `end` tensor.
---@field members table<Scan, Tensor[]>
---@field options table<LibraryCall, Keyword[]|false> False if the call is replaced by its statements.
---@field is_live table<Tensor, true>
---@field pass_by_tensor table<Tensor, "prepare"|"forward"|"loop"> Nil for the other passes.

local function filter_present(tensors)
  return List.filter(tensors, function(tensor)
    return tensor
  end)
end

-- A Jacobian uses placeholder tensors without values, and a call may have one as a source that its statements do not
-- read.
local function drop_calls_without_values(tensors, list_dependencies, options)
  local lacks_values, has_dropped = {}, false
  for _, tensor in ipairs(tensors) do
    local has_valueless_source = List.find(list_dependencies(tensor), function(source)
      return lacks_values[source]
    end)
    if tensor.op and has_valueless_source then
      options[tensor], has_dropped = false, true
    elseif not tensor.op then
      lacks_values[tensor] = has_valueless_source or not (tensor.statement or tensor.argument or tensor.role)
    end
  end
  return has_dropped
end

local function is_constant(tensor, dependencies, pass_of)
  if tensor.argument then
    return tensor.argument.role == "const"
  end
  return not (tensor.loop or tensor.update_target or (tensor.forward or tensor).draws)
    and List.all(dependencies, function(source)
      return pass_of[source] == "prepare"
    end)
end

---@param run ReplayRun
---@return CallOrder
local function order_calls(run)
  local kernel, options, statement_reads = run.kernel, {}, {}
  local function resolve_options(call)
    if call and options[call] == nil then
      options[call] = call.forward and resolve_options(call.forward)
        or not call.forward and build_request(run, call)
        or false
    end
    return call and options[call]
  end
  local function list_reads(tensor)
    if tensor.op or resolve_options(tensor.library_call) then
      return tensor.op and filter_present(tensor.sources) or { tensor.library_call }
    end
    statement_reads[tensor] = statement_reads[tensor] or Graph.list_operands(tensor)
    return statement_reads[tensor]
  end
  local function list_dependencies(tensor)
    return List.concat(list_reads(tensor), tensor.after, { tensor.update_target })
  end
  local backward, training = kernel.backward or {}, kernel.training and kernel.training.writes or {}
  local tensors
  repeat
    tensors = Graph.collect_ancestors(List.concat(kernel.forward, backward, training), list_dependencies)
  until not drop_calls_without_values(tensors, list_dependencies, options)
  local is_in_scan, members = Scan.assign_members(tensors, list_reads, options)
  local pass_of = {}
  for _, tensor in ipairs(tensors) do
    pass_of[tensor] = is_in_scan[tensor] and "loop"
      or is_constant(tensor, list_dependencies(tensor), pass_of) and "prepare"
      or nil
  end
  local function collect_pass_tensors(writes, is_excluded)
    local reached = Graph.collect_ancestors(writes, function(tensor)
      return List.concat(list_dependencies(tensor), tensor.role == "end" and members[tensor.loop] or {})
    end)
    return List.filter(reached, function(tensor)
      return not is_excluded(pass_of[tensor])
    end)
  end
  local function is_prepare_or_loop(pass)
    return pass == "prepare" or pass == "loop"
  end
  local prepared = List.filter(tensors, function(tensor)
    return pass_of[tensor] == "prepare"
  end)
  local entries = {
    { name = "prepare", tensors = prepared },
    { name = "forward", tensors = collect_pass_tensors(kernel.forward, is_prepare_or_loop) },
  }
  for _, tensor in ipairs(entries[2].tensors) do
    pass_of[tensor] = "forward"
  end
  entries[#entries + 1] = kernel.backward
    and { name = "backward", tensors = collect_pass_tensors(backward, function(pass)
      return pass
    end) }
  entries[#entries + 1] = kernel.training
    and { name = "train_step", tensors = collect_pass_tensors(training, is_prepare_or_loop) }
  return {
    entries = entries,
    members = members,
    options = options,
    is_live = List.to_set(tensors),
    pass_by_tensor = pass_of,
  }
end

return order_calls
