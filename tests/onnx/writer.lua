-- Writes small ONNX models for the tests, field by field.
local List = require("gen.support.list")

local Onnx = { F32 = 1, I8 = 3, I64 = 7, STRING = 8, F16 = 10, F64 = 11 }

local function encode_varint(value)
  local high_bits = value >> 7
  return string.char(value & 127 | (high_bits ~= 0 and 128 or 0)) .. (high_bits ~= 0 and encode_varint(high_bits) or "")
end

local function encode_field(field_number, value)
  if type(value) == "table" then
    return table.concat(List.map(value, function(item)
      return encode_field(field_number, item)
    end))
  elseif math.type(value) == "float" then
    return encode_varint(field_number << 3 | 5) .. string.pack("<f", value)
  end
  return not value and ""
    or type(value) == "number" and encode_varint(field_number << 3) .. encode_varint(value)
    or encode_varint(field_number << 3 | 2) .. encode_varint(#value) .. value
end

Onnx.field = encode_field

local function encode_message(fields)
  return table.concat(List.build(21, function(field_number)
    return encode_field(field_number, fields[field_number])
  end))
end

function Onnx.floats(values)
  return string.pack("<" .. ("f"):rep(#values), table.unpack(values))
end

-- `data` has one of raw, floats, int32, int64 and external.
function Onnx.tensor(name, type_code, shape, data)
  local external = data.external
    and List.map(List.sorted_keys(data.external), function(key)
      return encode_message({ key, data.external[key] })
    end)
  local fields = { shape, type_code, nil, data.floats, data.int32, nil, data.int64, name, data.raw }
  fields[13], fields[14] = external, external and 1
  return encode_message(fields)
end

function Onnx.sparse(values, indices, shape)
  return encode_message({ values, indices, shape })
end

function Onnx.port(name, shape, type_code)
  local dims = List.map(shape or {}, function(size)
    return encode_message({ type(size) == "number" and size, type(size) == "string" and size })
  end)
  return encode_message({
    name,
    encode_message({ encode_message({ type_code or Onnx.F32, encode_message({ dims }) }) }),
  })
end

local function encode_attribute(name, value)
  local kind = math.type(value) == "float" and { 2, 1, value }
    or type(value) == "number" and { 3, 2, value }
    or type(value) == "string" and { 4, 3, value }
    or value.graph and { 6, 5, value.graph }
    or value.reference and { 21, 1, value.reference }
    or { 8, 7, value }
  return encode_message({ name, [kind[1]] = kind[3], [20] = kind[2] })
end

local function encode_attributes(values)
  return List.map(List.sorted_keys(values or {}), function(name)
    return encode_attribute(name, values[name])
  end)
end

function Onnx.node(op, inputs, outputs, values)
  local domain, name = op:match("^(.*)%.(.*)$")
  return encode_message({ inputs, outputs, nil, name or op, encode_attributes(values), nil, domain })
end

function Onnx.graph(graph)
  local outputs = List.map(graph.outputs, function(name)
    return encode_message({ name })
  end)
  return encode_message({
    graph.nodes,
    "g",
    [5] = graph.weights,
    [11] = graph.inputs,
    [12] = outputs,
    [15] = graph.sparse,
  })
end

function Onnx.own_function(op, inputs, outputs, nodes, defaults)
  local domain, name = op:match("^(.*)%.(.*)$")
  return encode_message({
    name,
    [4] = inputs,
    [5] = outputs,
    [7] = nodes,
    [10] = domain,
    [11] = encode_attributes(defaults),
  })
end

function Onnx.model(graph)
  local model = encode_message({ 8, [7] = Onnx.graph(graph), [8] = encode_message({ "", graph.opset or 17 }) })
  return model .. encode_field(25, graph.functions)
end

return Onnx
