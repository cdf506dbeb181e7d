#!/usr/bin/env lua5.4
-- The entry point. out/bin/opforge is a symbolic link to this file; modules are loaded relative to its real path.
local lfs = require("lfs")
local path = require("pl.path")

local script, initial_directory = arg[0], lfs.currentdir()
while path.islink(script) do
  script = path.join(path.dirname(script), lfs.symlinkattributes(script, "target"))
end
-- Resolve `..` with chdir: lexical normalization is wrong if the directory is a symbolic link.
assert(lfs.chdir(path.join(path.dirname(script), "..")))
package.path = lfs.currentdir() .. "/?.lua;" .. package.path
assert(lfs.chdir(initial_directory))

-- Most allocations stay reachable, so frequent garbage collection would free little memory.
collectgarbage("incremental", 400)
os.exit(require("gen.cli.main")(arg))
