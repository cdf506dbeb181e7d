-- Builds, installs, relocates and uses one release archive, without access to the checkout.
local Files = require("gen.support.files")
local Samples = require("tests.install.samples")
local Support = require("tests.support")
local VERSION = require("gen.support.version")
local quote = require("pl.utils").quote_arg

local NAME = "opforge-" .. VERSION
local ARCHIVE = NAME .. ".tar.gz"
local QEMU = "qemu-aarch64 -L /usr/aarch64-linux-gnu "
local GIT = "git -c user.name=test -c user.email= -c commit.gpgsign=false "

describe("a release", function()
  local directory, root

  -- Removes the checkout from PATH, and unsets the variables inherited from the Make that runs the tests.
  local function wrap_command(subdirectory, command)
    return ("unset MAKEFLAGS MAKELEVEL CC CFLAGS PREFIX DESTDIR DIST; PATH=%s/prefix/bin:${PATH#*:}; cd %s && %s"):format(
      root,
      quote(root .. "/" .. subdirectory),
      command
    )
  end

  local function run_in(subdirectory, command)
    return directory:succeeds(wrap_command(subdirectory, command))
  end

  local function write_file(name, text)
    Files.write(root .. "/" .. name, text)
  end

  local function create_project(name)
    run_in("", "cp -r prefix/share/doc/opforge/examples/consumer " .. quote(name))
    return name
  end

  setup(function()
    directory = Support.folder()
    root = directory.base
    run_in("", ("make -C %s dist DIST=%s && tar -xf %s"):format(quote(Files.root), root, ARCHIVE))
    run_in("", ("cp -a %s remote && cd remote && git init -q && git add . && %s commit -qm all"):format(NAME, GIT))
    run_in(NAME, ("make install-command CFLAGS=-O0 DESTDIR=%s PREFIX='/opt/a b'"):format(quote(directory.path)))
    -- Make does not support spaces in paths, so it uses a symbolic link.
    run_in("", ([[mv "it's a folder/opt/a b" "it's moved" && ln -s "it's moved" prefix && mv %s built]]):format(NAME))
  end)
  teardown(function()
    directory:remove()
  end)

  it("is an archive of sources that makes itself again", function()
    assert.equal(NAME .. "/out/README.md\n", run_in("", ("tar -tf %s | grep -E '/(out|.git)/'"):format(ARCHIVE)))
    run_in("built", ("make dist && cmp out/dist/%s ../%s"):format(ARCHIVE, ARCHIVE))
  end)

  it("runs where it has been moved to, also through a folder that is a link", function()
    write_file("m.onnx", Samples.scaling_model(2))
    assert.matches("ok", run_in("", "ln -s prefix/bin tools && CFLAGS=-O0 tools/opforge check m.onnx --target c"))
    assert.equal("", run_in("", ("grep -rlF %s prefix/ || true"):format(root)))
  end)

  describe("with a library", function()
    setup(function()
      run_in("built/out/lib", "mkdir include pkgconfig host && touch opforge.lua libopforge.a")
      write_file("built/out/lib/include/opforge.h", "int opf_answer(void);\n")
      write_file("answer.c", "int opf_answer(void) { return 42; }\n")
      write_file("ask.c", "#include <opforge.h>\nint main(void) { return opf_answer() != 42; }\n")
      write_file(
        "built/out/lib/pkgconfig/opforge.pc",
        "libdir=${pcfiledir}/..\nincludedir=${pcfiledir}/../include\nName: opforge\nDescription: -\nVersion: 0\n"
          .. "Cflags: -I${includedir}\nLibs: -L${libdir} -lopforge\n"
      )
      run_in(
        "built/out/lib",
        "cc -shared -Wl,-soname,libopforge.so.0 -o libopforge.so.0 ../../../answer.c && ln -s libopforge.so.0 libopforge.so"
          .. " && cc -Iinclude ../../../ask.c -L. -lopforge -Wl,-rpath,'$ORIGIN/..:$ORIGIN/../../../..' -o host/run"
          .. " && cp host/run host/check && cp host/run host/bench"
      )
    end)

    it("is found by pkg-config, by CMake and by the command's programs", function()
      run_in("built", "make -o all install PREFIX=../first && mv ../first ../whole")
      run_in("", "whole/lib/opforge/out/lib/host/run")
      run_in("", "cc ask.c $(PKG_CONFIG_PATH=whole/lib/pkgconfig pkg-config --cflags --libs opforge)")
      write_file(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 4.4)\nproject(ask C)\nfind_package(opforge REQUIRED library)\n"
          .. "add_executable(ask ask.c)\ntarget_link_libraries(ask opforge::library)\n"
      )
      assert.matches("command%s+alone", directory:fails(1, wrap_command("", "cmake -B asking -GNinja")))
      run_in("", "cmake -B asking -Dopforge_DIR=$PWD/whole/lib/cmake/opforge && ninja -C asking && asking/ask")
    end)

    it("replaces an older copy, and uninstalls all that is its own and no more", function()
      run_in("", "mkdir -p shared/bin shared/include && chmod 750 shared/bin && touch shared/include/mine.h")
      run_in("built", "touch out/lib/include/old.h && make -o all install PREFIX=../shared && rm out/lib/include/old.h")
      run_in("built", "test -e ../shared/include/old.h && make -o all install PREFIX=../shared")
      assert.equal("750\n", run_in("shared", "test ! -e include/old.h && stat -c %a bin"))
      run_in("built", "make uninstall PREFIX=../shared")
      assert.equal("./include/mine.h\n", run_in("shared", "test -d bin && find . ! -type d -o -name '*opforge*'"))
    end)

    it("is a Debian package that names what it needs", function()
      run_in("built", "make -o all deb DIST=../debian && dpkg-deb -x ../debian/*.deb ../debian/root")
      local fields = run_in("debian", "dpkg-deb -f *.deb Version Depends")
      assert.matches("^Version: " .. VERSION .. "\nDepends: lua5.4, .*lua%-yaml, .*libprotobuf%-c1", fields)
      run_in("debian", "root/usr/bin/opforge gen ../built/examples/consumer/layer.yaml -o d")
      run_in("debian", "root/usr/lib/opforge/out/lib/host/run")
    end)
  end)

  -- Builds examples/consumer, then edits its spec and model and checks each incremental build.
  local function check_incremental_builds(project, build_command)
    local function build_and_run()
      return run_in(project, build_command .. " >&2 && build/app")
    end
    local function triggers_rebuild(change_command)
      local list_artifacts_command = "find build -name '*.o' -printf '%p %T@\\n' -o -name app -type f -printf '%T@\\n'"
      return run_in(project, list_artifacts_command)
        ~= run_in(project, ("%s && %s >&2 && %s"):format(change_command, build_command, list_artifacts_command))
    end
    assert.equal("12 0 56\n", build_and_run())
    assert.no.matches("[Gg]enerating", (run_in(project, build_command):gsub("opforge gen", "Generating")))
    assert.is_false(triggers_rebuild("touch layer.yaml"))

    -- The header changes too, and its dependents must be recompiled in the same build.
    write_file(project .. "/m.onnx", Samples.scaling_model(2))
    write_file(
      project .. "/layer.yaml",
      (Samples.calling_spec("m.onnx"):gsub("(x: [^\n]*)(\n +)(w: [^\n]*)", "%3%2%1"))
    )
    assert.equal("24 0 112\n", build_and_run())
    write_file(project .. "/m.onnx", Samples.scaling_model(3))
    assert.equal("36 0 168\n", build_and_run())
    assert.is_false(triggers_rebuild("true"))

    write_file(project .. "/layer.yaml", Support.spec({ "x: f32[2]" }, "y = rleu(x)"))
    local status, output, errors = directory:shell(wrap_command(project, build_command))
    assert.is_true(status ~= 0)
    assert.matches("layer.yaml:6:11: unknown op", output .. errors)
    run_in(project, "rm m.onnx && cp ../built/examples/consumer/layer.yaml . && find build -name layer.h -delete")
    assert.equal("12 0 56\n", build_and_run())
  end

  it("serves CMake's find_package, with Ninja and clang's fast maths", function()
    local project = create_project("a project")
    run_in(project, "CC=clang CFLAGS='-O0 -ffast-math' cmake -B build -GNinja")
    check_incremental_builds(project, "ninja -C build")
  end)

  it("serves Make", function()
    check_incremental_builds(create_project("a Make project"), "make -j2 -I ../prefix/include CFLAGS='-O0 -flto'")
    local make_command = "make -I ../prefix/include CC=aarch64-linux-gnu-gcc"
    assert.equal("rm -rf build\n", run_in("a Make project", make_command .. " clean"))
    assert.matches(
      "%-%-target neon.*\n12 0 56\n$",
      run_in("a Make project", make_command .. " && " .. QEMU .. "build/app")
    )
  end)

  it("serves Meson", function()
    local project = create_project("a Meson project")
    run_in(project, "meson setup build -Doptimization=0")
    check_incremental_builds(project, "ninja -C build")
  end)

  it("serves CMake's FetchContent from a git URL, cross-compiling, and builds no library", function()
    local project = create_project("a foreign project")
    write_file(project .. "/m.onnx", Samples.scaling_model(2))
    write_file(project .. "/layer.yaml", Samples.calling_spec("m.onnx"))
    run_in(
      project,
      ("export CC=aarch64-linux-gnu-gcc CFLAGS='-mcpu=cortex-a53 -flto' && cmake -B build -DOPFORGE_URL=file://%s/remote"):format(
        root
      )
        .. " -DOPFORGE_TAG=$(git -C ../remote rev-parse HEAD) -DCMAKE_SYSTEM_NAME=Linux -DOPFORGE_MAKE_ARGUMENTS=CFLAGS=-O0"
    )
    assert.equal("24 0 112\n", run_in(project, "make -C build >&2 && " .. QEMU .. "build/app"))
    assert.matches("^[^\n]*opf_neon.h\n$", run_in(project, "find build -name opf_neon.h -o -name 'libopforge*'"))
    assert.no.matches("Generating kernels", run_in(project, "cmake build && make -C build"))
    write_file(project .. "/m.onnx", Samples.scaling_model(3))
    assert.equal("36 0 168\n", run_in(project, "make -C build >&2 && " .. QEMU .. "build/app"))
  end)

  it("serves FetchContent from the archive, without ONNX, for a library of several specs", function()
    local project = create_project("library")
    write_file("library/other.yaml", Support.spec({ "x: f32[n]" }, "y = x + 1"))
    write_file(
      "library/main.cpp",
      '#include "k.h"\n#include "layer.h"\nint main() { return k_forward(0) != layer_forward(0); }'
    )
    write_file(
      "library/CMakeLists.txt",
      ([[
        cmake_minimum_required(VERSION 4.4)
        project(several C CXX)
        include(FetchContent)
        FetchContent_Declare(opforge URL %s/%s)
        FetchContent_MakeAvailable(opforge)
        opforge_add_kernels(kernels layer.yaml TARGET neon c)
        opforge_add_kernels(kernels SPEC other.yaml TARGET c DIM n=4 NO_PACK PTHREADPOOL)
        add_executable(app main.cpp)
        target_link_libraries(app kernels)
      ]]):format(root, ARCHIVE)
    )
    run_in(project, "cmake -B build -GNinja -DOPFORGE_ONNX=OFF && ninja -C build && build/app")
    assert.equal("", run_in(project, "find build -name onnx_module.so"))
    run_in(project, "cd build/opforge_kernels/kernels/other-* && test -e opf_pthreadpool.h && ! grep 'int64_t n;' k.h")
  end)

  it("serves Make from a copy of the sources in the project", function()
    local make_command = "make -I ../remote/runtime/install/make OPFORGE_MAKE_ARGUMENTS=ONNX_MODULE="
    assert.matches("\n12 0 56\n$", run_in(create_project("vendoring"), make_command .. " && build/app"))
    assert.matches("up to date", run_in("vendoring", make_command))
  end)
end)
