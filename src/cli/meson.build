cli_sources = files(
  'choice.c',
  'command.c',
  'installation.c',
  'main.c',
  'options.c',
  'serve.c',
  'server.c',
  'setup.c',
)
