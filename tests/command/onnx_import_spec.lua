-- Tests patterns that real exporters and converters emit, and ONNX's semantics of dynamic sizes and opsets.
local List = require("gen.support.list")
local Npy = require("gen.frontend.parse.npy")
local Onnx = require("tests.onnx.writer")
local Support = require("tests.support")

local make_node, make_value_info = Onnx.node, Onnx.port

local function make_weight(name, shape, values)
  return Onnx.tensor(name, Onnx.F32, shape, { raw = Onnx.floats(values) })
end

local function make_ramp(count)
  return List.build(count, function(index)
    return index - 1
  end)
end

describe("an imported model", function()
  local directory = Support.folder_for_each(before_each, after_each)
  before_each(function()
    directory:save("x.npy", { 2 }, { -5, 9 })
  end)

  local function write_model(graph)
    graph.inputs, graph.outputs = graph.inputs or { make_value_info("x", { 2 }) }, graph.outputs or { "y" }
    directory:write("m.onnx", Onnx.model(graph))
  end

  local function run_file(file, arguments)
    directory:succeeds(("CFLAGS=-O0 opforge run %s %s --out y=y.npy"):format(file, arguments or "--in x=x.npy"))
    return (directory:load("y.npy"))
  end

  -- `opforge run` makes every size static, so dynamic sizes need a C program, which prints the status and `y`.
  local function run_program(members, output_count, targets)
    directory:write(
      "main.c",
      ([[
      #include "m.h"
      #include <stdio.h>
      static _Alignas(64) char prepared[1 << 16], workspace[1 << 16];
      int main(void) {
        float y[64] = {0};
        m_args a = {.y = y, .prepared = prepared, .workspace = workspace, %s};
        int status = m_prepare(&a);
        printf("%%d:", status ? status : m_forward(&a));
        for (int index = 0; index < %d; index++) printf(" %%.3g", y[index]);
      }]]):format(members, output_count)
    )
    local command = "opforge gen m.onnx --target %s -o d >/dev/null && cc -Id d/*.c main.c -lm && ./a.out"
    return directory:succeeds(command:format(targets or "native"))
  end

  it("is resized as float32 arithmetic has it", function()
    local pytorch_attributes = { coordinate_transformation_mode = "asymmetric", nearest_mode = "floor" }
    local function run_resize(scale, count)
      directory:save("x.npy", { count }, make_ramp(count))
      write_model({
        inputs = { make_value_info("x", { "n" }) },
        weights = { make_weight("scales", { 1 }, { scale }) },
        nodes = { make_node("Resize", { "x", "", "scales" }, { "y" }, pytorch_attributes) },
      })
      directory:write("k.yaml", Support.spec({ "x: f32[n]" }, "y = net(x)") .. "models:\n  net: {file: m.onnx}\n")
      local values = run_file("m.onnx")
      assert.same(values, run_file("k.yaml"))
      return values
    end
    assert.equal(576, #run_resize(0.9, 640))
    assert.same({ 0, 3, 6 }, run_resize(1 / 3, 9))
    assert.same({ 0, 1, 2, 3, 5, 6, 7, 8 }, run_resize(0.8, 10))
    assert.same({ 0, 0, 1, 2, 3, 4, 5, 5, 6, 7, 8, 9 }, run_resize(1.2, 10))
  end)

  it("rejects a size of 1 only where Squeeze would change the results", function()
    local graph = { inputs = { make_value_info("x", { "n", 2 }) }, nodes = { make_node("Squeeze", { "x" }, { "s" }) } }
    graph.nodes[2] = make_node("Softmax", { "s" }, { "y" }, { axis = 0 })
    write_model(graph)
    assert.equal("3: 0 0", run_program(".n = 1, .x = (float[]){3, 3}", 2))
    assert.equal("0: 0.5 0.5", run_program(".n = 2, .x = (float[]){3, 4, 3, 4}", 2))
    directory:save("x.npy", { 1, 2 }, { 3, 3 })
    assert.same({ 0.5, 0.5 }, run_file("m.onnx"))
    graph.nodes[2] = make_node("Relu", { "s" }, { "y" })
    write_model(graph)
    assert.equal("0: 0 3", run_program(".n = 1, .x = (float[]){-3, 3}", 2))
  end)

  it("broadcasts a dynamic size of 1", function()
    write_model({
      inputs = { make_value_info("p", { "n", 2 }), make_value_info("q", { "m", 2 }) },
      nodes = { make_node("Sub", { "p", "q" }, { "y" }) },
    })
    local operands = ", .p = (float[]){10, 20, 30, 40, 50, 60}, .q = (float[]){1, 2, 3, 4}"
    for _, target in ipairs({ "native", "c" }) do
      assert.equal("0: 9 18 29 38", run_program(".n = 2, .m = 1" .. operands, 4, target))
      assert.equal("0: 9 18 7 16", run_program(".n = 1, .m = 2" .. operands, 4, target))
    end
    assert.equal("0: 9 18 27 36", run_program(".n = 2, .m = 2" .. operands, 4))
    assert.equal("3: 0", run_program(".n = 3, .m = 2" .. operands, 1))
  end)

  it("has gradients through a dynamic broadcast", function()
    write_model({
      inputs = { make_value_info("p", { "n", "k" }), make_value_info("q", { "m", "j" }) },
      nodes = { make_node("Mul", { "p", "q" }, { "y" }) },
    })
    local spec = Support.spec({ "p: f32[n, k]", "q: f32[m, j]" }, "y = net(p, q)", "grad: [p, q]")
    directory:write("k.yaml", spec .. "models:\n  net: {file: m.onnx}\n")
    for _, sizes in ipairs({ { 5, 19, 1, 19 }, { 1, 19, 5, 1 }, { 5, 1, 5, 19 }, { 5, 19, 5, 19 } }) do
      local command = "CFLAGS=-O0 opforge check k.yaml --size n=%d --size k=%d --size m=%d --size j=%d"
      assert.matches(": ok", directory:succeeds(command:format(table.unpack(sizes))))
    end
  end)

  it("has a size of its own for each placeholder", function()
    for _, name in ipairs({ "-1", "None", "?" }) do
      write_model({ inputs = { make_value_info("x", { name, name }) }, nodes = { make_node("Neg", { "x" }, { "y" }) } })
      assert.equal("0: -1 -2", run_program(".x_0 = 1, .x_1 = 2, .x = (float[]){1, 2}", 2))
    end
  end)

  it("may list its nodes in any order, but not in a cycle", function()
    write_model({ nodes = { make_node("Neg", { "h" }, { "y" }), make_node("Relu", { "x" }, { "h" }) } })
    assert.same({ 0, -9 }, run_file("m.onnx"))
    write_model({ nodes = { make_node("Neg", { "h" }, { "y" }), make_node("Relu", { "y" }, { "h" }) } })
    assert.matches("cycle", directory:fails(1, "opforge gen m.onnx -o d"))
  end)

  it("takes a value for an input that has an initialiser", function()
    write_model({
      inputs = { make_value_info("x", { 2 }), make_value_info("w", { 2 }) },
      weights = { make_weight("w", { 2 }, { 2, 3 }) },
      nodes = { make_node("Mul", { "x", "w" }, { "y" }) },
    })
    assert.same({ -10, 27 }, run_file("m.onnx"))
    assert.same({ 25, 81 }, run_file("m.onnx", "--in x=x.npy --in w=x.npy"))
    assert.equal("0: 2 3", run_program(".x = (float[]){1, 1}", 2))
    assert.equal("0: 7 8", run_program(".x = (float[]){1, 1}, .w = (float[]){7, 8}", 2))
    directory:write("k.yaml", Support.spec({ "x: f32[2]" }, "y = net(x, w=-x)") .. "models:\n  net: {file: m.onnx}\n")
    assert.same({ -25, -81 }, run_file("k.yaml"))
  end)

  it("reads external data through the links of a Hugging Face cache, and no other file", function()
    local function cache_model(location)
      local external = Onnx.tensor("w", Onnx.F32, { 2 }, { external = { location = location } })
      write_model({ weights = { external }, nodes = { make_node("Mul", { "x", "w" }, { "y" }) } })
      directory:succeeds("mv m.onnx blobs/aa")
    end
    directory:succeeds("mkdir -p blobs snapshots/1 && ln -s ../../blobs/aa snapshots/1/m.onnx")
    directory:succeeds("ln -s ../../blobs/bb snapshots/1/data && ln -s ../../x.npy snapshots/1/outside")
    directory:write("blobs/bb", Onnx.floats({ 2, 3 }))
    cache_model("data")
    assert.same({ -10, 27 }, run_file("snapshots/1/m.onnx"))
    for _, location in ipairs({ "outside", "../../blobs/bb" }) do
      cache_model(location)
      assert.matches("not a file within", directory:fails(1, "opforge gen snapshots/1/m.onnx -o d"))
    end
  end)

  it("is rejected if its opset is unknown", function()
    write_model({ opset = 99, nodes = { make_node("Relu", { "x" }, { "y" }) } })
    assert.matches("opset 99, but opforge knows opsets 1 to", directory:fails(1, "opforge gen m.onnx -o d"))
  end)

  it("trains an early Dropout unless is_test is set", function()
    directory:save("x.npy", { 64 }, List.slice(make_ramp(65), 2))
    for is_test, expected in pairs({ [0] = { 0, 2 }, [1] = { 1 } }) do
      local dropout = make_node("Dropout", { "x" }, { "y" }, { is_test = is_test })
      write_model({ opset = 6, inputs = { make_value_info("x", { 64 }) }, nodes = { dropout } })
      local factors = List.unique(List.map(run_file("m.onnx"), function(value, index)
        return math.tointeger(value / index)
      end))
      table.sort(factors)
      assert.same(expected, factors)
    end
  end)

  it("ignores the label -100 only on request", function()
    for _, op in ipairs({ "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss" }) do
      local graph = { inputs = { make_value_info("x", { 2, 1 }), make_value_info("labels", { 2 }, Onnx.I64) } }
      directory:save("x.npy", { 2, 1 }, { 0, 0 })
      directory:write("labels.npy", Npy.encode("i64", { 2 }, string.pack("<i8i8", 0, -100)))
      graph.nodes = { make_node(op, { "x", "labels" }, { "y" }, { ignore_index = -100 }) }
      write_model(graph)
      assert.same({ 0 }, run_file("m.onnx", "--in x=x.npy --in labels=labels.npy"))
      graph.nodes = { make_node(op, { "x", "labels" }, { "y" }) }
      write_model(graph)
      assert.matches("out of range", directory:fails(1, "opforge run m.onnx --in x=x.npy --in labels=labels.npy"))
    end
  end)

  it("has the statistics of LayerNormalization in its stash_type", function()
    for stash_type, expected in pairs({ [Onnx.F32] = "f4", [Onnx.F64] = "f8" }) do
      write_model({
        inputs = { make_value_info("x", { 2 }, Onnx.F64) },
        nodes = { make_node("LayerNormalization", { "x", "x" }, { "y", "mean" }, { stash_type = stash_type }) },
        outputs = { "mean" },
      })
      directory:succeeds("CFLAGS=-O0 opforge run m.onnx --in x=x.npy --out mean=mean.npy")
      assert.equal(expected, Npy.read(directory.path .. "/mean.npy").code)
    end
  end)

  it("is rejected with each cause once, however many nodes have it", function()
    local nodes = List.build(300, function(index)
      return make_node(
        index % 3 == 0 and "Det" or "Magic",
        { index == 1 and "x" or "t" .. index - 1 },
        { "t" .. index }
      )
    end)
    write_model({ nodes = nodes, outputs = { "t300" } })
    local message = directory:fails(1, "opforge gen m.onnx -o d")
    assert.matches("2 reasons:\n  Magic 't1' and 199 more .*export the model.*\n  Det 't3' and 99 more", message)
    assert.is_true(#message < 500)
  end)
end)
