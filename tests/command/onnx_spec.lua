local List = require("gen.support.list")
local Onnx = require("tests.onnx.writer")
local Support = require("tests.support")

local make_node, make_value_info, make_tensor = Onnx.node, Onnx.port, Onnx.tensor

local function make_f32_tensor(name, shape, values)
  return make_tensor(name, Onnx.F32, shape, { raw = Onnx.floats(values) })
end

local function make_i64_tensor(name, shape, values)
  return make_tensor(name, Onnx.I64, shape, { int64 = values })
end

local function make_weighted_sum_graph(values, axis)
  return {
    inputs = { make_value_info("x", { 2 }) },
    weights = { make_f32_tensor("w", { 2 }, values), make_i64_tensor("axes", { 1 }, { axis or 0 }) },
    nodes = { make_node("Mul", { "x", "w" }, { "p" }), make_node("ReduceSum", { "p", "axes" }, { "y" }) },
    outputs = { "y" },
  }
end

describe("an ONNX model", function()
  local directory = Support.folder_for_each(before_each, after_each)
  before_each(function()
    directory:save("x.npy", { 2 }, { -5, 9 })
  end)

  local function run_model(graph, inputs)
    directory:write("m.onnx", Onnx.model(graph))
    directory:succeeds(("opforge run m.onnx %s --out '%s=y.npy'"):format(inputs or "--in x=x.npy", graph.outputs[1]))
    return directory:load("y.npy")
  end

  local function get_error_message(graph)
    directory:write("m.onnx", type(graph) == "string" and graph or Onnx.model(graph))
    local message = directory:fails(1, "opforge gen m.onnx -o out")
    assert.is_nil(directory:read("out/m.h"))
    return message
  end

  local function compile_program(options, body)
    directory:write("main.c", '#include "m.h"\n#include <stdio.h>\n#include <stdlib.h>\n' .. body)
    directory:succeeds(
      ("opforge gen %s -o out && cc -Wall -Wextra -Werror -Iout out/*.c main.c -lm -o main"):format(options)
    )
  end

  it("may have any names", function()
    local names = { "fc.w", "fc/w", "fc_w" }
    local inputs = List.map(names, function(name, index)
      directory:save(index .. ".npy", {}, { ({ 1, 20, 300 })[index] })
      return ("--in %s=%d.npy"):format(name, index)
    end)
    local graph = {
      inputs = List.map(names, function(name)
        return make_value_info(name)
      end),
      nodes = {
        make_node("Add", { "fc.w", "fc/w" }, { '0 */ "\n#error' }),
        make_node("Sub", { '0 */ "\n#error', "fc_w" }, { "float" }),
      },
      outputs = { "float" },
    }
    assert.same({ -279 }, (run_model(graph, table.concat(inputs, " "))))
  end)

  it("has weights in every encoding, and may leave inputs out", function()
    directory:write("data.bin", "12345678" .. Onnx.floats({ 1000, 2000 }))
    local graph = {
      inputs = { make_value_info("x", { 2 }) },
      weights = {
        make_tensor("limit", Onnx.F32, {}, { floats = { 6.0 } }),
        make_tensor("half", Onnx.F16, { 1 }, { int32 = { 15872 } }),
        make_tensor("bytes", Onnx.I8, { 2 }, { int32 = { -100, 100 } }),
        make_tensor("far", Onnx.F32, { 2 }, { external = { location = "data.bin", offset = "8", length = "8" } }),
      },
      sparse = { Onnx.sparse(make_f32_tensor("few", { 1 }, { 0.25 }), make_i64_tensor("", { 1 }, { 1 }), { 2 }) },
      nodes = {
        make_node("Clip", { "x", "", "limit" }, { "a" }),
        make_node("Cast", { "half" }, { "b" }, { to = Onnx.F32 }),
        make_node("Cast", { "bytes" }, { "c" }, { to = Onnx.F32 }),
        make_node("Sum", { "a", "b", "c", "far", "few" }, { "y" }),
      },
      outputs = { "y" },
    }
    assert.same({ 896.5, 2107.75 }, (run_model(graph)))
  end)

  it("takes external data only from its own folder", function()
    directory:succeeds("printf 12345678 > ../secret && ln -s ../secret link")
    for _, location in ipairs({ "../secret", "link", directory.base .. "/secret" }) do
      local graph = make_weighted_sum_graph({ 1, 1 })
      graph.weights[1] = make_tensor("w", Onnx.F32, { 2 }, { external = { location = location } })
      assert.matches("Mul 'p': .*not a file within the model's folder", get_error_message(graph))
    end
  end)

  it("has the meaning of its own opset", function()
    directory:save("zeros.npy", { 1, 2, 4 }, { 0, 0, 0, 0, 0, 0, 0, 0 })
    for opset, expected_probability in pairs({ [11] = 1 / 8, [13] = 1 / 4 }) do
      local graph = {
        opset = opset,
        inputs = { make_value_info("x", { 1, 2, 4 }) },
        nodes = { make_node("Softmax", { "x" }, { "y" }) },
        outputs = { "y" },
      }
      assert.equal(expected_probability, run_model(graph, "--in x=zeros.npy")[1])
    end
  end)

  it("may call functions of its own", function()
    local body = { make_node("LeakyRelu", { "a" }, { "b" }, { alpha = { reference = "slope" } }) }
    local graph = {
      inputs = { make_value_info("x", { 2 }) },
      functions = { Onnx.own_function("own.Leak", { "a" }, { "b" }, body, { slope = 0.5 }) },
      nodes = { make_node("own.Leak", { "x" }, { "h" }), make_node("own.Leak", { "h" }, { "y" }, { slope = 4.0 }) },
      outputs = { "y" },
    }
    assert.same({ -10, 9 }, (run_model(graph)))
  end)

  it("has its shape arithmetic and branches folded, and asks for a size that decides one", function()
    local function make_branch(op)
      return { graph = Onnx.graph({ nodes = { make_node(op, { "column" }, { "z" }) }, outputs = { "z" } }) }
    end
    local graph = {
      inputs = { make_value_info("x", { "n" }) },
      weights = { make_i64_tensor("one", { 1 }, { 1 }), make_i64_tensor("two", { 1 }, { 2 }) },
      nodes = {
        make_node("Shape", { "x" }, { "shape" }),
        make_node("Concat", { "shape", "one" }, { "wider" }, { axis = -1 }),
        make_node("Reshape", { "x", "wider" }, { "column" }),
        make_node("Equal", { "shape", "two" }, { "is_pair" }),
        make_node("If", { "is_pair" }, { "y" }, { then_branch = make_branch("Neg"), else_branch = make_branch("Det") }),
      },
      outputs = { "y" },
    }
    assert.same({ { 5, -9 }, { 2, 1 } }, { run_model(graph) })
    assert.matches("If 'y': its condition .*; fix it with %-%-dim n=N", get_error_message(graph))
    graph.outputs = { "column" }
    directory:write("m.onnx", Onnx.model(graph))
    assert.matches("ok.*ok", directory:succeeds("opforge check m.onnx"))
  end)

  it("is refused with every node that is not supported", function()
    local message = get_error_message({
      inputs = {
        make_value_info("x", { 2 }),
        make_value_info("words", { 2 }, Onnx.STRING),
        make_value_info("shape", { 1 }, Onnx.I64),
      },
      nodes = {
        make_node("Det", { "x" }, { "a" }),
        make_node("Relu", { "a" }, { "b" }),
        make_node("Det", { "b" }, { "c" }),
        make_node("com.example.Magic", { "words" }, { "d" }),
        make_node("Relu", { "x" }, { "e" }, { tilt = 1 }),
        make_node("Reshape", { "x", "shape" }, { "f" }),
      },
      outputs = { "c", "d", "e", "f" },
    })
    for _, pattern in ipairs({
      "^m.onnx: ",
      "input 'words': the type string is not",
      "Det 'a' and 1 more %(2 in all%): the op is not supported",
      "com.example.Magic 'd'",
      "Relu 'e': the attribute 'tilt'",
      "Reshape 'f': .*depends on the values of 'shape'",
    }) do
      assert.matches(pattern, message)
    end
  end)

  it("is refused if a name is given twice, or an output by nothing", function()
    local x, negate = Onnx.port("x", { 2 }), make_node("Neg", { "x" }, { "y" })
    local empty_branch = { graph = Onnx.graph({ outputs = {} }) }
    local if_node = make_node("If", { "c" }, { "y" }, { then_branch = empty_branch, else_branch = empty_branch })
    local condition = Onnx.tensor("c", Onnx.I64, {}, { int64 = { 1 } })
    for message, graph in pairs({
      ["input 'x': it is declared twice"] = { inputs = { x, x }, nodes = { negate }, outputs = { "y" } },
      ["'y' is the name of an earlier tensor"] = { inputs = { x }, nodes = { negate, negate }, outputs = { "y" } },
      ["output '': nothing gives it"] = { inputs = { x }, nodes = { negate }, outputs = { "" } },
      ["If 'y': its output number 1"] = { weights = { condition }, nodes = { if_node }, outputs = { "y" } },
      ["has no outputs"] = { inputs = { x }, outputs = {} },
    }) do
      directory:write("m.onnx", Onnx.model(graph))
      assert.matches(message, directory:fails(1, "opforge gen m.onnx -o d"))
    end
  end)

  it("is refused if it is cut short, foreign or nested without end", function()
    local bytes, nested = Onnx.model(make_weighted_sum_graph({ 1, 2 })), Onnx.graph({ outputs = {} })
    for _ = 1, 2000 do
      nested = Onnx.graph({ nodes = { make_node("If", {}, {}, { then_branch = { graph = nested } }) }, outputs = {} })
    end
    local nested_model =
      Onnx.model({ nodes = { make_node("If", {}, {}, { then_branch = { graph = nested } }) }, outputs = {} })
    for _, text in ipairs({ "", bytes:sub(1, 40), bytes:sub(1, -7), "PK\3\4 an archive", nested_model }) do
      assert.matches("m.onnx is not an ONNX model, or is cut short", get_error_message(text))
    end
  end)

  it("takes other weights at run time, but not those of another model", function()
    for name, graph in pairs({
      m = make_weighted_sum_graph({ 1, 2 }),
      other = make_weighted_sum_graph({ 10, 20 }),
      changed = make_weighted_sum_graph({ 1, 2 }, -1),
    }) do
      directory:write(name .. ".onnx", Onnx.model(graph))
      directory:succeeds(("opforge gen %s.onnx --weights file -o files"):format(name))
    end
    compile_program(
      "m.onnx",
      [[
      static _Alignas(64) char file[4096], prepared[M_PREPARED_SIZE], workspace[M_WORKSPACE_SIZE];
      int main(int argc, char **argv) {
        float y = 0;
        m_args a = {.x = (float[]){3, 4}, .y = &y, .prepared = prepared, .workspace = workspace};
        if (argc > 1) {
          a.weights = file, a.weights_size = fread(file, 1, sizeof file, fopen(argv[1], "rb"));
        }
        int status = m_prepare(&a);
        status = status ? status : m_forward(&a);
        printf("%d %g", status, y);
      }]]
    )
    -- A weights file in format version 1, which every later release must load.
    local entries = { 0x5bfecd896bfdcd99, 0x8b34e6b86dc0f16b, 128, 8, 0xa92a96d57e2fb51e, 0xdfdb923b60968cdd, 192, 8 }
    directory:write(
      "stored",
      "opforge weights1"
        .. string.pack("<i8i8i8i8i8i8i8i8i8i8", 256, 2, table.unpack(entries))
        .. string.pack("c32c64c64", "", Onnx.floats({ 1, 2 }), "")
    )
    directory:succeeds("head -c 100 files/m.weights > cut")
    for file, expected in pairs({
      [""] = "0 11",
      stored = "0 11",
      ["files/other.weights"] = "0 110",
      ["files/changed.weights"] = "10 0",
      cut = "10 0",
    }) do
      assert.equal(expected, directory:succeeds("./main " .. file))
    end
  end)

  it("may have one buffer for a state in and out", function()
    directory:write(
      "m.onnx",
      Onnx.model({
        inputs = { make_value_info("h", { 40 }), make_value_info("c", { 40 }) },
        nodes = { make_node("Neg", { "c" }, { "new_h" }), make_node("Sub", { "h", "c" }, { "new_c" }) },
        outputs = { "new_h", "new_c" },
      })
    )
    compile_program(
      "m.onnx",
      [[
      static _Alignas(64) char workspace[M_WORKSPACE_SIZE];
      int main(void) {
        float h[40] = {[39] = 5}, c[40] = {[39] = 2};
        const int status = m_forward(&(m_args){h, c, h, c, .workspace = workspace});
        printf("%d %g %g", status, h[39], c[39]);
      }]]
    )
    assert.equal("0 -2 3", directory:succeeds("./main"))
  end)

  describe("with a convolution and a batch norm", function()
    before_each(function()
      directory:write(
        "m.onnx",
        Onnx.model({
          inputs = { make_value_info("x", { "n", 2, 9 }) },
          weights = {
            make_f32_tensor("w", { 2, 2, 1 }, { 1, 2, 3, 4 }),
            make_f32_tensor("gain", { 2 }, { 2, 3 }),
            make_f32_tensor("one", { 2 }, { 1, 1 }),
            make_f32_tensor("head/w:0", { 9 }, { 1, 2, 3, 4, 5, 6, 7, 8, 9 }),
          },
          nodes = {
            make_node("Conv", { "x", "w", "gain" }, { "a" }),
            make_node("BatchNormalization", { "a", "gain", "one", "gain", "one" }, { "b" }),
            make_node("MatMul", { "b", "head/w:0" }, { "y" }),
          },
          outputs = { "y" },
        })
      )
    end)

    it("has the norm folded into the filters", function()
      local forward = directory:succeeds("opforge explain m.onnx"):match("\nforward.*")
      assert.not_matches("gain", forward)
      assert.matches("ok", directory:succeeds("opforge check m.onnx"))
    end)

    it("can be trained in part from a spec", function()
      local spec =
        Support.spec({ "x: f32[1, 2, 9]" }, "y = reduce_sum(net(x))", "train:\n  loss: y\n  optimizer: sgd(lr=0.5)")
      directory:write("k.yaml", spec .. 'models:\n  net:\n    file: m.onnx\n    params: {head: "head/w:0"}\n')
      directory:save(
        "x.npy",
        { 1, 2, 9 },
        List.build(18, function()
          return 0
        end)
      )
      directory:succeeds("opforge run k.yaml --in x=x.npy --train 1 --out head=head.npy --out y=y.npy")
      assert.same({ 90 }, (directory:load("y.npy")))
      assert.same({ 0, 1, 2, 3, 4, 5, 6, 7, 8 }, (directory:load("head.npy")))
      assert.not_matches("gradient of Conv", directory:succeeds("opforge explain k.yaml"))
      directory:write("k.yaml", spec .. "models:\n  net:\n    file: m.onnx\n    params: {head: head/w}\n")
      assert.matches("^k.yaml:%d+:%d+: .*did you mean 'head/w:0'", directory:fails(1, "opforge gen k.yaml -o out"))
    end)
  end)
end)
