-- Trains the network of cnn.lua on Fashion-MNIST from LuaJIT. Usage: luajit train.lua [STEPS]
local build_cnn = require("cnn")
local opforge = require("opforge")

local BATCH, PIXELS, STAGES = 32, 28 * 28, 10
local FOLDER = "/usr/share/datasets/fashion-mnist"

-- An IDX file has a header of 4 bytes and 4 more for each axis, and then the values.
local function read_idx(name, axes)
  local file = assert(io.popen(("gzip -dc %s/%s-idx%d-ubyte.gz"):format(FOLDER, name, axes)))
  local values = file:read("*a"):sub(5 + 4 * axes)
  file:close()
  return assert(#values > 0 and values, "the data is missing; `make setup` installs it")
end

local function read_dataset(part)
  return { images = read_idx(part .. "-images", 3), labels = read_idx(part .. "-labels", 1) }
end

local net = build_cnn(opforge.context(), BATCH)
local graph = net.graph

-- Samples count from 0, and after the last they start again.
local function load_batch(data, first)
  local pixels, labels = graph:edit(net.image), graph:edit(net.label)
  for slot = 0, BATCH - 1 do
    local sample = (first + slot) % #data.labels
    for pixel = 0, PIXELS - 1 do
      pixels[slot * PIXELS + pixel] = data.images:byte(sample * PIXELS + pixel + 1) / 128 - 0.57
    end
    labels[slot] = data.labels:byte(sample + 1)
  end
end

local function train(data, steps)
  local per_stage, step = math.ceil(steps / STAGES), 0
  for stage = 0, STAGES - 1 do
    local options, total_loss = opforge.options("adamw", { lr = 3e-3 * (1 - stage / STAGES) }), 0
    for _ = 1, per_stage do
      load_batch(data, step * BATCH)
      total_loss, step = total_loss + graph:read(net.loss)[0], step + 1
      graph:backward(net.loss)
      graph:step("adamw", options)
    end
    print(("Step %d: loss %.3f"):format(step, total_loss / per_stage))
  end
end

local function accuracy(data)
  local guess, right = graph:argmax(net.logits, { axis = 1 }), 0
  for first = 0, #data.labels - 1, BATCH do
    load_batch(data, first)
    local classes = graph:read(guess)
    for slot = 0, math.min(BATCH, #data.labels - first) - 1 do
      right = right + (classes[slot] == data.labels:byte(first + slot + 1) and 1 or 0)
    end
  end
  return 100 * right / #data.labels
end

train(read_dataset("train"), tonumber(arg[1]) or 3 * 60000 / BATCH)
print(("Test accuracy %.2f%%."):format(accuracy(read_dataset("t10k"))))
