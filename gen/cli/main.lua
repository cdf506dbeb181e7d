-- The command line: parses it, runs a command, and converts a diagnostic to a message and an exit status.
local Diagnostic = require("gen.support.diagnostic")
local List = require("gen.support.list")
local Targets = require("gen.target.registry")
local argparse = require("argparse")
local stringx = require("pl.stringx")

---@class Options
---@field command string
---@field spec string
---@field target string[]
---@field no_pack boolean?
---@field blas boolean?
---@field kernel string?
---@field name string?
---@field weights ("embed"|"file")?
---@field dim {name: string, value: integer}[]
---@field size {name: string, value: integer}[]
---@field output string
---@field replace boolean?
---@field depfile string?
---@field amalgamate string?
---@field inputs {name: string, value: string}[]
---@field outputs {name: string, value: string}[]
---@field train integer?
---@field threads integer
---@field pthreadpool boolean?
---@field seed integer
---@field json boolean?
---@field dot boolean?
---@field dump_ir boolean?
---@field seconds number
---@field op string?
---@field action ("record"|"check")? What `golden` does.
---@field folder string
---@field whole boolean?
---@field exact boolean?
---@field same_source boolean?
---@field junit string?

local function create_integer_parser(min, max)
  return function(text)
    local number = text:match("^%d+$") and math.tointeger(tonumber(text))
    return number and number >= min and number <= (max or (1 << 40)) and number or nil,
      ("expected a whole number from %d to %s, but got '%s'"):format(min, max or "2^40", text)
  end
end

local function create_pair_parser(form, convert)
  return function(text)
    local name, value = text:match("^([^=]+)=(.+)$")
    local error_message = ("expected %s, but got '%s'"):format(form, text)
    if name and convert then
      value, error_message = convert(value)
    end
    return value and { name = name, value = value }, error_message
  end
end

local function create_target_parser(valid_names)
  return function(text)
    local names = stringx.split(text, ",")
    if List.index_of(names, "library") and not List.index_of(valid_names, "library") then
      return nil, "the target library generates no code, so it is only for commands that run a kernel"
    elseif List.index_of(names, "library") and #names > 1 then
      return nil, "the target library cannot be part of a list"
    end
    local unknown = List.find(names, function(name)
      return not List.index_of(valid_names, name)
    end)
    return not unknown and names[1] and names or nil,
      ("unknown target '%s'; expected one of %s"):format(unknown or text, table.concat(valid_names, ", "))
  end
end

local function add_spec_command(parser, name, summary)
  local targets = List.concat({ "native" }, Targets.names, (name == "gen" or name == "explain") and {} or { "library" })
  local command = parser:command(name, summary)
  command:argument("spec", "A YAML file of kernels, or an ONNX model.")
  command:option(
    "--target",
    table.concat(targets, ", ") .. ", or a list of them.",
    "native",
    create_target_parser(targets)
  )
  command:flag("--no-pack", "Reads weights where they lie, as from flash.")
  command:flag("--blas", "Leaves large matrix products to OpenBLAS.")
  command:option("--kernel", "One kernel of several.")
  command:option("--name", "The C name of an ONNX model.")
  command
    :option("--dim", "Compiles a run-time size in.")
    :argname("NAME=N")
    :count("*")
    :convert(create_pair_parser("NAME=N", create_integer_parser(0)))
  if name ~= "gen" then
    command
      :option("--size", "Gives a run-time size its value.")
      :argname("NAME=N")
      :count("*")
      :convert(create_pair_parser("NAME=N", create_integer_parser(0)))
    command:option("--threads", "How many threads run a kernel.", "1", create_integer_parser(1, 1024))
  end
  return command
end

local function add_seed_option(command)
  command:option("--seed", "Decides the input and the sizes.", "1", create_integer_parser(0))
  return command
end

local function add_output_options(command)
  command:option("-o --output", "The directory to write to."):count(1)
  command:flag("--replace", "Overwrites what another spec has written there for a kernel of the same name.")
end

