local Files = require("gen.support.files")
local List = require("gen.support.list")
local Onnx = require("tests.onnx.writer")
local StoredTensor = require("gen.golden.stored_tensor")
local Support = require("tests.support")
local Values = require("gen.golden.values")
local xml = require("pl.xml")

local function build_spec(body, shape, extra_yaml)
  return Support.spec({ "x: f32" .. (shape or "[n, 3]") }, body, extra_yaml or "grad: [x]")
end

local RECORD, CHECK = "CFLAGS=-O0 opforge golden record k.yaml -o g ", "CFLAGS=-O0 opforge golden check k.yaml g "
local C_TARGET = "--target c "
local CHECKSUM_COMMAND = "find g -type f | sort | xargs cksum"

describe("opforge golden", function()
  local original
  local directory = Support.folder_for_each(before_each, after_each)
  setup(function()
    original = Support.folder()
    original:write("k.yaml", build_spec("y = 2 * x * x"))
    original:succeeds(RECORD .. C_TARGET)
  end)
  teardown(function()
    original:remove()
  end)
  before_each(function()
    directory:succeeds(("cp -R %s/*/. ."):format(original.base))
  end)

  it("records the same bytes again, and passes on this target and another", function()
    assert.matches("have the same bits", directory:succeeds(CHECK .. C_TARGET .. "--exact"))
    assert.matches("source for c is the same.*within their bounds", directory:succeeds(CHECK .. "--same-source"))
    assert.matches("recorded with, %-%-target c,", directory:fails(1, CHECK .. C_TARGET .. "--no-pack --exact"))
    directory:succeeds("rm -r g && " .. RECORD .. C_TARGET)
    assert.equal(original:succeeds(CHECKSUM_COMMAND), directory:succeeds(CHECKSUM_COMMAND))
  end)

  it("tells a change of source from a change of numbers, and writes nothing", function()
    directory:write("k.yaml", build_spec("y = (x + x) * x"))
    local output = directory:succeeds(CHECK .. C_TARGET)
    assert.matches("\n%-/%* y = 2 %* x %* x %*/\n.*%+/%* y = %(x %+ x%) %* x %*/\n.*within their bounds", output)
    assert.matches("source for c changed", directory:fails(1, CHECK .. C_TARGET .. "--same-source"))
    directory:write("k.yaml", build_spec("y = 2.001 * x * x"))
    local errors = directory:fails(1, CHECK .. C_TARGET)
    local expected, actual, ulps = errors:match("\n  y%[%d+, %d%]: expected (%S+), got (%S+), off by (%d+) ulp")
    assert.near(1.0005, actual / expected, 1e-6)
    assert.is_true(tonumber(ulps) > 0.0005 * 2 ^ 23 - 2 and tonumber(ulps) < 0.0005 * 2 ^ 24 + 2)
    assert.matches("'grad_x' differs", errors)
    assert.equal(original:succeeds(CHECKSUM_COMMAND), directory:succeeds(CHECKSUM_COMMAND))
  end)

  it("lets rounding pass, but not with --exact", function()
    directory:write("k.yaml", build_spec("y = 2.0000003 * x * x"))
    directory:succeeds(CHECK .. C_TARGET)
    assert.matches("off by %d ulp", directory:fails(1, CHECK .. C_TARGET .. "--exact"))
  end)

  it("fails on a missing or damaged golden, which record mends", function()
    assert.matches("missing", directory:fails(1, "opforge golden check k.yaml nowhere"))
    for _, name in ipairs({ "g/k/golden.txt", "g/k/numbers.txt", "g/k/k.c" }) do
      local text = directory:read(name)
      directory:write(name, (text:gsub("%d([^%d]*)$", "x%1")))
      assert.matches("damaged: .*" .. name:match("[^/]*$"), directory:fails(1, CHECK .. C_TARGET))
      directory:succeeds("rm " .. name)
      assert.matches(name:match("[^/]*$"), directory:fails(1, CHECK .. C_TARGET))
      directory:write(name, (text:gsub("\n", "\r\n")))
    end
    directory:succeeds(CHECK .. C_TARGET .. "--exact")
    directory:write("g/k/golden.txt", "opforge golden 3\n")
    assert.matches("version 3 of the format", directory:fails(1, CHECK))
    directory:succeeds(RECORD .. C_TARGET .. "&&" .. CHECK .. C_TARGET)
  end)

  it("fails on a stale golden", function()
    assert.matches("recorded with n=%d+, not 2", directory:fails(1, CHECK .. "--dim n=2"))
    for text, reason in pairs({
      [build_spec("y = x", "[n, 4]")] = "'x' was f32%[%d+, 3%], and is now f32%[%d+, 4%]",
      [build_spec("y = x", "[m, 3]")] = "it has no size 'm'",
      [build_spec("y = x", nil, "")] = "the kernel no longer has 'grad_y'",
      [build_spec("y = x * w", nil, "params:\n  w: f32[]\ngrad: [x]")] = "it has no 'w'",
    }) do
      directory:write("k.yaml", text)
      assert.matches("stale: " .. reason, directory:fails(1, CHECK))
    end
  end)

  it("removes only the goldens of its own spec's lost kernels", function()
    directory:write("other.yaml", (build_spec("y = x"):gsub("  k:", "  other:")))
    directory:succeeds("opforge golden record other.yaml -o g --dim n=2 " .. C_TARGET)
    directory:write("k.yaml", (build_spec("y = x"):gsub("  k:", "  renamed:")))
    local errors = directory:fails(1, CHECK)
    assert.matches("renamed: the golden is missing.*\nk: the golden is stale", errors)
    assert.not_matches("other", errors)
    directory:succeeds(RECORD .. C_TARGET)
    assert.equal("other\nrenamed\n", directory:succeeds("ls g"))
    directory:succeeds("opforge golden check other.yaml g --exact " .. C_TARGET)
  end)

  it("keeps the goldens of another spec with the same file name or kernel name", function()
    local record_other = "CFLAGS=-O0 opforge golden record other/k.yaml -o g " .. C_TARGET
    directory:succeeds("mkdir other")
    directory:write("other/k.yaml", build_spec("y = x"))
    assert.matches("g/k belongs to another spec, %.%./k.yaml", directory:fails(1, record_other))
    directory:write("other/k.yaml", (build_spec("y = x"):gsub("  k:", "  other:")))
    directory:succeeds(record_other .. "&&" .. CHECK .. C_TARGET .. "--exact && " .. RECORD .. C_TARGET)
    assert.equal("k\nother\n", directory:succeeds("ls g"))
  end)

  it("leaves the folder as it was after a refusal, and spares the user's files", function()
    directory:write("k.yaml", build_spec("y = frob(x)"))
    assert.matches("k.yaml:6:11: ", directory:fails(1, RECORD))
    assert.equal(original:succeeds(CHECKSUM_COMMAND), directory:succeeds(CHECKSUM_COMMAND))
    directory:write("k.yaml", build_spec("y = x"))
    directory:succeeds("rm -r g && mkdir -p g/k && echo mine > g/k/k.c")
    assert.matches("k.c is no part of a golden", directory:fails(1, RECORD .. C_TARGET))
    assert.equal("mine\n", directory:succeeds("cat g/k/*"))
  end)

  it("catches a change to training alone", function()
    local function build_training_spec(learning_rate)
      local extra_yaml = ("params:\n  w: f32[3]\ntrain:\n  loss: y\n  optimizer: sgd(lr=%s)"):format(learning_rate)
      return build_spec("y = reduce_mean((x - w) ^ 2, keepdims=0)", nil, extra_yaml)
    end
    directory:write("k.yaml", build_training_spec(0.1))
    directory:succeeds(RECORD .. C_TARGET)
    directory:write("k.yaml", build_training_spec(0.11))
    assert.matches("changed:\n'w' after training differs", directory:fails(1, CHECK .. C_TARGET))
  end)

  it("keeps a large tensor small, and still finds one wrong value in it", function()
    directory:write("k.yaml", build_spec("y = x + 1", "[100000]", ""))
    directory:succeeds(RECORD .. C_TARGET)
    -- The documented sizes: 90 kB for each of the two tensors, and 270 kB for a million values.
    assert.is_true(#directory:read("g/k/numbers.txt") <= 2 * 90000 + 27000)
    directory:succeeds(CHECK .. C_TARGET .. "--exact")
    local op = "ops:\n  spoil:\n    inputs: {x: 'T[N]'}\n    outputs: {y: 'T[N]'}\n"
      .. "    formula: y[i] = x[i] + (1.1 if i == 70001 else 1)\n"
    directory:write("k.yaml", op .. build_spec("y = spoil(x)", "[100000]", ""))
    assert.matches(
      "in 1 of 4000 runs of values:\n  the sum from y%[70000%] to y%[70024%]",
      directory:fails(1, CHECK .. C_TARGET)
    )
  end)

  it("finds two exchanged values in a large tensor", function()
    directory:write("k.yaml", build_spec("y = x + 1", "[100000]", ""))
    directory:succeeds(RECORD .. C_TARGET .. "&&" .. CHECK)
    local op = "ops:\n  swap:\n    inputs: {x: 'T[N]'}\n    outputs: {y: 'T[N]'}\n"
      .. "    formula: y[i] = (x[70002] if i == 70001 else x[70001] if i == 70002 else x[i]) + 1\n"
    directory:write("k.yaml", op .. build_spec("y = swap(x)", "[100000]", ""))
    assert.matches("in 1 of 98 blocks, first between y%[69632%] and y%[70655%]", directory:fails(1, CHECK .. C_TARGET))
  end)

  it("takes an ONNX file, and sees its weights change", function()
    local function write_model(second_weight)
      local weight = Onnx.tensor("w", Onnx.F32, { 2 }, { raw = Onnx.floats({ 3, second_weight }) })
      local graph = { inputs = { Onnx.port("in put:0", { "a b", 2 }) }, weights = { weight }, outputs = { "y+%" } }
      graph.nodes = { Onnx.node("Mul", { "in put:0", "w" }, graph.outputs) }
      directory:write("my model.onnx", Onnx.model(graph))
    end
    write_model(4)
    directory:succeeds("opforge golden record 'my model.onnx' -o g " .. C_TARGET)
    local check_command = "opforge golden check 'my model.onnx' g " .. C_TARGET
    directory:succeeds(check_command .. "--exact")
    write_model(5)
    assert.matches("y%+%%%[%d+, 1%]: expected", directory:fails(1, check_command))
  end)

  it("writes JUnit's XML, also when the spec is refused", function()
    local function read_junit_report()
      local suite = xml.basic_parse(directory:read("report.xml")):child_with_name("testsuite")
      return suite.attr.failures,
        List.map(suite:get_elements_with_name("testcase"), function(case)
          return case.attr.name .. " " .. (case[1] and case[1].tag or "passes")
        end)
    end
    directory:write("k.yaml", build_spec("y = x * (x < 1)"))
    directory:fails(1, CHECK .. C_TARGET .. "--junit report.xml")
    assert.same({ "1", { "golden passes", "source system-out", "numbers failure" } }, { read_junit_report() })
    assert.matches("(x &lt; 1)", directory:read("report.xml"), 1, true)
    directory:write("k.yaml", "kernels: [")
    directory:fails(1, CHECK .. "--junit report.xml")
    assert.same({ "1", { "golden failure" } }, { read_junit_report() })
  end)

  it("reads version 1 of the format", function()
    local golden_directory = Files.root .. "/tests/golden/version_1"
    assert.matches(
      "within their bounds",
      directory:succeeds(
        ("opforge golden check '%s/k.yaml' '%s' %s"):format(golden_directory, golden_directory, C_TARGET)
      )
    )
  end)
end)

describe("a stored tensor", function()
  it("keeps every bit of its values in text", function()
    for type_name, byte_count in pairs({ f32 = 4, f64 = 8, i64 = 8, f16 = 2 }) do
      math.randomseed(1)
      for iteration = 1, 2000 do
        local bits = iteration == 1 and 1 << (8 * byte_count - 1) or math.random(0)
        local bytes = string.pack("<i8", bits):sub(1, byte_count)
        local value = Values.read_element(type_name, bytes, 0)
        local parsed = Values.parse(type_name, Values.format_value(type_name, value))
        assert.is_true(value ~= value and parsed ~= parsed or Values.to_bytes(type_name, parsed) == bytes)
      end
    end
  end)

  it("lets every value of a large result move by its bound, and none by more than three", function()
    local COUNT, TOLERANCE = 9001, 1e-4
    math.randomseed(2)
    for _, is_scaled in ipairs({ false, true }) do
      local values = List.build(COUNT, function()
        return (math.random() - 0.5) * 10 ^ math.random(-5, 4)
      end)
      values[1], values[2], values[3] = 0 / 0, -math.huge, -0.0
      local function pack_perturbed(get_bound_multiple)
        return table.concat(List.map(values, function(value, index)
          local bound = TOLERANCE * (is_scaled and math.max(1, math.abs(value)) or 1)
          return Values.to_bytes("f64", index <= 3 and value or value + get_bound_multiple(index) * bound)
        end))
      end
      local tensor =
        { stage = "result", name = "y", type = "f64", shape = { COUNT }, tolerance = TOLERANCE, is_scaled = is_scaled }
      local function get_zero()
        return 0
      end
      StoredTensor.store_values(tensor, pack_perturbed(get_zero))
      tensor.sums = nil
      assert.is_nil(StoredTensor.compare(
        tensor,
        pack_perturbed(function()
          return math.random(2) == 1 and 0.999 or -0.999
        end)
      ))
      for _, bound_multiple in ipairs({ 3.1, -3.1, 4.04, -8.08, 20, 1e9 }) do
        local wrong_index = math.random(4, COUNT)
        local bytes = pack_perturbed(function(index)
          return index == wrong_index and bound_multiple or 0
        end)
        assert.matches("'y' differs", StoredTensor.compare(tensor, bytes))
      end
    end
  end)

  it("differs where a NaN, an infinity or the sign of zero does", function()
    local function compare_scalar(expected, actual, is_exact)
      local tensor = { stage = "result", name = "y", type = "f32", shape = {}, tolerance = 1, values = { expected } }
      return StoredTensor.compare(tensor, Values.to_bytes("f32", actual), is_exact)
    end
    assert.is_nil(
      compare_scalar(0 / 0, -(0 / 0), true) or compare_scalar(math.huge, math.huge) or compare_scalar(0.0, -0.0)
    )
    assert.matches("expected 1, got nan$", compare_scalar(1.0, 0 / 0))
    assert.matches("expected inf, got %-inf$", compare_scalar(math.huge, -math.huge))
    assert.matches("expected 0, got %-0", compare_scalar(0.0, -0.0, true))
    assert.matches("off by 2 ulp", compare_scalar(2.0 ^ -149, -2.0 ^ -149, true))
  end)
end)
