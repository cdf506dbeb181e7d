-- Loads runtime/host/system_module.c.

---@class System
---@field lock fun(directory: string): userdata? Blocks until locked; unlocks on close. Nil if locks are unsupported.
---@field hold_signals fun(): userdata Until closed, defers interrupts and makes writes past `ulimit -f` return an error.
---@field is_interrupted fun(): boolean Whether an interrupt is pending.
---@field end_on_interrupt fun() Makes SIGINT terminate the process; Lua would raise an error that `pcall` could catch.
---@field resolve_path fun(name: string): string?, string? Returns the canonical absolute path, or nil and an error.
---@field stand_in fun(name: string, suffix: string): string?, string Creates an empty temporary file in the directory of
---the resolved `name`, with the same mode. Returns the temporary and resolved paths, or nil and an error.

---@type System
return require("gen.support.files").load_native_module("system", "the module that writes files")
