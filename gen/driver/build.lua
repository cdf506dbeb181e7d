-- A temporary directory in which a program from `runtime/host` runs kernels. Generated kernels are compiled into the
-- program; for the target `library`, a prebuilt program reads the calls from a file.
local Diagnostic = require("gen.support.diagnostic")
local Files = require("gen.support.files")
local Generate = require("gen.generate")
local Harness = require("gen.codegen.harness")
local LibraryTarget = require("gen.library.replay.target")
local List = require("gen.support.list")
local Selection = require("gen.driver.selection")
local SupportHeaders = require("gen.codegen.support_headers")
local Targets = require("gen.target.registry")
local path = require("pl.path")
local quote = require("pl.utils").quote_arg
local tablex = require("pl.tablex")

---@class Build
---@field folder string
---@field steps TimedStep[]? The steps of the last run, for the target `library`.
---@field private command string
---@field private interfaces Interface[]
---@field private threads integer? Set for the target `library`.
local Build = {}
Build.__index = Build

local HOST_SOURCES = {
  run = { "instance.c", "run_main.c" },
  check = { "instance.c", "sample.c", "verify.c", "check_main.c" },
  record = { "instance.c", "sample.c", "verify.c", "record_main.c" },
  bench = { "instance.c", "sample.c", "bench_main.c" },
}

local function get_environment_variable(name)
  return (os.getenv(name) or ""):match("%S.*")
end

local function run_shell(command)
  local pipe = assert(io.popen(command))
  local output = pipe:read("a")
  local ok, exit_kind, code = pipe:close()
  return ok, (output:gsub("%s+$", "")), exit_kind == "signal" and code or (code > 128 and code - 128)
end

---Store the result in a `<close>` variable, which removes the directory.
---@return Build
function Build.new()
  local ok, directory = run_shell("mktemp -d 2>&1")
  return ok and setmetatable({ folder = directory }, Build)
    or Diagnostic.raise("cannot make a temporary folder: %s", directory)
end

-- Penlight's rmtree would follow symbolic links.
function Build:__close()
  run_shell("rm -rf -- " .. quote(self.folder))
end

---@param files table<string, string> The contents of the generated files, by file name.
---@param host_sources string[] File names in `runtime/host`.
---@param target Target
---@param options {threads: integer}
function Build:compile(files, host_sources, target, options)
  local directory = self.folder
  local is_unsupported, emulator =
    not Targets.is_supported_by_host(target), get_environment_variable("OPFORGE_EMULATOR")
  local is_emulated = is_unsupported
    and not emulator
    and target.emulation
    and Targets.is_supported_by_host(assert(target.base))
  is_unsupported = is_unsupported and not is_emulated
  if is_emulated then
    io.stderr:write(("opforge: this processor lacks %s, so its intrinsics are emulated\n"):format(target.name))
  elseif is_unsupported and not emulator then
    Diagnostic.raise("this processor cannot run the target %s; set OPFORGE_EMULATOR to a command that can", target.name)
  end
  local host_directory, sources = path.join(Files.root, "runtime", "host"), {}
  tablex.update(files, SupportHeaders.get_pthreadpool_files())
  for _, name in ipairs(List.sorted_keys(files)) do
    Files.write(path.join(directory, name), files[name])
    sources[#sources + 1] = name:find("%.c$") and path.join(directory, name) or nil
  end
  for _, name in ipairs(host_sources) do
    sources[#sources + 1] = path.join(host_directory, name)
  end
  -- As in Make, CC and CFLAGS are unquoted, so the shell splits them.
  local command = {
    get_environment_variable("CC")
      or is_unsupported and target.architecture and target.architecture .. "-linux-gnu-gcc"
      or "cc",
    is_emulated and "-include " .. quote(path.join(host_directory, target.emulation)) or "",
    is_unsupported and "-O2" or "-O2 -march=native",
    "-D_DEFAULT_SOURCE",
    get_environment_variable("CFLAGS") or "",
    quote({
      "-iquote",
      directory,
      "-Xassembler",
      "-I" .. directory,
      "-iquote",
      host_directory,
      "-o",
      path.join(directory, "program"),
    }),
    quote(sources),
    target.libraries or "",
    options.threads > 1 and ("-DOPF_THREADS=%d -lpthreadpool -pthread"):format(options.threads) or "",
    "-lm 2>&1",
  }
  local ok, output = run_shell(table.concat(command, " "))
  if not ok then
    Diagnostic.raise("the C compiler failed:\n%s", output)
  end
  self.command = ("exec %s %s"):format(is_unsupported and emulator or "", quote(path.join(directory, "program")))
end

-- Each instruction set has a separate `bench` program, which measures the peak FLOP/s of that instruction set.
local function get_prebuilt_command(directory, program_name)
  local programs = List.filter_map(Targets.names, function(name)
    local program =
      path.join(Files.root, "out", "lib", "host", program_name == "bench" and "bench-" .. name or program_name)
    return Targets.is_supported_by_host(Targets.get(name)) and path.exists(program) and program or nil
  end)
  return ("export OPFORGE_CALLS=%s; exec %s"):format(
    quote(path.join(directory, "calls")),
    quote(programs[1] or Diagnostic.raise("the target library needs libopforge, which `make library` builds"))
  )
end

---@param program_name "run"|"check"|"record"|"bench"
---@param interfaces Interface[]
---@param options Options
---@param files table<string, string>? Replaces the default sources and harness of `interfaces`.
function Build:load(program_name, interfaces, options, files)
  local target = interfaces[1].plan.target
  self.interfaces = interfaces
  if target == LibraryTarget.target then
    self.command, self.threads = get_prebuilt_command(self.folder, program_name), options.threads
  else
    files = files
      or tablex.update(Generate.emit_files(interfaces), { ["opf_harness.c"] = Harness.emit_source(interfaces) })
    self:compile(files, HOST_SOURCES[program_name], target, options)
  end
end

---@param arguments string[] The program's arguments, before the sizes.
---@param sizes table<string, integer>? The size values for the loaded kernels.
---@return boolean? ok, string output
function Build:run(arguments, sizes)
  if sizes and self.threads then
    local programs = List.map(self.interfaces, function(interface)
      local text
      text, self.steps = LibraryTarget.serialize_program(interface, sizes, self.threads)
      return text
    end)
    LibraryTarget.write(path.join(self.folder, "calls"), programs)
  end
  arguments = List.concat(arguments, sizes and Selection.format_sizes(self.interfaces[1].plan.kernel, sizes) or {})
  local ok, output, signal = run_shell(("%s %s 2>&1"):format(self.command, quote(arguments)))
  return ok, signal and ("it was ended by signal %d %s"):format(signal, output) or output
end

return Build
