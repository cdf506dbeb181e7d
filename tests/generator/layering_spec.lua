local Files = require("gen.support.files")
local List = require("gen.support.list")
local dir = require("pl.dir")
local stringx = require("pl.stringx")

-- A module may require only its own layer and earlier ones. A module belongs to the first layer that matches its name.
local LAYERS = stringx.split([[
  gen.support gen.ir gen.autodiff gen.frontend.parse gen.frontend.elaborate gen.frontend.onnx gen.frontend gen.target
  gen.transforms gen.schedule gen.codegen templates gen.pipeline gen.build_plan gen.generate gen.library gen.driver
  gen.golden gen.cli gen.opforge
]])

local function get_layer(module)
  local _, index = List.find(LAYERS, function(layer)
    return stringx.startswith(module .. ".", layer .. ".")
  end)
  return assert(index, module .. " belongs to no layer")
end

local function read_dependencies()
  local dependencies = {}
  for _, file in ipairs(List.concat(dir.getallfiles("gen", "*.lua"), dir.getallfiles("templates", "*.lua"))) do
    local module = file:gsub("%.lua$", ""):gsub("/", ".")
    dependencies[module] = {}
    for required in Files.read(file):gmatch('require%("([%w_.]+)"%)') do
      -- The registry is the only module that loads templates.
      local is_checked = required:find("^gen%.") or required:find("^templates%.") and module ~= "gen.target.registry"
      dependencies[module][#dependencies[module] + 1] = is_checked and required or nil
    end
  end
  return dependencies
end

describe("the generator's modules", function()
  local dependencies = read_dependencies()

  it("require no later layer", function()
    assert.is_true(#dependencies["gen.pipeline"] > 10)
    for module, required_modules in pairs(dependencies) do
      for _, required in ipairs(required_modules) do
        assert.is_true(get_layer(required) <= get_layer(module), module .. " requires " .. required)
      end
    end
  end)

  it("have no dependency cycle", function()
    local is_finished = {}
    local function visit_module(module, chain)
      assert.is_nil(List.index_of(chain, module), "cycle: " .. table.concat(chain, ", ") .. ", " .. module)
      for _, required in ipairs(is_finished[module] and {} or dependencies[module]) do
        visit_module(required, List.concat(chain, { module }))
      end
      is_finished[module] = true
    end
    for module in pairs(dependencies) do
      visit_module(module, {})
    end
  end)
end)

describe("the library's C sources", function()
  it("include no header of a later directory", function()
    local directories, header_layers = { "include", "core", "planner", "backends", "graph" }, {}
    for layer, directory in ipairs(directories) do
      for _, header in ipairs(dir.getfiles("runtime/library/" .. directory, "*.h")) do
        header_layers[header:match("[^/]+$")] = layer
      end
    end
    assert.equal(3, header_layers["builder.h"])
    for layer, directory in ipairs(directories) do
      for _, file in ipairs(dir.getfiles("runtime/library/" .. directory)) do
        for header in Files.read(file):gmatch('#include "[^"]-([%w_]+%.h)"') do
          assert.is_true((header_layers[header] or 0) <= layer, file .. " includes " .. header)
        end
      end
    end
  end)
end)
