interpreter_sources = files(
  'code-interpreter/berth_interpreter/__init__.py',
  'code-interpreter/berth_interpreter/__main__.py',
  'code-interpreter/berth_interpreter/client.py',
  'code-interpreter/berth_interpreter/contexts.py',
  'code-interpreter/berth_interpreter/kernels/__init__.py',
  'code-interpreter/berth_interpreter/kernels/bash.py',
  'code-interpreter/berth_interpreter/kernels/capture.py',
  'code-interpreter/berth_interpreter/kernels/child.py',
  'code-interpreter/berth_interpreter/kernels/javascript.py',
  'code-interpreter/berth_interpreter/kernels/node/main.cjs',
  'code-interpreter/berth_interpreter/kernels/node/modules.cjs',
  'code-interpreter/berth_interpreter/kernels/pipes.py',
  'code-interpreter/berth_interpreter/kernels/python.py',
  'code-interpreter/berth_interpreter/kernels/randomness.py',
  'code-interpreter/berth_interpreter/kernels/variables.py',
  'code-interpreter/berth_interpreter/launcher.py',
  'code-interpreter/berth_interpreter/lines.py',
  'code-interpreter/berth_interpreter/results/__init__.py',
  'code-interpreter/berth_interpreter/results/axes.py',
  'code-interpreter/berth_interpreter/results/charts.py',
  'code-interpreter/berth_interpreter/results/formatter.py',
  'code-interpreter/berth_interpreter/results/images.py',
  'code-interpreter/berth_interpreter/results/plain.py',
  'code-interpreter/berth_interpreter/server.py',
)

# Equal sources give equal bytes, so setup can tell whether its image is still current.
interpreter_archive = custom_target(
  input: interpreter_sources,
  output: 'code-interpreter.tar',
  command: [
    'tar', '--create', '--file=@OUTPUT@', '--format=ustar', '--absolute-names', '--mtime=@0', '--mode=0644',
    '--owner=0', '--group=0', '--numeric-owner', '--transform=s,.*/code-interpreter/,usr/lib/python3/dist-packages/,',
    '@INPUT@',
  ],
)

template_files = [
  interpreter_archive,
  files('base/customize.sh', 'base/template.json', 'code-interpreter/customize.sh', 'code-interpreter/template.json'),
]
