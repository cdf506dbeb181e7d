local Files = require("gen.support.files")
local Samples = require("tests.install.samples")
local Support = require("tests.support")

local function build_named_spec(name, body)
  return (Support.spec({ "x: f32[n]" }, body or "y = x + 1"):gsub("  k:", "  " .. name .. ":"))
end

describe("the output of gen", function()
  local directory = Support.folder_for_each(before_each, after_each)

  it("has the same bytes in every folder, locale and time zone, and names no path", function()
    directory:succeeds("mkdir a locales && localedef -i tr_TR -f ISO-8859-9 locales/foreign")
    local turkish_environment = 'LOCPATH="$PWD/locales" LC_ALL=foreign TZ=XXX-13 '
    assert.equal(",\n", directory:succeeds(turkish_environment .. "locale decimal_point"))
    directory:write("a/m.onnx", Samples.scaling_model(2))
    directory:write("a/k.yaml", Samples.calling_spec("m.onnx"))
    directory:write("a/net.yaml", Files.read_installed("examples/fashion_mnist/cnn.yaml"))
    directory:write("reversed.lua", Files.read_installed("tests/install/reversed_pairs.lua"))
    directory:succeeds("cp -r a b")
    for _, arguments in ipairs({ "k.yaml --target avx2,neon,c", "m.onnx --target opencl", "net.yaml" }) do
      directory:succeeds(("(cd a && LC_ALL=C opforge gen %s -o ../one)"):format(arguments))
      directory:succeeds(
        ('%s LUA_INIT=@reversed.lua opforge gen "$PWD"/b/%s -o "$PWD/two/deeper"'):format(
          turkish_environment,
          arguments
        )
      )
    end
    directory:succeeds("diff -r -x .opforge-files one two/deeper")
    directory:succeeds(("opforge gen %q/tests/modes.yaml -o one"):format(Files.root))
    directory:fails(1, ("grep -rF -e %s -e %q one two"):format(directory.base, Files.root))
  end)

  it("links with that of other runs, for other targets and with the same model", function()
    directory:write("m.onnx", Samples.scaling_model(2))
    directory:write("k.yaml", Samples.calling_spec("m.onnx"))
    directory:write(
      "main.c",
      [[
        #include "first.h"
        #include "layer.h"
        #include "second.h"
        #include <stdio.h>
        static _Alignas(64) char prepared[1 << 16], workspace[1 << 16];
        #define CALL(name, ...) { \
          name##_args a = {.prepared = prepared, .workspace = workspace, .x = x, .y = &y, __VA_ARGS__}; \
          printf("%g ", name##_prepare(&a) || name##_forward(&a) ? -1 : y); }
        int main(void) {
          float x[] = {3, 4}, y;
          CALL(first, .n = 1) CALL(second, .n = 1) CALL(layer, .batch = 1, .w = x)
        }
      ]]
    )
    directory:succeeds("opforge gen m.onnx --name first -o a && opforge gen m.onnx --name second --target c -o b")
    directory:succeeds("opforge gen k.yaml --target avx512,avx2,neon,c --amalgamate all.c -o c")
    assert.equal("c/all.c\n", directory:succeeds("ls c/*.c"))
    for _, compiler in ipairs({ "gcc", "clang" }) do
      local build_command = compiler .. " -Wall -Wextra -Werror -Ia -Ib -Ic main.c [abc]/*.c -lm"
      assert.equal("6 6 50 ", directory:succeeds(build_command .. " && ./a.out"))
    end
    assert.matches("but got '../x.c'", directory:fails(1, "opforge gen m.onnx --amalgamate ../x.c -o c"))
  end)

  it("has a depfile from which Make follows the spec, its models and their data", function()
    local model = "a $1 #2: b.onnx"
    directory:write(model, Samples.scaling_model(nil, "its data"))
    directory:write("its data", Samples.weights(2))
    directory:write("k.yaml", Samples.calling_spec(model))
    directory:write("Makefile", "k.d:\n\topforge gen k.yaml -o d --depfile $@\n-include rules\n")
    local make_command = "MAKEFLAGS= make -q k.d"
    directory:succeeds("MAKEFLAGS= make k.d && cp k.d rules && touch -d @2000 k.d && touch -d @1000 *.yaml *.onnx its*")
    directory:succeeds(make_command)
    for _, input in ipairs({ "k.yaml", "*.onnx", "its*" }) do
      directory:fails(1, ("touch %s && %s"):format(input, make_command))
      directory:succeeds("touch -d @1000 " .. input)
    end
    directory:fails(1, "mv its* gone && " .. make_command)
    assert.matches(
      "would overwrite",
      directory:fails(1, "mv gone 'its data' && opforge gen k.yaml -o d --depfile ./k.yaml")
    )
  end)

  describe("of two specs with one file name", function()
    local GEN_COMMAND = "opforge gen %s/model.yaml --target c -o d "
    before_each(function()
      directory:succeeds("mkdir encoder decoder")
      directory:write("encoder/model.yaml", build_named_spec("encoder"))
      directory:write("decoder/model.yaml", build_named_spec("decoder"))
      directory:succeeds(GEN_COMMAND:format("encoder"))
    end)

    it("loses only the stale files of the spec that runs, by whatever path", function()
      directory:succeeds(GEN_COMMAND:format("decoder"))
      directory:write("encoder/model.yaml", build_named_spec("renamed"))
      directory:succeeds("ln -s encoder link && cd link && opforge gen model.yaml --target c -o ../d")
      assert.equal("d/decoder.c\nd/renamed.c\n", directory:succeeds("ls d/*.c"))
    end)

    it("is replaced only on request, or once its spec has moved", function()
      directory:succeeds("cp -r d before")
      directory:write("decoder/model.yaml", build_named_spec("encoder", "y = x + 2"))
      assert.matches(
        "another spec, %.%./encoder/model.yaml.*%-%-replace",
        directory:fails(1, GEN_COMMAND:format("decoder"))
      )
      directory:succeeds("diff -r d before")
      assert.matches("is replaced", directory:succeeds(GEN_COMMAND:format("decoder") .. "--replace 2>&1"))
      assert.matches("x %+ 2", directory:read("d/encoder.c"))
      assert.matches(
        "is replaced",
        directory:succeeds("mv decoder moved && " .. GEN_COMMAND:format("encoder") .. "2>&1")
      )
    end)

    it("keeps a listing of file names alone, until the spec of its kernels runs", function()
      directory:succeeds("sed -i 's| .*/| |' d/.opforge-files && " .. GEN_COMMAND:format("decoder"))
      assert.equal("d/decoder.c\nd/encoder.c\n", directory:succeeds("ls d/*.c"))
      directory:write("encoder/model.yaml", build_named_spec("encoder", "y = x + 2"))
      directory:succeeds(GEN_COMMAND:format("encoder"))
      assert.not_matches(" model.yaml", directory:read("d/.opforge-files"))
    end)
  end)

  it("keeps every file of runs that share a folder at the same time", function()
    for run_index = 1, 4 do
      directory:write(run_index .. ".yaml", build_named_spec("k" .. run_index))
    end
    -- Each run sleeps between reading `.opforge-files` and replacing it.
    directory:write(
      "slow.lua",
      'local rename = os.rename; function os.rename(...) os.execute("sleep 0.1"); return rename(...) end'
    )
    directory:succeeds("seq 4 | LUA_INIT=@slow.lua xargs -P4 -I N opforge gen N.yaml --target c -o new/together")
    directory:succeeds(
      "seq 4 | xargs -I N opforge gen N.yaml --target c -o new/apart && diff -r new/apart new/together"
    )
  end)

  describe("that is there already", function()
    local GEN_COMMAND = "opforge gen k.yaml -o d --target avx2"
    before_each(function()
      directory:write("k.yaml", build_named_spec("old"))
      directory:succeeds("opforge gen k.yaml -o d --target c && cp -r d before")
      directory:write("k.yaml", build_named_spec("new"))
    end)

    -- The command sends itself `signal` on the second call of `hooked_function` with a staged file.
    local function is_terminated_by_signal(signal, hooked_function)
      local hook = [[
        local original, count = CALL, 0
        function CALL(name, ...)
          count = count + (name:find("opforge%-new") and 1 or 0)
          if count == 2 then io.popen("kill -SIGNAL $PPID"):close() end
          return original(name, ...)
        end]]
      directory:write("hook.lua", (hook:gsub("CALL", hooked_function):gsub("SIGNAL", signal)))
      return directory:succeeds("LUA_INIT=@hook.lua " .. GEN_COMMAND .. "; kill -l $?") == signal .. "\n"
    end

    it("stays whole when there is no room for the new, or for the depfile", function()
      assert.matches("cannot write d/opf_avx2.h", directory:fails(1, "ulimit -f 40 && " .. GEN_COMMAND))
      assert.matches("No space left", directory:fails(1, GEN_COMMAND .. " --depfile /dev/full"))
      assert.matches("cannot write none/k.d", directory:fails(1, GEN_COMMAND .. " --depfile none/k.d"))
      directory:succeeds("diff -r before d")
      directory:fails(1, "ulimit -f 40 && opforge gen k.yaml -o fresh/d --target avx2")
      directory:succeeds("test ! -e fresh")
    end)

    it("stays whole when a run is interrupted while it writes", function()
      for _, signal in ipairs({ "INT", "TERM" }) do
        assert.is_true(is_terminated_by_signal(signal, "io.open"))
        directory:succeeds("diff -r before d")
      end
    end)

    it("is replaced whole when a run is interrupted while it renames", function()
      assert.is_true(is_terminated_by_signal("INT", "os.rename"))
      directory:succeeds("opforge gen k.yaml -o after --target avx2 && diff -r after d")
    end)

    it("is put right by the run after one that was killed", function()
      assert.is_true(is_terminated_by_signal("KILL", "os.rename"))
      directory:succeeds(GEN_COMMAND .. " && opforge gen k.yaml -o after --target avx2 && diff -r after d")
    end)
  end)
end)
