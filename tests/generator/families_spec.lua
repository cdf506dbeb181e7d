local Generate = require("gen.generate")
local List = require("gen.support.list")
local Plan = require("gen.schedule.plan")
local Spec = require("gen.frontend.parse.spec")
local Targets = require("gen.target.registry")

local VECTOR_FAMILIES = "border checked contract map ranking reduce running scatter transpose window"

local function list_families(target_name)
  local spec, families = Spec.read("tests/specs/families.yaml"), {}
  for _, kernel in ipairs(spec.kernels) do
    local interface = Generate.build_interface(spec, kernel, Targets.get(target_name), "k", {})
    for _, name in ipairs({ "prepare", "forward", "backward" }) do
      local entry = interface:entry(name)
      List.extend(families, entry and List.pluck(Plan.list_nests(entry.steps), "family") or {})
    end
  end
  return table.concat(List.sorted_keys(List.to_set(families)), " ")
end

describe("the kernels that every suite runs", function()
  for target_name, expected in pairs({
    c = "border checked contract map ranking reduce running scatter window",
    avx2 = VECTOR_FAMILIES,
    avx512 = VECTOR_FAMILIES,
    neon = VECTOR_FAMILIES,
    opencl = "contract map reduce",
  }) do
    it("have every loop family of " .. target_name, function()
      assert.equal(expected, list_families(target_name))
    end)
  end
end)
