-- A GEMM through CBLAS. It falls back to scalar loops if a dimension or pitch is 0 or exceeds INT_MAX.
local List = require("gen.support.list")
local Loops = require("gen.schedule.loops")
local Tiles = require("gen.codegen.tiles")
local Walk = require("gen.ir.walk")
local emit_scalar_loops = require("templates.cpu.plain")

local INT_MAX = 0x7fffffff

---@param code Code
---@param nest ScheduledNest
local function emit_blas(code, nest)
  local tile, gemm = Tiles.create_root(), assert(nest.gemm)
  local dimensions = { gemm.rows.extent, gemm.columns.extent, gemm.terms.extent }
  local range_conditions = {}
  for _, size in ipairs(List.unique(List.concat(dimensions, List.pluck(gemm.matrices, "pitch")))) do
    List.extend(range_conditions, { size - 1, INT_MAX - size })
  end
  local function format_int(size)
    return ("(int)(%s)"):format(code:size(size))
  end
  local function emit_call()
    local origin = setmetatable({ [gemm.rows] = 0, [gemm.columns] = 0, [gemm.terms] = 0 }, { __index = tile.first })
    local matrix_arguments = List.map(gemm.matrices, function(matrix)
      local first_element = code:element(matrix.tensor, Walk.substitute_size(matrix.address, origin))
      return ("&%s, %s"):format(first_element, format_int(matrix.pitch))
    end)
    code.out:line(
      "cblas_%sgemm(CblasRowMajor, %s, %s, %s, 1, %s, %s, 0, %s);",
      nest.term.type == "f32" and "s" or "d",
      gemm.matrices[1].is_transposed and "CblasTrans" or "CblasNoTrans",
      gemm.matrices[2].is_transposed and "CblasTrans" or "CblasNoTrans",
      table.concat(List.map(dimensions, format_int), ", "),
      table.unpack(matrix_arguments)
    )
  end
  Tiles.for_each(code, nest.outer, tile, function()
    code:when(range_conditions, emit_call, function()
      emit_scalar_loops(
        code,
        setmetatable({ outer = Loops.create_loops({ gemm.rows, gemm.columns }) }, { __index = nest }),
        tile
      )
    end)
  end)
end

return emit_blas
