-- Reads and writes one kernel's golden. docs/goldens.md specifies the format, which every later release must read.
local DType = require("gen.ir.dtype")
local Diagnostic = require("gen.support.diagnostic")
local Files = require("gen.support.files")
local List = require("gen.support.list")
local StoredTensor = require("gen.golden.stored_tensor")
local Values = require("gen.golden.values")
local dir = require("pl.dir")
local path = require("pl.path")
local stringx = require("pl.stringx")
local tablex = require("pl.tablex")
local url = require("pl.url")

local Format = {}

---@class Golden
---@field spec string Its owner, as gen/driver/owner.lua defines that.
---@field kernel string
---@field target string[]
---@field blas boolean?
---@field no_pack boolean?
---@field dim {name: string, value: integer}[] The static sizes.
---@field size {name: string, value: integer}[] The dynamic sizes.
---@field steps integer? The training step count: nil if the kernel has no training, 0 if it was not recorded.
---@field tensors StoredTensor[]
---@field sources table<string, string> The contents, by file name.
---@field corrupt_sources string[]? The names of the sources that were modified or deleted after recording.

local VERSION, INDEX_FILE, NUMBERS_FILE, VALUES_PER_LINE = 2, "golden.txt", "numbers.txt", 8

local function percent_encode(name, unsafe_pattern)
  return (name:gsub(unsafe_pattern, function(byte)
    return ("%%%02X"):format(byte:byte())
  end))
end

local function encode_name(name)
  return percent_encode(name, "[^%w_.:/#-]")
end

