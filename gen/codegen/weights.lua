-- Serializes a model's weights to one binary file, and emits the C that looks them up. docs/onnx.md has the format.
local Arena = require("gen.schedule.memory.arena")
local ConstantFolding = require("gen.ir.constant_folding")
local DType = require("gen.ir.dtype")
local Files = require("gen.support.files")
local Identifiers = require("gen.support.identifiers")
local List = require("gen.support.list")
local Template = require("gen.support.template")

local Weights = {}

Weights.MAGIC = "opforge weights1"
local HEADER_BYTES, ENTRY_BYTES = 32, 32

local packed_models = setmetatable({}, { __mode = "k" })

local function hash_bytes(bytes)
  return require("gen.support.onnx_module").hash(bytes)
end

-- Returns 0 for a weight that is too large to have been constant-folded into the code.
local function get_content_hash(weight)
  return #weight.bytes <= ConstantFolding.MAX_ELEMENTS * DType.info[weight.type].bytes and hash_bytes(weight.bytes) | 1
    or 0
end

local function pack_model(model)
  if not packed_models[model] then
    local chunks, entries, size = { "" }, {}, Arena.align_size(HEADER_BYTES + ENTRY_BYTES * #model.weights)
    for _, weight in ipairs(model.weights) do
      entries[#entries + 1] = { weight.key, get_content_hash(weight), size, #weight.bytes }
      List.extend(chunks, { weight.bytes, ("\0"):rep(-#weight.bytes % 64) })
      size = size + Arena.align_size(#weight.bytes)
    end
    table.sort(entries, function(a, b)
      return math.ult(a[1], b[1])
    end)
    local header = Weights.MAGIC
      .. string.pack("<i8i8", size, #entries)
      .. table.concat(List.map(entries, function(entry)
        return string.pack("<i8i8i8i8", table.unpack(entry))
      end))
    chunks[1] = header .. ("\0"):rep(-#header % 64)
    local bytes = table.concat(chunks)
    packed_models[model] = { bytes = bytes, symbol = ("opf_weights_%016x"):format(hash_bytes(bytes)) }
  end
  return packed_models[model]
end

---@param model OnnxModel
---@return string name The name of the weight file if it is not embedded.
function Weights.get_file_name(model)
  return Identifiers.sanitize(model.name) .. ".weights"
end

---Emits the C that opens the models' weight files and declares a pointer to each of `weights`.
---@param interface Interface
---@param weights Weight[]
---@param names Identifiers
---@param folded_weights Weight[] Constant-folded weights. The file must contain the same values.
---@return string text, table<Weight, string> locals
function Weights.emit_lookups(interface, weights, names, folded_weights)
  local lines, file_variables, locals = {}, {}, {}
  local function add_line(format, ...)
    lines[#lines + 1] = "  " .. format:format(...) .. "\n"
  end
  local function format_lookup(weight, content_hash)
    local model = assert(weight.model)
    if not file_variables[model] then
      local member, packed = "a->" .. interface.weight_members[model], pack_model(model)
      file_variables[model] = names:allocate("file")
      add_line(
        "const opf_weights %s = %s;",
        file_variables[model],
        interface.embeds_weights
            and ("%s ? (opf_weights){%s, %s_size} : (opf_weights){%s, %d}"):format(
              member,
              member,
              member,
              packed.symbol,
              #packed.bytes
            )
          or ("{%s, %s_size}"):format(member, member)
      )
    end
    return ("opf_weight(%s, 0x%016xU, 0x%xU, %d)"):format(
      file_variables[model],
      weight.key,
      content_hash,
      #weight.bytes
    )
  end
  local null_checks = List.map(List.unique(weights), function(weight)
    locals[weight] = names:allocate(weight.name .. "_data")
    local override = interface.names[weight]
      and ("a->%s ? a->%s : "):format(interface.names[weight], interface.names[weight])
    add_line(
      "const %s *%s = %s%s;",
      DType.info[weight.type].c,
      locals[weight],
      override or "",
      format_lookup(weight, 0)
    )
    return "!" .. locals[weight]
  end)
  for _, weight in ipairs(List.unique(folded_weights)) do
    null_checks[#null_checks + 1] = file_variables[weight.model]
        and "!" .. format_lookup(weight, get_content_hash(weight))
      or nil
  end
  if #null_checks > 0 then
    add_line("if (%s) {\n    return OPF_BAD_WEIGHTS;\n  }", table.concat(null_checks, "\n      || "))
  end
  return table.concat(lines), locals
end

---@param model OnnxModel
---@return string
function Weights.get_symbol(model)
  return pack_model(model).symbol
end

---@param interface Interface
---@return table<string, string> files The contents by file name.
function Weights.emit_files(interface)
  local files = {}
  for _, model in ipairs(interface.models) do
    local packed = pack_model(model)
    local name = interface.embeds_weights and packed.symbol .. ".weights" or Weights.get_file_name(model)
    files[name], files["opf_weights.h"] = packed.bytes, Files.read_installed("runtime/kernel/opf_weights.h")
    files[packed.symbol .. ".c"] = interface.embeds_weights
        and Template.render_file("weights.c", { symbol = packed.symbol, file = name })
      or nil
  end
  return files
end

return Weights
