-- Writes the sources with which `bench` measures peak performance for the target `library`. Usage: peak.lua DIRECTORY
-- TARGET
local Files = require("gen.support.files")
local Harness = require("gen.codegen.harness")
local SupportHeaders = require("gen.codegen.support_headers")
local Targets = require("gen.target.registry")

local target = Targets.get(arg[2])
local files = SupportHeaders.emit_files(target)
files["peak.c"] = Harness.emit_peak_benchmark(target)
for name, text in pairs(files) do
  Files.write(arg[1] .. "/" .. name, text)
end
