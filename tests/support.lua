-- Shared by the busted specs.
local Files = require("gen.support.files")
local Generate = require("gen.generate")
local List = require("gen.support.list")
local Npy = require("gen.frontend.parse.npy")
local Plan = require("gen.schedule.plan")
local Spec = require("gen.frontend.parse.spec")
local Targets = require("gen.target.registry")
local dir = require("pl.dir")
local quote = require("pl.utils").quote_arg
local verify_ir = require("gen.ir.verifier")

local Support = {}

-- The body starts on line 5 plus the number of inputs, at column 7.
function Support.spec(inputs, body, extra_yaml)
  local lines = List.map(inputs, function(input)
    return "      " .. input .. "\n"
  end)
  local text = "kernels:\n  k:\n    inputs:\n%s    body: |\n      %s\n    outputs: [y]\n%s\n"
  return text:format(table.concat(lines), body:gsub("\n", "\n      "), ((extra_yaml or ""):gsub("[^\n]+", "    %0")))
end

function Support.interface(text, target, dims)
  local spec = Spec.parse(text, "k.yaml")
  return Generate.build_interface(spec, spec.kernels[1], Targets.get(target or "avx2"), "k", { dims = dims }, verify_ir)
end

function Support.source(text, target)
  return Generate.emit_files({ Support.interface(text, target) })["k.c"]
end

function Support.steps(text, entry)
  return Plan.list_nests(Support.interface(text):entry(entry or "forward").steps)
end

function Support.families(text, entry)
  return table.concat(List.pluck(Support.steps(text, entry), "family"), " ")
end

function Support.refusal(text)
  local ok, diagnostic = pcall(Support.source, text)
  assert(not ok, "the spec was accepted")
  return tostring(diagnostic)
end

local Directory = {}
Directory.__index = Directory

function Support.folder()
  local base = assert(io.popen("mktemp -d")):read("l")
  local directory = setmetatable({ base = base, path = base .. "/it's a folder" }, Directory)
  assert(dir.makepath(directory.path))
  return directory
end

-- Returns a directory that is new and empty in each test. busted's hooks are parameters because only specs see them.
function Support.folder_for_each(before_each, after_each)
  local directory = setmetatable({}, Directory)
  before_each(function()
    local new_directory = Support.folder()
    directory.base, directory.path = new_directory.base, new_directory.path
  end)
  after_each(function()
    directory:remove()
  end)
  return directory
end

-- Penlight's rmtree follows symbolic links.
function Directory:remove()
  assert(os.execute("rm -rf " .. quote(self.base)))
end

function Directory:write(name, text)
  Files.write(self.path .. "/" .. name, text)
end

function Directory:read(name)
  local ok, text = pcall(Files.read, self.path .. "/" .. name)
  return ok and text or nil
end

function Directory:save(name, shape, values)
  self:write(name, Npy.encode("f32", shape, string.pack(("f"):rep(#values), table.unpack(values))))
end

function Directory:load(name)
  local array = Npy.read(self.path .. "/" .. name)
  local values = { string.unpack(("f"):rep(#array.data // 4), array.data) }
  return List.slice(values, 1, #values - 1), array.shape
end

-- In `command`, `opforge` resolves to out/bin/opforge.
function Directory:shell(command)
  local command_line = ("cd %s && PATH=%s:$PATH && { %s; } 2>.errors"):format(
    quote(self.path),
    quote(Files.root .. "/out/bin"),
    command
  )
  local pipe = assert(io.popen(command_line))
  local output = pipe:read("a")
  return select(3, pipe:close()), output, self:read(".errors")
end

function Directory:succeeds(command)
  local status, output, errors = self:shell(command)
  assert(status == 0, errors)
  return output
end

function Directory:fails(expected_status, command)
  local status, _, errors = self:shell(command)
  assert(status == expected_status and not errors:find("traceback"), ("it ended with %d: %s"):format(status, errors))
  return errors
end

return Support
