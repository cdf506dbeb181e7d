std = "lua54"
max_line_length = false -- StyLua wraps what can be wrapped
files["tests/**/*_spec.lua"].std = "+busted"
files["tests/library/binding_spec.lua"].std = "luajit+busted"
files["examples/library/*.lua"].std = "luajit"
files["bench/work/library_graph.lua"].std = "luajit"
files["bench/binding.lua"].std = "luajit"
