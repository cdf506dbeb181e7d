-- Loads runtime/host/onnx_module.c.

---@class OnnxModule
---@field decode fun(kind: "model"|"tensor"|"attribute", bytes: string): table? Returns nil if `bytes` is malformed.
---@field hash fun(bytes: string): integer
---@field real_path fun(path: string): string?

---@type OnnxModule
return require("gen.support.files").load_native_module("onnx", "the reader of ONNX files")
