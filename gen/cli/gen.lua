-- `opforge gen`
local Diagnostic = require("gen.support.diagnostic")
local Files = require("gen.support.files")
local Generate = require("gen.generate")
local List = require("gen.support.list")
local Selection = require("gen.driver.selection")
local SupportHeaders = require("gen.codegen.support_headers")
local System = require("gen.support.system")
local Targets = require("gen.target.registry")
local format_depfile = require("gen.driver.depfile")
local tablex = require("pl.tablex")
local update_directory = require("gen.driver.output_directory")

-- Merges all `.c` files into `output_name`, for build systems that need every source name before generation.
local function amalgamate(files, output_name)
  if not output_name:find("^[%w_]+%.c$") then
    Diagnostic.raise("--amalgamate: expected letters, digits or '_' and then '.c', but got '%s'", output_name)
  end
  local sources = {}
  for _, file_name in ipairs(List.sorted_keys(files)) do
    if file_name:find("%.c$") then
      sources[#sources + 1], files[file_name] = files[file_name], nil
    end
  end
  files[output_name] = table.concat(sources, "\n")
end

---@param options Options
local function run_gen(options)
  System.end_on_interrupt()
  local files = Generate.emit_files(List.pluck(Selection.compile_kernels(options), "interface"))
  tablex.update(files, options.pthreadpool and SupportHeaders.get_pthreadpool_files() or {})
  if options.amalgamate then
    amalgamate(files, options.amalgamate)
  end
  update_directory(
    files,
    options,
    options.depfile
      and format_depfile(options.depfile, options.output, List.sorted_keys(files), List.sorted_keys(Files.opened_paths))
  )
  if List.index_of(options.target, "native") then
    print(("On this processor, the target native is %s."):format(Targets.get("native").name))
  end
end

return run_gen
