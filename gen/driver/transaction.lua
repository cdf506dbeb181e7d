-- Changes several files, all or none. Each is first written to a temporary file next to its destination, so that a
-- full disk or an interrupt leaves the old files intact.
local Diagnostic = require("gen.support.diagnostic")
local Files = require("gen.support.files")
local System = require("gen.support.system")
local lfs = require("lfs")
local path = require("pl.path")

---@class Change
---@field name string
---@field text string? The new contents; nil removes the file.

local Transaction = {}

local TEMPORARY_SUFFIX = ".opforge-new-"

-- A pipe or a device is written directly: it has no contents to preserve, and a rename would replace it.
local function is_stream(name)
  return (lfs.attributes(name, "mode") or "file") ~= "file"
end

local function remove_staged_files(staged)
  for _, file in pairs(staged) do
    os.remove(file.temporary)
  end
end

---@param changes Change[] Applied in order.
function Transaction.apply_changes(changes)
  for _, change in ipairs(changes) do
    if change.text and is_stream(change.name) then
      Files.write(change.name, change.text)
    end
  end
  local _ <close> = System.hold_signals()
  local staged <close> = setmetatable({}, { __close = remove_staged_files })
  for _, change in ipairs(changes) do
    if change.text and not is_stream(change.name) then
      local temporary, destination = System.stand_in(change.name, TEMPORARY_SUFFIX)
      staged[change] =
        { temporary = temporary or Diagnostic.raise("cannot write %s", destination), destination = destination }
      Files.write(staged[change].temporary, change.text, change.name)
    end
  end
  if System.is_interrupted() then
    Diagnostic.raise("interrupted")
  end
  for _, change in ipairs(changes) do
    local file = staged[change]
    if file then
      local ok, error_message = os.rename(file.temporary, file.destination)
      staged[change] = not ok and Diagnostic.raise("cannot write %s: %s", change.name, error_message) or nil
    elseif not change.text then
      os.remove(change.name)
    end
  end
end

-- Removes the temporary files that a killed process left in `directory`.
local function remove_stale_temporaries(directory)
  for name in lfs.dir(directory) do
    if name:sub(-#TEMPORARY_SUFFIX - 6, -7) == TEMPORARY_SUFFIX then
      os.remove(path.join(directory, name))
    end
  end
end

---Creates `directory` and its missing parents.
---@param directory string
---@return table guard Closing it removes the created directories that are still empty.
function Transaction.create_directories(directory)
  local created_directories = {}
  local function create_directory(name)
    if not path.isdir(name) and name ~= "" then
      create_directory(path.dirname(name))
      local ok, error_message = lfs.mkdir(name)
      created_directories[#created_directories + 1] = ok and name or nil
      -- `mkdir` also fails if a concurrent process created the directory, which is not an error.
      if not path.isdir(name) then
        Diagnostic.raise(
          "cannot make the folder %s: %s",
          directory,
          path.exists(name) and "a file is in the way" or error_message
        )
      end
    end
  end
  create_directory(directory ~= "" and directory or Diagnostic.raise("the name of the folder to write to is empty"))
  return setmetatable({}, {
    __close = function()
      for index = #created_directories, 1, -1 do
        lfs.rmdir(created_directories[index])
      end
    end,
  })
end

---Creates `directory` if it is missing, and applies the planned changes while holding an exclusive lock on it.
---@param directory string
---@param plan_changes fun(): Change[] Called with the lock held, so it may read the directory.
function Transaction.apply_in_directory(directory, plan_changes)
  local _ <close> = Transaction.create_directories(directory)
  local lock <close> = System.lock(directory)
  local changes = plan_changes()
  if lock then
    remove_stale_temporaries(directory)
  end
  Transaction.apply_changes(changes)
end

return Transaction
