agent_sources = files(
  'account.c',
  'boot.c',
  'commands.c',
  'details.c',
  'diff.c',
  'entries.c',
  'export.c',
  'files.c',
  'greeting.c',
  'main.c',
  'network.c',
  'once.c',
  'output.c',
  'ports.c',
  'processes.c',
  'samples.c',
  'run.c',
  'server.c',
  'spawn.c',
  'standing.c',
  'tracking.c',
  'transfer.c',
  'trust.c',
  'unpack.c',
  'watch.c',
  'workload.c',
)

# The agent is static, against musl, whatever builds the host. musl-gcc has no kernel headers, so it is given the system's.
multiarch = run_command(cc.cmd_array(), '-print-multiarch', check: true).stdout().strip()
agent_flags = ['-std=gnu17', '-O2', '-Wall', '-Wextra', '-I' + meson.project_source_root() / 'src']
agent_flags += ['-idirafter', '/usr/include', '-idirafter', '/usr/include' / multiarch]
# A runtime is named by the agent's bytes, which must not depend on where it was built.
agent_flags += ['-Wno-builtin-macro-redefined', '-D__FILE__="berth-guest"']
agent_flags += get_option('werror') ? ['-Werror'] : []
musl_gcc = find_program('musl-gcc')
agent_objects = generator(
  musl_gcc,
  output: '@BASENAME@.o',
  depfile: '@BASENAME@.d',
  arguments: common_flags + agent_flags + ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
).process(agent_sources + portable_sources)
agent = custom_target(
  input: agent_objects,
  output: 'berth-guest',
  command: [musl_gcc, '-static', '-s', '-Wl,--build-id=none', '@INPUT@', '-o', '@OUTPUT@'],
)

# The same sources for the host, where linters and unit tests can reach them.
agent_on_host = static_library(
  'guest',
  agent_sources,
  c_args: common_flags,
  include_directories: source_root,
  build_by_default: false,
)