local function add_golden_command(parser)
  local golden = parser:command("golden", "Stores what a spec generates and computes, or compares with that.")
  golden:command_target("action")
  local record =
    add_seed_option(add_spec_command(golden, "record", "Stores the source, and seeded inputs with their results."))
  add_output_options(record)
  record:flag("--whole", "Stores every value of large tensors too.")
  local check = add_spec_command(golden, "check", "Compares the source and the results with those that were stored.")
  check:argument("folder", "Where they were stored.")
  check:flag("--exact", "Asks for the same bits and the same source.")
  check:flag("--same-source", "Asks for the same source, with numbers within their bounds.")
  check:option("--junit", "Also writes a report in JUnit's XML."):argname("FILE")
end

local function create_parser()
  local parser = argparse("opforge", "Generates SIMD C kernels, with their gradients, from a spec.")
  parser:command_target("command")
  parser:flag("--version", "Shows the version and exits."):action(function()
    print("opforge " .. require("gen.support.version"))
    os.exit(0)
  end)
  local gen = add_spec_command(parser, "gen", "Writes a header and a source for each kernel.")
  add_output_options(gen)
  gen
    :option("--weights", "Puts a model's weights in the program, or in a file to load.", "embed")
    :choices({ "embed", "file" })
  gen:option("--depfile", "Also writes a Make rule that lists the files that were read."):argname("FILE")
  gen:option("--amalgamate", "Puts all the sources into one file of this name."):argname("NAME.c")
  gen:flag("--pthreadpool", "Also writes a parallel_for on pthreadpool.")
  local run = add_spec_command(parser, "run", "Generates, compiles and runs a kernel on NumPy files.")
  run
    :option("--in", "A tensor to read.")
    :target("inputs")
    :argname("NAME=FILE")
    :count("*")
    :convert(create_pair_parser("NAME=FILE"))
  run
    :option("--out", "A tensor to write.")
    :target("outputs")
    :argname("NAME=FILE")
    :count("*")
    :convert(create_pair_parser("NAME=FILE"))
  run:option("--train", "Runs this many training steps."):argname("N"):convert(create_integer_parser(1))
  add_seed_option(
    add_spec_command(parser, "check", "Holds kernels against the float64 reference and finite differences.")
  )
  local bench = add_spec_command(parser, "bench", "Times each entry point and each fused step.")
  bench:flag("--json", "Prints JSON.")
  bench:option("--seconds", "How long to time each entry point.", "0.3", tonumber)
  local explain = add_spec_command(
    parser,
    "explain",
    "Shows the steps, layouts, tiles and memory of each kernel, and the work that they do."
  )
  explain:mutex(
    explain:flag("--dot", "Prints the graph for Graphviz."),
    explain:flag("--dump-ir", "Prints the intermediate representation after each pass that changes it.")
  )
  add_golden_command(parser)
  parser:command("ops", "Lists the ops, or shows one."):argument("op"):args("?")
  return parser
end

---@param arguments string[]
---@return integer status
local function run_command_line(arguments)
  local parser = create_parser()
  local is_valid, options = parser:pparse(arguments)
  if not is_valid then
    io.stderr:write("opforge: ", options, "\nTry 'opforge --help'.\n")
    return 2
  end
  local ok, error_message = xpcall(function()
    require("gen.cli." .. options.command)(options)
  end, Diagnostic.add_traceback)
  -- Lua turns Ctrl-C into an error.
  if not ok and not Diagnostic.is_diagnostic(error_message) and tostring(error_message):find("^[^\n]*interrupted!") then
    return 130
  elseif not ok then
    local text = tostring(error_message)
    -- A traceback is useful only to the maintainers of opforge.
    if not Diagnostic.is_diagnostic(error_message) and not os.getenv("OPFORGE_TRACE") then
      text = ("opforge: internal error: %s\nPlease report it; OPFORGE_TRACE=1 shows where."):format(
        text:match("[^\n]*")
      )
    end
    io.stderr:write(text, "\n")
  end
  return ok and 0 or 1
end

return run_command_line
