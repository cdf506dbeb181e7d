local Files = require("gen.support.files")
local Support = require("tests.support")
local json = require("dkjson")
local lfs = require("lfs")

local DENSE_SPEC = Support.spec({ "x: f32[n, 2]", "w: f32[2, 1]" }, "y = relu(x @ w)", "grad: [x, w]")

describe("opforge", function()
  local directory = Support.folder_for_each(before_each, after_each)
  before_each(function()
    directory:write("k.yaml", DENSE_SPEC)
  end)

  it("exits with 2 for a wrong command line, and 1 for a refused input", function()
    for _, arguments in ipairs({ "", "gen k.yaml", "gen k.yaml -o d --target z80", "gen k.yaml -o d --dim n", "frob" }) do
      directory:fails(2, "opforge " .. arguments)
    end
    assert.matches("cannot read none.yaml", directory:fails(1, "opforge gen none.yaml -o d"))
    assert.matches("no run%-time size of that name", directory:fails(1, "opforge gen k.yaml -o d --dim batch=2"))
    assert.matches("has no kernel 'z'", directory:fails(1, "opforge gen k.yaml -o d --kernel z"))
  end)

  it("checks and times a kernel on several threads, and with BLAS", function()
    local inputs = { "x: f32[n + 70, 80]", "w: f32[80, 96]", "b: f32[96]" }
    local extra_yaml = "consts:\n  c: f32[96, 64]\ngrad: [x, w]"
    directory:write("k.yaml", Support.spec(inputs, "y = tanh(0.1 * dense(x, w, b)) @ c", extra_yaml))
    directory:write("k.yaml", (directory:read("k.yaml"):gsub("inputs:", "sizes: [n]\n    inputs:")))
    assert.matches("ok", directory:succeeds("opforge check k.yaml --blas"))
    assert.matches("contract", directory:succeeds("opforge bench k.yaml --threads 3 --seconds 0.01"))
    assert.equal(3, select(2, directory:succeeds("opforge explain k.yaml --blas"):gsub("blas:", "")))
    assert.matches("for processors", directory:fails(1, "opforge gen k.yaml -o d --blas --target opencl"))
    directory:fails(2, "opforge check k.yaml --threads 0")
  end)

  describe("gen", function()
    it("writes a parallel_for on request, and a child process can use a pool of its own", function()
      directory:write("k.yaml", Support.spec({ "x: f32[n]" }, "y = x + 1"))
      directory:write(
        "main.c",
        [[
          #include "k.h"
          #include "opf_pthreadpool.h"
          #include <sys/wait.h>
          #include <unistd.h>
          static float x[1 << 20], y[1 << 20];
          static int is_wrong(float start) {
            k_args a = {.n = 1 << 20, .x = x, .y = y, .threads = 2, .parallel_for = opf_pthreadpool_for};
            a.pool = pthreadpool_create(2);
            x[0] = x[a.n - 1] = start;
            return k_forward(&a) || y[0] != start + 1 || y[a.n - 1] != start + 1;
          }
          int main(void) {
            int status = is_wrong(1);
            if (status || fork() == 0) return status || is_wrong(2);
            return wait(&status) < 0 || status;
          }
        ]]
      )
      directory:succeeds(
        "opforge gen k.yaml -o d --pthreadpool && cc -Id d/*.c main.c -lpthreadpool -pthread -lm && ./a.out"
      )
    end)

    it("writes C that gcc and clang take without a warning, and a header for C++", function()
      directory:write("k.yaml", Files.read_installed("examples/fashion_mnist/cnn.yaml"))
      directory:write(
        "main.cpp",
        '#include "cnn.h"\nint main() { cnn_args a = {}; return cnn_forward(&a) != OPF_NULL_POINTER; }\n'
      )
      directory:succeeds("opforge gen k.yaml -o d && gcc -Wall -Wextra -Werror -fsyntax-only d/*.c")
      directory:succeeds(
        "clang -O1 -Wall -Wextra -Werror -c d/cnn.c && g++ -Wall -Wextra -Werror -Id main.cpp cnn.o && ./a.out"
      )
      assert.equal("", directory:succeeds("nm cnn.o | grep -E ' [bBdDC] | U (malloc|calloc|free)' || true"))
    end)

    it("gives the same bytes on every run", function()
      directory:succeeds('opforge gen k.yaml -o d && opforge gen "$PWD/k.yaml" -o e && diff -r d e')
      directory:succeeds("opforge gen k.yaml -o f/g && diff -r -x .opforge-files d f/g")
    end)

    it("leaves unchanged files untouched, and removes only its own stale ones", function()
      directory:write("other.yaml", (DENSE_SPEC:gsub("  k:", "  other:")))
      directory:succeeds(
        "opforge gen k.yaml -o d && opforge gen other.yaml -o d && echo mine > d/main.c && touch -d @1000 d/*"
      )
      directory:write("k.yaml", (DENSE_SPEC:gsub("  k:", "  renamed:")))
      assert.matches(
        "^main.c\nopf.*\nother.c\nother.h\nrenamed.c\nrenamed.h\n$",
        directory:succeeds("opforge gen k.yaml -o d --target avx2 && ls d")
      )
      assert.equal(1000, lfs.attributes(directory.path .. "/d/opf_kernel.h", "modification"))
    end)

    it("leaves the folder as it was when it refuses", function()
      directory:succeeds("opforge gen k.yaml -o d && echo mine > d/main.c && cp -r d before")
      directory:write("k.yaml", (DENSE_SPEC:gsub("relu", "rleu")))
      assert.matches("^k.yaml:7:11: unknown op 'rleu'", directory:fails(1, "opforge gen k.yaml -o d"))
      directory:write("k.yaml", (DENSE_SPEC:gsub("  k:", "  main:")))
      assert.matches("main.c was not written by opforge", directory:fails(1, "opforge gen k.yaml -o d"))
      directory:succeeds("diff -r d before")
    end)
  end)

  describe("run", function()
    before_each(function()
      directory:save("x.npy", { 3, 2 }, { 1, 2, -3, 1, 5, 6 })
      directory:save("w.npy", { 2, 1 }, { 10, 1 })
    end)

    for _, target in ipairs({ "native", "c", "opencl" }) do
      it("runs forward and backward on " .. target, function()
        directory:save("dy.npy", { 3, 1 }, { 1, 1, 2 })
        directory:succeeds(
          "opforge run k.yaml --in x=x.npy --in w=w.npy --in grad_y=dy.npy --out y=y.npy --out grad_w=dw.npy --target "
            .. target
        )
        assert.same({ { 12, 0, 56 }, { 3, 1 } }, { directory:load("y.npy") })
        assert.same({ { 11, 14 }, { 2, 1 } }, { directory:load("dw.npy") })
      end)
    end

    it("trains", function()
      directory:write(
        "k.yaml",
        Support.spec(
          { "x: f32[n, 2]" },
          "y = reduce_sum(x @ w)",
          "params:\n  w: f32[2, 1] = 1\ntrain:\n  loss: y\n  optimizer: sgd(0.5)"
        )
      )
      directory:succeeds("opforge run k.yaml --in x=x.npy --train 2 --out w=w.npy")
      assert.same({ -2, -8 }, (directory:load("w.npy")))
    end)

    it("names a missing file, a wrong shape and an error status", function()
      assert.matches("the input 'w' needs a file", directory:fails(1, "opforge run k.yaml --in x=x.npy"))
      assert.matches(
        "'w' is f32%[2, 1%], but x.npy has the shape %[3, 2%]",
        directory:fails(1, "opforge run k.yaml --in x=x.npy --in w=x.npy")
      )
      directory:write("k.yaml", Support.spec({ "x: f32[n, 2]" }, 'y = gather(x, cast(x, to="i32"))'))
      assert.matches("index out of range", directory:fails(1, "opforge run k.yaml --in x=x.npy --out y=y.npy"))
      assert.is_nil(directory:read("y.npy"))
    end)

    it("honours CC and CFLAGS, and says when there is no OpenCL device", function()
      local run_command = "opforge run k.yaml --in x=x.npy --in w=w.npy"
      assert.matches("no%-such%-flag", directory:fails(1, "CC='clang -Werror' CFLAGS=--no-such-flag " .. run_command))
      assert.matches(
        "no OpenCL device",
        directory:fails(1, "mkdir none && OCL_ICD_VENDORS=$PWD/none " .. run_command .. " --target opencl")
      )
    end)
  end)

  describe("check", function()
    local function write_cube_spec(derivative)
      local op = "ops:\n  cube:\n    inputs: [x]\n    formula: y = x ^ 3\n    derivatives:\n      x: %s\n"
      directory:write("k.yaml", Support.spec({ "x: f32[n]" }, "y = cube(x)", "grad: [x]") .. op:format(derivative))
    end

    it("passes a right derivative and fails one that is slightly wrong", function()
      write_cube_spec("3 * x * x * dy")
      assert.matches("k %(n=%d+%): ok", directory:succeeds("opforge check k.yaml"))
      write_cube_spec("3.001 * x * x * dy")
      assert.matches("^k.yaml:2:3: .*'grad_x' .* finite differences", directory:fails(1, "opforge check k.yaml"))
    end)

    it("passes a gradient that is a long sum which cancels to zero", function()
      local inputs = { "x: f32[40, 300, 9]", "b: f32[9]" }
      directory:write("k.yaml", Support.spec(inputs, "y = 20 * softmax(x + b, axis=1)", "grad: [b]"))
      directory:succeeds("opforge check k.yaml")
    end)

    it("fails code that computes something else than the reference", function()
      directory:write("break.h", "#include <immintrin.h>\n#define _mm256_mul_ps _mm256_add_ps\n")
      write_cube_spec("3 * x * x * dy")
      assert.matches(
        "times the bound",
        directory:fails(1, "CFLAGS='-include break.h' opforge check k.yaml --target avx2")
      )
    end)
  end)

  it("bench reports each entry point and step", function()
    local result = json.decode(directory:succeeds("opforge bench k.yaml --json --seconds 0.01 --size n=100")).kernels[1]
    assert.same({ 100, "forward", "backward" }, { result.sizes.n, result.entries[1].name, result.entries[2].name })
    assert.equal(100 * (2 * 2 + 1), result.entries[1].operations)
    assert.equal("y = relu(x @ w)", result.entries[1].steps[1].name)
  end)

  it("explain shows steps, work and memory, or a graph", function()
    directory:write("e.yaml", Support.spec({ "x: f32[n]" }, "y = 2 * x + 1"))
    assert.matches(
      "forward: 2 %* n ALU operations, 8 %* n bytes\n  map: y = 2 .*writes y from x.*workspace",
      directory:succeeds("opforge explain e.yaml")
    )
    assert.matches("forward: 500 ALU operations", directory:succeeds("opforge explain k.yaml --size n=100"))
    assert.matches('^digraph "%w+" {.*"w" %-> "forward %d".*}\n$', directory:succeeds("opforge explain k.yaml --dot"))
  end)

  it("keeps NaN under gcc's -ffast-math, and refuses clang's", function()
    local body = "y = concat(exp(x), tanh(x), sigmoid(x), relu(x), log(x), reduce_max(x) + 1 * is_nan(x), axis=0)"
    directory:write("nan.yaml", Support.spec({ "x: f32[n]" }, body))
    directory:save("x.npy", { 9 }, { 1, 2, 0 / 0, 4, 5, 6, 7, 8, 0 / 0 })
    local command = "CFLAGS='%s -ffast-math' CC=%s opforge run nan.yaml --target %s --in x=x.npy --out y=y.npy"
    for _, settings in ipairs({ { "-O0", "c" }, { "-O2", "c" }, { "-O3", "native" } }) do
      directory:succeeds(command:format(settings[1], "gcc", settings[2]))
      local values = directory:load("y.npy")
      for index, value in ipairs(values) do
        assert.equal(index % 9 == 3 or index % 9 == 0 or index > 45, value ~= value)
      end
    end
    assert.matches("%-fno%-fast%-math", directory:fails(1, command:format("", "clang", "native")))
  end)

  it("writes .npy bytes under no other format's name, and no two arrays to one file", function()
    directory:write("two.yaml", (Support.spec({ "x: f32[1]" }, "y = x\nz = -x"):gsub("%[y%]", "[y, z]")))
    directory:save("x.npy", { 1 }, { 1 })
    local command = "opforge run two.yaml --in x=x.npy "
    assert.matches("y=y.npz: only the .npy format", directory:fails(1, command .. "--out y=y.npz"))
    assert.matches("both name", directory:fails(1, command .. "--out y=both.npy --out z=./both.npy"))
    directory:succeeds("test ! -e y.npz && test ! -e both.npy")
  end)

  it("removes its build directory without following links", function()
    directory:write("one.yaml", Support.spec({ "x: f32[1]" }, "y = x"))
    directory:write("linking-cc", 'for build in "$TMPDIR"/*; do ln -s "$PWD/kept" "$build/link"; done; exec cc "$@"')
    directory:succeeds("mkdir kept temporary && touch kept/file")
    directory:succeeds('TMPDIR="$PWD/temporary" CC="sh linking-cc" opforge check one.yaml')
    directory:succeeds("test -e kept/file && rmdir temporary")
  end)

  it("ops lists the ops, and shows one", function()
    assert.matches("\ntanh +Hyperbolic tangent", directory:succeeds("opforge ops"))
    assert.matches("y = tanh%(x%).*x: dy %* %(1 %- y %* y%)", directory:succeeds("opforge ops tanh"))
    assert.matches("did you mean 'tanh'", directory:fails(1, "opforge ops tnah"))
    assert.matches("did you mean 'tanh'", directory:fails(1, "opforge ops tahn"))
  end)
end)
