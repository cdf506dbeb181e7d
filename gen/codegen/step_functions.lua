-- Emits one C function for each step of a plan. Steps whose code differs only in identifiers share a function.
local Code = require("gen.codegen.code")
local DType = require("gen.ir.dtype")
local Graph = require("gen.ir.graph")
local Identifiers = require("gen.support.identifiers")
local List = require("gen.support.list")
local Plan = require("gen.schedule.plan")
local Size = require("gen.ir.size")
local Targets = require("gen.target.registry")
local compute_structural_key = require("gen.ir.structural_key")

---@class StepFunction
---@field name string
---@field number integer The zero-based index of the function.
---@field comment string
---@field parameters string
---@field body string

---@class StepFunctions
---@field functions StepFunction[]
---@field private prefix string
---@field private target Target
---@field private by_canonical_text table<string, StepFunction>
---@field private by_structure table<string, {step_function: StepFunction, arguments: any[], objects: table[]}>
local StepFunctions = {}
StepFunctions.__index = StepFunctions

---@param prefix string
---@param target Target
---@return StepFunctions
function StepFunctions.new(prefix, target)
  return setmetatable(
    { prefix = prefix, target = target, functions = {}, by_canonical_text = {}, by_structure = {} },
    StepFunctions
  )
end

---@param step Step
---@return string
function StepFunctions.describe_step(step)
  return #step.origins > 0 and table.concat(step.origins, "; ") or "copy of " .. step.stores[1].tensor.name
end

local function canonicalize_names(text, names)
  local placeholders = {}
  for index, name in ipairs(names) do
    placeholders[name] = "@" .. index
  end
  return (text:gsub("[%w_]+", placeholders))
end

---@private
---@param step Step
---@return StepFunction function, any[] tensors_and_sizes
function StepFunctions:emit_function(step)
  local code, device = Code.new(self.target, step.isa or self.target.scalar), self.target.device
  local is_written = List.to_set((Plan.list_accessed_tensors(step)))
  for _, store in ipairs(step.stores) do
    code:name(store.tensor)
  end
  Targets.get_template(self.target, step.family)(code, step)
  local body = code.out:text()
  local arguments = List.sort_by(
    List.filter(code.parameters, function(parameter)
      return body:find("%f[%w_]" .. code.bound[parameter] .. "%f[^%w_]")
    end),
    function(parameter)
      return is_written[parameter] and 0 or Graph.is_tensor(parameter) and 1 or 2
    end
  )
  local pointer_declarations = {}
  local parameters = table.concat(
    List.map(arguments, function(parameter)
      local name = code.bound[parameter]
      if not Graph.is_tensor(parameter) then
        return "int64_t " .. name
      end
      local pointer_type = ("%s%s *"):format(is_written[parameter] and "" or "const ", DType.info[parameter.type].c)
      if not device then
        return pointer_type .. "restrict " .. name
      end
      -- Many tensors share one buffer, so each is passed as a buffer and a byte offset.
      local buffer, offset = code.names:allocate(name .. "_buffer"), code.names:allocate(name .. "_offset")
      pointer_declarations[#pointer_declarations + 1] = ("  __global %srestrict %s = (__global %s)(%s + %s);\n"):format(
        pointer_type,
        name,
        pointer_type,
        buffer,
        offset
      )
      return ("__global uchar *%s, int64_t %s"):format(buffer, offset)
    end),
    ", "
  )
  body = table.concat(pointer_declarations) .. body
  local canonical_text = canonicalize_names(parameters .. body, code.names.given)
  if not self.by_canonical_text[canonical_text] then
    local name = ("%s_%s_%d"):format(self.prefix, step.family, #self.functions + 1)
    local step_function = {
      name = name,
      number = #self.functions,
      comment = Identifiers.escape_comment(StepFunctions.describe_step(step)),
      parameters = #arguments > 0 and parameters or "void",
      body = body,
    }
    self.by_canonical_text[canonical_text], self.functions[#self.functions + 1] = step_function, step_function
  end
  return self.by_canonical_text[canonical_text], arguments
end

---Returns the function for `step`. It is emitted only if no earlier step has the same structure.
---@param step Step
---@return StepFunction function, any[] tensors_and_sizes
function StepFunctions:add(step)
  local key, objects = compute_structural_key(step)
  local emitted = self.by_structure[key]
  if not emitted then
    local step_function, arguments = self:emit_function(step)
    self.by_structure[key] = { step_function = step_function, arguments = arguments, objects = objects }
    return step_function, arguments
  end
  local counterparts = {}
  for index, object in ipairs(emitted.objects) do
    counterparts[object] = objects[index]
  end
  local arguments = List.map(emitted.arguments, function(argument)
    return Graph.is_tensor(argument) and assert(counterparts[argument])
      or Size.map(argument, function(atom)
        return counterparts[atom]
      end)
  end)
  return emitted.step_function, arguments
end

return StepFunctions
