local Files = require("gen.support.files")
local Onnx = require("tests.onnx.writer")
local Support = require("tests.support")
local quote = require("pl.utils").quote_arg

-- Has every kind of step that the OpenCL target schedules: tiles, tree reductions, a scatter and a map.
local MIXED_SPEC = Support.spec(
  { "x: f32[4, 3, 9, 7]", "f: f32[5, 3, 3, 3]" },
  "h = max_pool(conv(x, f, pads=[1, 1, 1, 1]), kernel_shape=[3, 3], pads=[1, 1, 1, 1])\ny = softmax(0.01 * (flatten(h) @ w)) + reduce_mean(h)",
  "consts:\n  w: f32[315, 10]\ngrad: [x, f]"
)

describe("a target", function()
  local directory = Support.folder_for_each(before_each, after_each)

  it("is picked from a list at run time, by what the processor has", function()
    directory:write("k.yaml", Support.spec({ "x: f32[20]", "w: f32[20, 1]" }, "y = reshape(x, shape=[1, 20]) @ w"))
    directory:write(
      "main.c",
      [[
        #include "k.h"
        #include <stdio.h>
        _Alignas(64) static char prepared[4096], workspace[4096];
        int main(void) {
          float x[20], y = 0;
          for (int i = 0; i < 20; i++) x[i] = i;
          k_args a = {.x = x, .w = x, .y = &y, .prepared = prepared, .workspace = workspace};
          int status = k_prepare(&a) || k_forward(&a);
          printf("%s: %g", opf_status_text(status ? k_forward(&a) : 0), y);
        }
      ]]
    )
    local build_command =
      "opforge gen k.yaml -o %s --target %s && cc -O2 -no-pie -Wall -Wextra -Werror -I%s %s/*.c main.c -lm -o %s.out"
    directory:succeeds(build_command:format("all", "avx512,avx2,c", "all", "all", "all"))
    for cpu_model, has_avx2 in pairs({ Haswell = true, Nehalem = false }) do
      assert.equal(
        "success: 2470",
        directory:succeeds(("qemu-x86_64 -cpu %s -d in_asm -D log all.out"):format(cpu_model))
      )
      assert.equal(has_avx2, directory:read("log"):find("IN: opf_avx2_k_forward") ~= nil)
    end
    directory:succeeds(build_command:format("wide", "avx512,avx2", "wide", "wide", "wide"))
    assert.matches("processor.* 0$", directory:succeeds("qemu-x86_64 -cpu Nehalem wide.out"))
  end)

  it("native says what it is", function()
    directory:write("k.yaml", Support.spec({ "x: f32[2]" }, "y = -x"))
    local native_target = directory:succeeds("opforge gen k.yaml -o d"):match("the target native is (%w+)%.")
    assert.matches("for the target " .. native_target, directory:read("d/k.h"))
  end)

  it("c runs a model on a microcontroller, with its weights in flash", function()
    local weights = {}
    for index = 1, 300 * 300 do
      weights[index] = index % 5
    end
    directory:write(
      "m.onnx",
      Onnx.model({
        inputs = { Onnx.port("x", { 1, 300 }) },
        weights = { Onnx.tensor("w", Onnx.F32, { 300, 300 }, { raw = Onnx.floats(weights) }) },
        nodes = { Onnx.node("MatMul", { "x", "w" }, { "y" }) },
        outputs = { "y" },
      })
    )
    -- The weights are larger than the board's RAM. The example's inputs sum to -0.75.
    local command = 'make -s -C %s MODEL="$PWD/m.onnx" OUT="$PWD/firmware" INPUTS=300 OUTPUTS=300'
    local output = directory:succeeds(command:format(quote(Files.root .. "/examples/microcontroller")))
    assert.equal(("-0.75\n-1.5\n-2.25\n-3\n0\n"):rep(60), (output:gsub("%-0\n", "0\n")))
  end)

  describe("opencl", function()
    before_each(function()
      directory:write("k.yaml", MIXED_SPEC)
    end)

    for _, limit in ipairs({ 64, 1 }) do
      it(("keeps to work-groups of %d"):format(limit), function()
        directory:succeeds(("POCL_MAX_WORK_GROUP_SIZE=%d opforge check k.yaml --target opencl"):format(limit))
      end)
    end

    it("has no race and stays in bounds", function()
      directory:succeeds("oclgrind --data-races --check-api --log found.txt opforge check k.yaml --target opencl")
      assert.equal("", directory:read("found.txt"))
    end)
  end)
end)
