-- `opforge golden`

---@param options Options
local function run_golden(options)
  require("gen.golden." .. options.action)(options)
end

return run_golden
