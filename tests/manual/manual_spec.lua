-- Runs the manual's code blocks. A block after a sentence that ends in "`NAME`:" is written to the file NAME.
local Files = require("gen.support.files")
local List = require("gen.support.list")
local Support = require("tests.support")
local dir = require("pl.dir")
local path = require("pl.path")
local quote = require("pl.utils").quote_arg

local function list_code_blocks(page, language)
  local blocks = {}
  for preceding_line, block_language, text in Files.read_installed(page):gmatch("([^\n]*)\n\n```(%a*)\n(.-\n)```") do
    blocks[#blocks + 1] = (not language or block_language == language)
        and { name = preceding_line:match("`([%w_]+%.%a+)`:$"), text = text }
      or nil
  end
  return blocks
end

describe("the manual", function()
  local directory = Support.folder_for_each(before_each, after_each)
  before_each(function()
    directory:succeeds("ln -s " .. quote(Files.root .. "/out"))
  end)

  local function write_files(page)
    for _, block in ipairs(list_code_blocks(page)) do
      if block.name then
        directory:write(block.name, block.text)
      end
    end
  end

  for _, page in ipairs({ "README.md", "docs/tutorial.md", "docs/library.md" }) do
    it("has commands that work in " .. page, function()
      local commands = List.filter(List.pluck(list_code_blocks(page, "sh"), "text"), function(text)
        return not text:find("^make ")
      end)
      assert.is_true(#commands > 0)
      write_files(page)
      directory:write("page.sh", table.concat(commands))
      local library_directory = quote(Files.root .. "/out/lib")
      directory:succeeds(
        ("PKG_CONFIG_PATH=%s/pkgconfig LD_LIBRARY_PATH=%s sh -e page.sh"):format(library_directory, library_directory)
      )
    end)
  end

  it("has pieces of C that make a program which trains", function()
    local includes, snippets = {}, {}
    for _, block in
      ipairs(List.concat(list_code_blocks("docs/generated-c.md", "c"), list_code_blocks("docs/training.md", "c")))
    do
      -- examples/mpi and tests/training cover the MPI and OpenCL snippets.
      if not (block.text:find("MPI_") or block.text:find("clEnqueue")) then
        local text = block.text:gsub("#include[^\n]*", function(line)
          includes[#includes + 1] = line
          return ""
        end)
        snippets[#snippets + 1] = #snippets == 0 and text or "{\n" .. text .. "}"
      end
    end
    write_files("docs/specs.md")
    directory:write("main.c", table.concat(includes, "\n") .. [[

#include <stdio.h>
#include <stdlib.h>
#define next_batch(x, label) (x)[0] += 1
static float x[32 * 784], dx[32 * 784], w1[784 * 128], dw1[784 * 128], b1[128], w2[1280], b2[10], logits[320], loss, one = 1;
static int32_t label[32];
int main(void) {
]] .. table.concat(snippets, "\n") .. "\nreturn !(a.step == 5 && b2[0] > 0);\n}\n")
    local build_command = "cc -O1 -Wall -Werror -Ikernels kernels/*.c main.c -lm -lpthreadpool -pthread"
    assert.equal(
      "",
      directory:succeeds("opforge gen mlp.yaml --pthreadpool -o kernels >log && " .. build_command .. " && ./a.out")
    )
  end)

  it("has pieces of C that choose a backend and train a graph", function()
    local backend_snippet, training_snippet =
      list_code_blocks("docs/backends.md", "c")[1].text, list_code_blocks("docs/graph.md", "c")[1].text
    directory:write("main.c", [[
#include <opforge.h>
#include <stdio.h>
#define next_batch(batch, wanted) (steps++ < 10)
int main(void) {
opf_context *context = opf_context_new(NULL);
opf_tensor batch = {(float[]){1}, OPF_TYPE_F32, 2, {1, 1}}, wanted = batch, weights = {NULL, OPF_TYPE_F32, 2, {1, 1}};
int steps = 0;
]] .. backend_snippet .. training_snippet .. [[
printf("%d %.3f", status, *(const float *)opf_read(w)->data);
opf_context_free(context);
}]])
    local build_command = "cc -Wall -Werror -Iout/lib/include main.c -Lout/lib -lopforge"
    -- While the gradient is nearly constant, each Adam step equals the learning rate, 0.001.
    assert.equal("0 0.010", directory:succeeds(build_command .. " && LD_LIBRARY_PATH=out/lib ./a.out"))
  end)

  it("has an example for LuaJIT that takes a step", function()
    directory:write("step.lua", list_code_blocks("docs/graph.md", "lua")[1].text)
    assert.is_true(tonumber(directory:succeeds("LUA_PATH='out/lib/?.lua' luajit step.lua")) < 54)
  end)

  it("links only to what exists", function()
    for _, page in ipairs(List.concat(dir.getfiles(Files.root .. "/docs", "*.md"), { Files.root .. "/README.md" })) do
      for file, anchor in Files.read(page):gsub("```.-```", ""):gsub("`[^`\n]*`", ""):gmatch("%]%(([^)#]*)#?([^)]*)%)") do
        local target = file == "" and page or path.join(path.dirname(page), file)
        assert(path.exists(target), page .. " links to " .. file)
        local headings = anchor ~= "" and Files.read(target):lower():gsub("[^%w_%s#-]", ""):gsub(" ", "-")
        assert(not headings or headings:find("#-" .. anchor .. "\n", 1, true), page .. " links to #" .. anchor)
      end
    end
  end)
end)
