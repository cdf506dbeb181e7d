-- Accumulates indented lines of C.
---@class CodeWriter
---@field lines string[]
---@field depth integer
---@field private top integer
local CodeWriter = {}
CodeWriter.__index = CodeWriter

---@return CodeWriter
function CodeWriter.new()
  return setmetatable({ lines = {}, depth = 1, top = 0 }, CodeWriter)
end

---@param format string
function CodeWriter:line(format, ...)
  self.lines[#self.lines + 1] = ("  "):rep(self.depth) .. format:format(...)
end

---@param format string
function CodeWriter:line_at_top(format, ...)
  self.top = self.top + 1
  table.insert(self.lines, self.top, "  " .. format:format(...))
end

---Writes `head { ... }`, followed by `else { ... }` if `else_body` is not nil.
---@param head string
---@param body function
---@param else_body function?
function CodeWriter:block(head, body, else_body)
  self:line("%s{", head == "" and "" or head .. " ")
  for index, write_branch in ipairs({ body, else_body }) do
    if index == 2 then
      self:line("} else {")
    end
    self.depth = self.depth + 1
    write_branch()
    self.depth = self.depth - 1
  end
  self:line("}")
end

---@return string
function CodeWriter:text()
  return table.concat(self.lines, "\n")
end

return CodeWriter
