local Npy = require("gen.frontend.parse.npy")
local Support = require("tests.support")

local BASE_SPEC = Support.spec({ "x: f32[n, 4]" }, "h = leaky_relu(x, alpha=0.00001)\ny = h * 2")

describe("reading a spec", function()
  for name, text in pairs({
    ["CRLF and a byte-order mark"] = "\239\187\191" .. BASE_SPEC:gsub("\n", "\r\n"),
    ["comments and blank lines"] = "# é\n" .. BASE_SPEC:gsub("y = h", "# note: (\n\n      y = h")
      :gsub("%* 2", "* 2  # twice"),
    ["document markers"] = "---\n" .. BASE_SPEC .. "...\n",
    ["flow style in another order"] = 'kernels: {k: {outputs: y, body: "h = leaky_relu(x, alpha=0.00001)\\ny = h * 2", inputs: {"x": "f32[n,4]"}}}',
    ["no-break and zero-width spaces"] = BASE_SPEC:gsub(" ", "\u{A0}"):gsub("leaky", "\u{200B}leaky"),
    ["the line ends of an old Mac"] = BASE_SPEC:gsub("\n", "\r"),
    ["UTF-16"] = "\255\254" .. BASE_SPEC:gsub(".", "%0\0"),
    ["anchors under a key of their own"] = ".shared: &shared\n  outputs: [y]\n"
      .. BASE_SPEC:gsub("outputs: %[y%]", "<<: *shared"),
    ["empty sections"] = "ops:\n" .. BASE_SPEC .. "    params:\n      # w: f32[2]\n",
    ["each spelling of null"] = "ops: Null\n" .. BASE_SPEC .. "    params: NULL\n    consts: ~\n",
    ["YAML's own tags"] = BASE_SPEC:gsub("f32", "!!str f32"),
    ["a line that goes on"] = BASE_SPEC:gsub("x, alpha", "x,\n          alpha"),
  }) do
    it("gives the same kernel with " .. name, function()
      assert.equal(Support.source(BASE_SPEC), Support.source(text))
    end)
  end

  it("takes a strided convolution whose length may be zero", function()
    local body = "y = relu(slice(conv(x, w, strides=[128]), starts=[0], ends=[129], axes=[1]))"
    assert.matches(
      "k_forward",
      Support.source(Support.spec({ "x: f32[1, 1, n]" }, body, "consts:\n  w: f32[258, 1, 256]"))
    )
  end)

  it("keeps keys such as 'on' and 'no' as names", function()
    assert.matches("a%->on.*a%->no", Support.source(Support.spec({ "on: f32[2]", "no: f32[2]" }, "y = on + no")))
  end)

  for _, case in ipairs({
    { "", "^k.yaml:1:1: the file is empty" },
    { "kernels:\n\tk: 1\n", "^k.yaml:2:1: invalid YAML: .*not tabs" },
    { BASE_SPEC .. "    outputs: [h]\n", "^k.yaml:10:5: the key 'outputs' is given twice; .* line 8$" },
    { "```yaml\n" .. BASE_SPEC .. "```\n", "^k.yaml:1:1: .*remove Markdown's" },
    { BASE_SPEC .. "# caf\233\n", "^k.yaml:10:6: .*save the file as UTF%-8" },
    { BASE_SPEC:gsub("h %* 2", "h−2"), "^k.yaml:7:12: .*found '−'; type the plain sign" },
    { BASE_SPEC:gsub("0.00001", "“a”"), "^k.yaml:6:31: .*found '“'; type the plain sign" },
    { BASE_SPEC:gsub("|", ">"), "^k.yaml:7:7: .*write '|' after the key" },
    { BASE_SPEC:gsub("outputs", "ouptuts"), "^k.yaml:8:5: unknown key 'ouptuts' .*did you mean 'outputs'" },
    { BASE_SPEC:gsub("f32", "float"), "^k.yaml:4:10: unknown type 'float'" },
    { BASE_SPEC:gsub("f32%[n, 4%]", ""), "^k.yaml:4:%d+: expected a single value .* but found nothing" },
    { "kernels:\n  k:\n    inputs: {x: f32[3, 4]}\n", "^k.yaml:3:20: invalid YAML: .*needs quotes" },
    { BASE_SPEC .. "    train: {loss: y, optimizer: adam(lr=1, eps=2)}\n", "^k.yaml:10:33: .*needs quotes" },
    { BASE_SPEC:gsub("h %* 2", "(h * 2"), "^k.yaml:7:17: expected '%)', but found the end of the line" },
    { BASE_SPEC:gsub("h %* 2", "h * * 2"), "^k.yaml:7:15: expected a value, but found '%*'" },
    {
      BASE_SPEC:gsub("y = h", "é = h h\n      y = h"),
      "^k.yaml:7:13: expected an operator or the end of the line, but found 'h'",
    },
    {
      BASE_SPEC:gsub("h %* 2", ("("):rep(5000) .. "h" .. (")"):rep(5000)),
      "^k.yaml:7:7: the expression is nested too deeply",
    },
  }) do
    it("refuses with " .. case[#case], function()
      assert.matches(case[#case], Support.refusal(case[1]))
    end)
  end
end)

describe("reading a NumPy file", function()
  local directory = Support.folder_for_each(before_each, after_each)

  local function read_npy(descr, fortran_order, data)
    local header = ("{'descr': '%s', 'fortran_order': %s, 'shape': (2, 3), }\n"):format(descr, fortran_order)
    directory:write("a.npy", "\147NUMPY\1\0" .. string.pack("<s2", header) .. data)
    return Npy.read(directory.path .. "/a.npy")
  end

  it("converts float64, big-endian and Fortran order", function()
    assert.equal(
      string.pack("<ffffff", 1, 2, 3, 4, 5, 6),
      Npy.convert_to_bytes(read_npy(">f8", "True", string.pack(">dddddd", 1, 4, 2, 5, 3, 6)), "f32")
    )
  end)

  it("takes any byte but zero for true", function()
    assert.equal("\0\1\1\0\1\1", Npy.convert_to_bytes(read_npy("|b1", "False", "\0\1\2\0\255\1"), "bool"))
  end)

  it("refuses what would lose information, and a file cut short", function()
    local function get_error_message(action, ...)
      return tostring(select(2, pcall(action, ...)))
    end
    assert.matches(
      "holds float32, but i32",
      get_error_message(Npy.convert_to_bytes, read_npy("<f4", "False", ("\0"):rep(24)), "i32")
    )
    assert.matches(
      "that i32 cannot",
      get_error_message(Npy.convert_to_bytes, read_npy("<i8", "False", string.pack("<i8", 1 << 40):rep(6)), "i32")
    )
    assert.matches(
      "that f32 cannot",
      get_error_message(Npy.convert_to_bytes, read_npy("<f8", "False", string.pack("<d", 1e300):rep(6)), "f32")
    )
    assert.matches("plain array", get_error_message(read_npy, "<f4", "1", ("\0"):rep(24)))
    assert.matches("plain array.*<c8", get_error_message(read_npy, "<c8", "False", ("\0"):rep(48)))
    assert.matches("should hold 24 bytes", get_error_message(read_npy, "<f4", "False", "\0"))
  end)
end)
