local List = require("gen.support.list")
local Onnx = require("tests.onnx.writer")
local Support = require("tests.support")
local split_words = require("pl.stringx").split

local STRICT_FLAGS = " -Wall -Wextra -Werror -Id "

describe("users' text", function()
  local directory = Support.folder_for_each(before_each, after_each)

  it("gives kernels whose names clash with each other or with libc their own files and symbols", function()
    local names = split_words("a_forward a A a.b a_b 1st int sem mtx math opf xmmintrin _")
    local kernel = '  "%s": {inputs: {x: "f32[2]"}, body: y = -x, outputs: y}\n'
    directory:write("k.yaml", "kernels:\n" .. table.concat(List.map(names, function(name)
      return kernel:format(name)
    end)))
    directory:write("all.c", "#include <semaphore.h>\n#include <threads.h>\n#include <immintrin.h>\n")
    directory:succeeds(
      "opforge gen k.yaml -o d --target c && cat d/*.c >> all.c && cc -fsyntax-only" .. STRICT_FLAGS .. "all.c"
    )
    assert.equal(#names, tonumber(directory:succeeds("ls d/*.c | tr A-Z a-z | sort -u | wc -l")))
    assert.matches("int a_forward_forward%(", directory:read("d/a_forward.h"))
    assert.matches("int a_b_forward%(", directory:read("d/a_b.h"))
  end)

  for target, compiler in pairs({ c = "clang", neon = "aarch64-linux-gnu-gcc", opencl = "gcc" }) do
    it("can name tensors like every macro that the code for " .. target .. " sees", function()
      local generate_command = "opforge gen k.yaml -o d --target " .. target
      directory:write("k.yaml", Support.spec({ "x: f32[8]" }, "y = exp(x)"))
      local macros = directory:succeeds(("%s && %s -D_GNU_SOURCE -dM -E d/k.c"):format(generate_command, compiler))
      local names = split_words("float32x4_t vld1q_f32 vaddq_f32 memset a f k_args k_forward")
      for name in macros:gmatch("#define (%a[%w_]*) ") do
        -- Skip most of the large macro families: CL_*, M_*f<bits>, INT_* and UINT_*.
        names[#names + 1] = not (name:find("^CL_...") or name:find("^M_.*f%d") or name:find("^U?INT_")) and name or nil
      end
      local inputs = List.map(List.unique(names), function(name)
        return name .. ": f32[8]"
      end)
      local lines = List.map(List.unique(names), function(name)
        return "y = y + " .. name
      end)
      directory:write("k.yaml", Support.spec(inputs, "y = 0\n" .. table.concat(lines, "\n")))
      directory:succeeds(
        ("%s && %s -D_GNU_SOURCE -fsyntax-only%sd/k.c"):format(generate_command, compiler, STRICT_FLAGS)
      )
    end)
  end

  local INJECTION_STRINGS = {
    "*/ int oops = ; /*",
    "ends in \\",
    "line\n#error oops\n",
    "tri??/",
    '"; oops; "',
    "$(error('oops'))%d%1",
    "\n% error('oops')",
    "'; touch oops; `touch oops` $(touch oops)",
    "\255\u{202E}é\27[2J",
  }

  for _, target in ipairs({ "c", "opencl" }) do
    it("stays text in every name of a model, on " .. target, function()
      local graph = { nodes = {}, weights = {}, inputs = {}, outputs = {} }
      for _, text in ipairs(INJECTION_STRINGS) do
        table.insert(graph.inputs, Onnx.port("x" .. text, { "n" .. text, 2 }))
        table.insert(graph.weights, Onnx.tensor("w" .. text, Onnx.F32, { 2 }, { floats = { 1.0, 2.0 } }))
        table.insert(graph.nodes, Onnx.node("Add", { "x" .. text, "w" .. text }, { text }))
        table.insert(graph.outputs, text)
      end
      directory:write('*? "$(touch oops)`.onnx', Onnx.model(graph))
      directory:succeeds("opforge gen ./*.onnx -o d --target " .. target)
      directory:succeeds(
        "gcc -std=gnu11 -trigraphs -fsyntax-only"
          .. STRICT_FLAGS
          .. "d/*.c && clang -fsyntax-only"
          .. STRICT_FLAGS
          .. "d/*.c"
      )
      assert.matches(": ok", directory:succeeds("opforge check ./*.onnx --target " .. target))
      assert.is_nil(directory:read("oops"))
    end)
  end

  it("stays text in a spec's kernel names, strings and messages", function()
    local op =
      'ops:\n  f:\n    inputs: {x: "T[N]"}\n    attributes: {note: string}\n    require: {N > 1: "%s"}\n    body: y = -x\n'
    local text = Support.spec({ "x: f32[n]" }, 'y = f(x, note="*/ oops %d $(oops) ??/")')
      .. op:format("*/ oops\\n#error %s {note}")
    directory:write("k.yaml", (text:gsub("  k:", '  "../*/ $(touch oops)":')))
    directory:succeeds("opforge gen k.yaml -o d --target c && cc -trigraphs -fsyntax-only" .. STRICT_FLAGS .. "d/*.c")
    assert.equal("d\nk.yaml\n", directory:succeeds("ls"))
  end)

  it("does not reach the terminal as control codes", function()
    directory:write("k.yaml", '"\\e[2J": 1\n')
    assert.matches("unknown key '\\x1b%[2J'", directory:fails(1, "opforge gen k.yaml -o d"))
  end)

  it("can be paths with spaces, quotes and signs", function()
    local name = 'a "b" $c é;#,'
    directory:write(
      name .. ".onnx",
      Onnx.model({
        nodes = { Onnx.node("Add", { "x", "w" }, { "y" }) },
        weights = { Onnx.tensor("w", Onnx.F32, { 2 }, { external = { location = name .. ".data" } }) },
        inputs = { Onnx.port("x", { 2 }) },
        outputs = { "y" },
      })
    )
    directory:write(name .. ".data", Onnx.floats({ 10, 20 }))
    directory:write(
      name .. ".yaml",
      Support.spec({ "x: f32[2]" }, "y = m(x)") .. ("models: {m: {file: '%s.onnx'}}"):format(name)
    )
    directory:save(name .. "=.npy", { 2 }, { 1, 2 })
    local run_command =
      'mkdir "$p" && TMPDIR="$PWD/$p" opforge run "$p.yaml" --target c --in "x=$p=.npy" --out "y=$p/y.npy"'
    directory:succeeds(("p='%s' && %s"):format(name, run_command))
    assert.same({ 11, 22 }, (directory:load(name .. "/y.npy")))
  end)
end)
