# Each name is a program, made of test_NAME.c. They run in the project's root, by `meson test -C build [NAME]`.
unit_tests = [
  'bridge',
  'audit',
  'bucket',
  'clock',
  'decisions',
  'digest',
  'dockerfile',
  'egress_log',
  'envelope',
  'file',
  'firecracker',
  'frame',
  'front',
  'host',
  'http2_proxy',
  'json',
  'layer',
  'lifecycle',
  'log',
  'manifest',
  'message',
  'multipart',
  'output',
  'port_host',
  'reference',
  'policy',
  'queries',
  'routes',
  'scrubbing',
  'sealing',
  'store',
  'text',
  'tokens',
  'url',
  'vault',
  'websocket',
]

unit_support = static_library('unit', 'unit.c', 'records.c', dependencies: [berth_core, cmocka], build_by_default: false)

foreach name : unit_tests
  program = executable(
    'test_' + name,
    'test_' + name + '.c',
    link_with: [unit_support] + (name == 'output' ? [agent_on_host] : []),
    dependencies: [berth_core, cmocka],
    build_by_default: false,
  )
  test(name, program, workdir: meson.project_source_root(), timeout: 120)
endforeach
