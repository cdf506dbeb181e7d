-- The LuaJIT workloads that library_graph.py times. Each input line has a workload name and an iteration count. The
-- reply is the network's loss if the count is 0, and otherwise an empty line after the last iteration.
-- Usage: luajit library_graph.lua FILE BATCH RATE CHAIN_LENGTH LARGE_COUNT
local build_cnn = require("cnn")
local ffi = require("ffi")
local opforge = require("opforge")

local context, file = opforge.context(), assert(io.open(arg[1], "rb"))
local batch_size, learning_rate, chain_length, large_count =
  assert(tonumber(arg[2])), tonumber(arg[3]), tonumber(arg[4]), tonumber(arg[5])
local net, options = build_cnn(context, batch_size), opforge.options("adamw", { lr = learning_rate })
local image, label = context:tensor("f32", { batch_size, 1, 28, 28 }), context:tensor("i32", { batch_size })

local function read_values(values, count)
  ffi.copy(values, file:read(4 * count), 4 * count)
end
for _, param in ipairs(net.params) do
  read_values(net.graph:edit(param))
end
read_values(context:values(image))
read_values(context:values(label))

local small, large = context:tensor("f32", { 4 }), context:tensor("f32", { large_count })
local small_sum, large_sum, chain_graph = context:result(), context:result(), context:graph()
local chain_start, addend = chain_graph:variable("start", small, true), chain_graph:variable("term", small)
local chain_end = chain_start
for _ = 1, chain_length do
  chain_end = chain_graph:add(chain_end, addend)
end

local workloads = {}

function workloads.small_call()
  context:add(small, small, small_sum)
end

function workloads.large_call()
  context:add(large, large, large_sum)
end

function workloads.chain_eval()
  chain_graph:set(chain_start, small)
  chain_graph:eval(chain_end)
end

function workloads.chain_backward()
  chain_graph:backward(chain_end)
end

function workloads.train_step()
  net.graph:set(net.image, image)
  net.graph:set(net.label, label)
  net.graph:backward(net.loss)
  net.graph:step("adamw", options)
end

io.stdout:setvbuf("line")
for line in io.lines() do
  local name, count = line:match("(%S+) (%d+)")
  local run_workload = workloads[name]
  for _ = 1, tonumber(count) do
    run_workload()
  end
  print(count == "0" and net.graph:read(net.loss)[0] or "")
end
