# With opforge on the PATH: meson setup build && meson compile -C build
project('consumer', 'c', default_options: ['c_std=c11', 'buildtype=release'])

target = 'native'
if meson.is_cross_build()
  target = host_machine.cpu_family() == 'aarch64' ? 'neon' : 'c'
endif

# After the one source, the outputs name the header of each kernel.
generated = custom_target(
  input: 'layer.yaml',
  output: ['layer_kernels.c', 'layer.h'],
  depfile: 'layer.d',
  command: [
    find_program('opforge', native: true), 'gen', '@INPUT@', '-o', '@OUTDIR@',
    '--target', target, '--amalgamate', 'layer_kernels.c', '--depfile', '@DEPFILE@',
  ],
)

layer = declare_dependency(
  sources: generated[1],
  link_with: static_library('layer', generated, c_args: ['-fno-fast-math', '-fno-lto']),
  dependencies: meson.get_compiler('c').find_library('m'),
)

executable('app', 'main.c', dependencies: layer)
