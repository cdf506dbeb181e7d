-- Identifies the spec that wrote the files of an output directory, so that no other spec replaces or deletes them.
--
-- An owner is the spec's path relative to that directory, such as `../encoder/model.yaml`. If their only common
-- ancestor is the root, that would expose an absolute path, so the spec's directory is hashed: `#5be1.../model.yaml`.
-- Owners stored by release 0.1.0 consist of the file name only.
local Diagnostic = require("gen.support.diagnostic")
local List = require("gen.support.list")
local System = require("gen.support.system")
local hash_text = require("gen.support.hash")
local path = require("pl.path")
local utils = require("pl.utils")

local Owner = {}

local function split_real_path(directory)
  return utils.split(assert(System.resolve_path(directory)):sub(2), "/")
end

---@param spec_path string
---@param output_directory string Need not exist, in which case no stored owner equals the result.
---@return string
function Owner.identify(spec_path, output_directory)
  if not path.isdir(output_directory) then
    return ""
  end
  local from, to = split_real_path(output_directory), split_real_path(path.join(path.dirname(spec_path), "."))
  local shared_count = 0
  while from[shared_count + 1] and from[shared_count + 1] == to[shared_count + 1] do
    shared_count = shared_count + 1
  end
  local directory = ("../"):rep(#from - shared_count) .. table.concat(List.slice(to, shared_count + 1), "/")
  directory = shared_count == 0 and ("#%016x"):format(hash_text(directory)) or directory == "" and "." or directory
  return path.join(directory, path.basename(spec_path))
end

---Returns whether `stored_owner` is exactly the base name of `owner`.
---@param stored_owner string
---@param owner string
---@return boolean
function Owner.matches_by_name(stored_owner, owner)
  return stored_owner == path.basename(owner)
end

---Rejects the replacement of another spec's file, unless that spec has moved or `options.replace` is set.
---@param file string
---@param stored_owner string
---@param options Options
function Owner.check_replacement(file, stored_owner, options)
  local is_gone = stored_owner:find("^[^#].*/") and not path.exists(path.join(options.output, stored_owner))
  if not (is_gone or options.replace) then
    Diagnostic.raise(
      "%s belongs to another spec, %s; rename a kernel, write to another directory, or give --replace",
      file,
      stored_owner
    )
  end
  io.stderr:write(("opforge: %s, which %s wrote, is replaced\n"):format(file, stored_owner))
end

return Owner
