-- Known-answer tests for edge cases, independent of the op table: computed by hand or by PyTorch in float64.
-- `inputs` holds the inputs and output gradients; `expected` holds the outputs, input gradients and status.
local List = require("gen.support.list")

local KnownAnswers = { all = {} }

function KnownAnswers.i32(values)
  values.type = "i32"
  return values
end

function KnownAnswers.filled(value, ...)
  return { shape = { ... }, fill = value }
end

function KnownAnswers.add(body, inputs, expected)
  table.insert(KnownAnswers.all, { body = body, given = inputs, wanted = expected })
end

-- Repeats the values, so that they pass through every lane of full vectors, and through the tail.
function KnownAnswers.elementwise(body, inputs, expected)
  for _, tensors in ipairs({ inputs, expected }) do
    for name, values in pairs(tensors) do
      tensors[name] = List.build(13 * #values, function(index)
        return values[(index - 1) % #values + 1]
      end)
      tensors[name].type = values.type
    end
  end
  KnownAnswers.add(body, inputs, expected)
end

return KnownAnswers
