-- File input and output, with diagnostics that include the path.
local Diagnostic = require("gen.support.diagnostic")
local path = require("pl.path")

local Files = {}

---The directory that contains `ops.yaml`, `gen/`, `templates/` and `runtime/`.
Files.root = path.normpath(path.abspath(assert(package.searchpath("gen.support.files", package.path))) .. "/../../..")

---The set of paths that `Files.read` has opened.
---@type table<string, true>
Files.opened_paths = {}

local function read_file(file_path, limit, offset)
  local file <close>, error_message = io.open(file_path, "rb")
  if not file then
    Diagnostic.raise("cannot read %s", error_message)
  end
  ---@cast file -nil
  if offset then
    file:seek("set", offset)
  end
  local text, read_error = file:read(limit or "a")
  return text or (read_error and Diagnostic.raise("cannot read %s: %s", file_path, read_error)) or ""
end

---@param file_path string
---@param limit integer? Maximum number of bytes to read.
---@param offset integer? Byte offset of the first byte to read.
---@return string
function Files.read(file_path, limit, offset)
  Files.opened_paths[file_path] = true
  return read_file(file_path, limit, offset)
end

---@param file_path string
---@param text string
---@param display_name string? Replaces `file_path` in the diagnostic for a failed write.
function Files.write(file_path, text, display_name)
  local file, error_message = io.open(file_path, "wb")
  if file then
    error_message = select(2, file:write(text))
    error_message = select(2, file:close()) or error_message
    error_message = error_message and (display_name or file_path) .. ": " .. error_message
  end
  if error_message then
    Diagnostic.raise("cannot write %s", error_message)
  end
end

---@param file_path string Relative to `Files.root`.
---@return string
function Files.read_installed(file_path)
  return read_file(path.join(Files.root, file_path))
end

---Loads `runtime/host/NAME_module.c`, which `make command` builds.
---@param name string
---@param description string
---@return any
function Files.load_native_module(name, description)
  local library_path = ("%s/out/lib/%s/%s_module.so"):format(Files.root, name, name)
  local open_module, error_message = package.loadlib(library_path, ("luaopen_%s_module"):format(name))
  return open_module and open_module()
    or Diagnostic.raise("%s is not built; run `make command` (%s)", description, error_message)
end

return Files