local function format_rows(type_name, values)
  return List.build(math.ceil(#values / VALUES_PER_LINE), function(row)
    local texts = List.map(List.slice(values, (row - 1) * VALUES_PER_LINE + 1, row * VALUES_PER_LINE), function(value)
      return Values.format_value(type_name, value)
    end)
    return "  " .. table.concat(texts, " ")
  end)
end

local function format_numbers(tensors)
  local lines = {}
  for _, tensor in ipairs(tensors) do
    lines[#lines + 1] = ("%s %s %s[%s]%s%s"):format(
      tensor.stage,
      encode_name(tensor.name),
      tensor.type,
      table.concat(tensor.shape, ","),
      tensor.tolerance and (" %s=%.2e"):format(tensor.is_scaled and "scaled" or "within", tensor.tolerance) or "",
      tensor.run and (" run=%d checksum=%s"):format(tensor.run, tensor.checksum) or ""
    )
    List.extend(lines, format_rows(tensor.type, tensor.values))
    List.extend(
      lines,
      tensor.sums and List.concat({ "sums" }, format_rows(StoredTensor.get_sum_type(tensor), tensor.sums)) or {}
    )
    for _, block in ipairs(tensor.blocks or {}) do
      lines[#lines + 1] = ("block %s %s"):format(block.checksum, block.parities)
    end
  end
  return table.concat(lines, "\n") .. "\n"
end

local function parse_numbers(text)
  local tensors, values, type_name = {}, {}, "f64"
  for line in text:gmatch("[^\n]+") do
    if line == "sums" then
      values, type_name = {}, StoredTensor.get_sum_type(tensors[#tensors])
      tensors[#tensors].sums = values
    elseif line:find("^block ") then
      local checksum, parities = line:match("^block (%x+) (%x+)$")
      table.insert(tensors[#tensors].blocks, { checksum = checksum, parities = parities })
    elseif line:find("^ ") then
      for number in line:gmatch("%S+") do
        values[#values + 1] = Values.parse(type_name, number)
      end
    else
      local stage, name, declared_type, shape, attributes = line:match("^(%l+) (%S*) (%w+)%[([%d,]*)%](.*)$")
      values, type_name = {}, assert(DType.info[declared_type] and declared_type)
      tensors[#tensors + 1] = {
        stage = stage,
        name = url.unquote(name),
        type = type_name,
        shape = List.map(stringx.split(shape, ","), function(size)
          return tonumber(size)
        end),
        values = values,
        blocks = {},
        tolerance = tonumber(attributes:match(" within=(%S+)") or attributes:match(" scaled=(%S+)") or ""),
        is_scaled = attributes:find(" scaled=") ~= nil,
        run = tonumber(attributes:match(" run=(%d+)") or ""),
        checksum = attributes:match(" checksum=(%x+)"),
      }
    end
  end
  return tensors
end

local function format_index(golden, files)
  local lines = {
    "opforge golden " .. VERSION,
    "spec " .. encode_name(golden.spec),
    "kernel " .. encode_name(golden.kernel),
    "target " .. table.concat(golden.target, ","),
  }
  lines[#lines + 1] = golden.blas and "blas" or nil
  lines[#lines + 1] = golden.no_pack and "no-pack" or nil
  for _, key in ipairs({ "dim", "size" }) do
    for _, pair in ipairs(golden[key]) do
      lines[#lines + 1] = ("%s %s %d"):format(key, encode_name(pair.name), pair.value)
    end
  end
  lines[#lines + 1] = golden.steps and "steps " .. golden.steps or nil
  for _, name in ipairs(List.sorted_keys(files)) do
    lines[#lines + 1] = ("file %s %s"):format(name, Values.compute_checksum(files[name]))
  end
  local text = table.concat(lines, "\n") .. "\n"
  return ("%send %s\n"):format(text, Values.compute_checksum(text))
end

-- Normalizes CRLF to LF, because Git may convert line endings.
local function read_text(directory, name)
  local file = path.join(directory, name)
  return path.isfile(file) and Files.read(file):gsub("\r\n", "\n") or nil
end

local function parse_file_checksums(index)
  local checksums = {}
  for name, checksum in (index or ""):gmatch("\nfile ([%w_]+%.%a+) (%x+)") do
    checksums[name] = checksum
  end
  return checksums
end

---@param root string
---@param kernel string Its name in the spec.
---@return string
function Format.get_directory(root, kernel)
  return path.join(root, percent_encode(kernel, "[^%w_-]"))
end

---@param directory string
---@return string? name The owner of the golden in `directory`, even if that golden is corrupt.
function Format.read_owner(directory)
  local name = (read_text(directory, INDEX_FILE) or ""):match("^opforge golden %d+\nspec (%S+)")
  return name and url.unquote(name)
end

---@param directory string
---@return Golden? golden, string? error_message
function Format.read(directory)
  local index, index_path = read_text(directory, INDEX_FILE), path.join(directory, INDEX_FILE)
  if not index then
    return nil, ("the golden is missing: there is no %s"):format(index_path)
  end
  local version = tonumber(index:match("^opforge golden (%d+)\n") or "")
  local text, checksum = index:match("^(.*\n)end (%x+)\n$")
  if version and version > VERSION then
    return nil,
      ("%s has version %s of the format, but this opforge reads up to %d"):format(index_path, version, VERSION)
  elseif not version or not text or Values.compute_checksum(text) ~= checksum then
    return nil, ("the golden is damaged: %s does not match its checksum"):format(index_path)
  end
  local golden = {
    spec = Format.read_owner(directory),
    kernel = url.unquote(text:match("\nkernel (%S*)")),
    target = stringx.split(text:match("\ntarget (%S+)"), ","),
    blas = text:find("\nblas\n") and true,
    no_pack = text:find("\nno%-pack\n") and true,
    steps = tonumber(text:match("\nsteps (%d+)") or ""),
    dim = {},
    size = {},
    sources = {},
    corrupt_sources = {},
  }
  for key, sizes in pairs({ dim = golden.dim, size = golden.size }) do
    for name, value in text:gmatch("\n" .. key .. " (%S+) (%d+)") do
      table.insert(sizes, { name = url.unquote(name), value = tonumber(value) })
    end
  end
  local checksums, numbers = parse_file_checksums(text), read_text(directory, NUMBERS_FILE)
  if not numbers or Values.compute_checksum(numbers) ~= checksums[NUMBERS_FILE] then
    return nil,
      ("the golden is damaged: %s %s"):format(
        path.join(directory, NUMBERS_FILE),
        numbers and "does not match its checksum" or "is missing"
      )
  end
  golden.tensors = parse_numbers(numbers)
  for _, name in ipairs(List.without(List.sorted_keys(checksums), NUMBERS_FILE)) do
    golden.sources[name] = read_text(directory, name)
    if not golden.sources[name] or Values.compute_checksum(golden.sources[name]) ~= checksums[name] then
      table.insert(golden.corrupt_sources, name)
    end
  end
  return golden
end

---Raises an error if writing `golden` to `directory` would overwrite a file that is not part of a golden.
---@param directory string
---@param golden Golden
function Format.check_overwrite(directory, golden)
  local is_golden_directory = path.exists(path.join(directory, INDEX_FILE))
    or (read_text(directory, NUMBERS_FILE) or ""):find("^%l+ %S* %w+%[[%d,]*%]")
  for _, name in
    ipairs(not is_golden_directory and List.concat({ NUMBERS_FILE }, List.sorted_keys(golden.sources)) or {})
  do
    if (read_text(directory, name) or golden.sources[name]) ~= golden.sources[name] then
      Diagnostic.raise(
        "%s is no part of a golden, so it is left alone; move it, or record elsewhere",
        path.join(directory, name)
      )
    end
  end
end

---@param directory string
---@param golden Golden? Nil removes the golden in `directory`.
---@return Change[]
function Format.plan_changes(directory, golden)
  local files = golden and tablex.union(golden.sources, { [NUMBERS_FILE] = format_numbers(golden.tensors) }) or {}
  local index = golden and format_index(golden, files)
  local names = List.concat(
    List.sorted_keys(tablex.union(parse_file_checksums(read_text(directory, INDEX_FILE)), files)),
    { INDEX_FILE }
  )
  files[INDEX_FILE] = index
  return List.filter_map(names, function(name)
    return read_text(directory, name) ~= files[name] and { name = path.join(directory, name), text = files[name] }
      or nil
  end)
end

---@param root string
---@param kernel_names string[] The names of a spec's kernels.
---@param owners table<string, boolean> The set of owner strings that identify the spec.
---@return string[] directories The spec's goldens whose kernels are not in `kernel_names`.
function Format.find_orphans(root, kernel_names, owners)
  local is_current = List.to_set(List.map(kernel_names, function(kernel)
    return path.basename(Format.get_directory(root, kernel))
  end))
  return List.filter(List.sort_by(path.isdir(root) and dir.getdirectories(root) or {}, tostring), function(directory)
    return not is_current[path.basename(directory)] and owners[Format.read_owner(directory)]
  end)
end

return Format
