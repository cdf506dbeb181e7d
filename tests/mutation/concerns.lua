-- Finds the test cases that exercise an op: its own, and those of the ops that call it.
local Files = require("gen.support.files")
local List = require("gen.support.list")
local Mutants = require("tests.mutation.mutants")
local OpTable = require("gen.frontend.parse.op_table")
local WitnessCases = require("tests.suite.witness_cases")
local dir = require("pl.dir")
local path = require("pl.path")

local Concerns = {}

local ops, callers, known_answer_cases, models = OpTable.get_builtin(), {}, WitnessCases.all(), {}

for _, name in ipairs(ops.names) do
  Mutants.each_scalar(ops.nodes[name], nil, function(node)
    for callee in node.text:gmatch("%f[%w_]_[%w_]+") do
      callers[callee] = List.extend(callers[callee] or {}, { name })
    end
  end)
end

-- Returns the public ops among `names` and, for each private helper op, its transitive public callers.
function Concerns.list_public_ops(names)
  local reachable = List.unique(names)
  for _, name in ipairs(reachable) do
    for _, caller in ipairs(name:find("^_") and callers[name] or {}) do
      reachable[#reachable + 1] = not List.index_of(reachable, caller) and caller or nil
    end
  end
  return List.filter(reachable, function(name)
    return not name:find("^_")
  end)
end

function Concerns.list_known_answer_patterns(names)
  local call_patterns = List.map(names, function(name)
    return "%f[%w_]" .. name .. "%("
  end)
  for _, name in ipairs(names) do
    local operator = ops.nodes[name].values.called
    call_patterns[#call_patterns + 1] = operator and operator.text and " " .. operator.text:gsub("%p", "%%%0") .. " "
  end
  return List.filter_map(known_answer_cases, function(case)
    return List.find(call_patterns, function(call)
      return case.witness.body:find(call)
    end) and "^" .. case.name .. "$" or nil
  end)
end

function Concerns.list_sample_patterns(names)
  return List.map(names, function(name)
    return "^" .. name .. "_%l%d*_%d+$"
  end)
end

-- Returns the directories of the ONNX conformance cases that contain a node of one of the ops in `names`.
function Concerns.list_onnx_cases(names, roots)
  for root in (#models == 0 and roots or ""):gmatch("%S+") do
    for _, directory in ipairs(List.sort_by(dir.getdirectories(root), tostring)) do
      models[#models + 1] = { folder = directory, bytes = Files.read(path.join(directory, "model.onnx")) }
    end
  end
  local entries = List.concat(table.unpack(List.map(names, function(name)
    return ops:list_onnx_entries(name)
  end)))
  return List.filter_map(models, function(model)
    -- `op_type` is field 4 of NodeProto, whose tag byte is 0x22.
    return List.find(entries, function(entry)
      return model.bytes:find("\x22" .. string.pack("s1", entry.onnx), 1, true)
    end) and not model.folder:find("expanded$") and model.folder or nil
  end)
end

return Concerns
