python = find_program('python3')
console_files = []

if get_option('console').allowed()
  console_files += files(
    'app/actions.js',
    'app/adopted-style.js',
    'app/api.js',
    'app/base.css',
    'app/build.js',
    'app/dialogs.js',
    'app/diff.js',
    'app/dom.js',
    'app/file-actions.js',
    'app/files.js',
    'app/format.js',
    'app/frame.js',
    'app/guest-files.js',
    'app/history.js',
    'app/icon.svg',
    'app/index.html',
    'app/keyboard.js',
    'app/lineage.js',
    'app/live.js',
    'app/main.js',
    'app/network.js',
    'app/notices.js',
    'app/overview.js',
    'app/pages.css',
    'app/policy.js',
    'app/pools.js',
    'app/preview.js',
    'app/sandbox.js',
    'app/sandboxes.js',
    'app/shell.js',
    'app/sign-in.js',
    'app/templates.js',
    'app/terminal.js',
    'app/theme.js',
    'app/tree.js',
    'app/usage.js',
    'app/widgets.js',
  )
  console_files += custom_target(
    'xterm',
    input: ['vendor.py', 'package-lock.json'],
    output: ['xterm.js', 'xterm.css', 'addon-fit.js', 'console-notices.txt'],
    command: [python, '@INPUT@', '@OUTDIR@'],
    install: true,
    install_dir: [false, false, false, get_option('datadir') / 'doc/berth'],
  )
endif

console_table = custom_target(
  input: [files('embed.py'), console_files],
  output: 'files.c',
  command: [python, '@INPUT@'],
  capture: true,
)
