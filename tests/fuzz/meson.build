# Each name is a target, made of NAME.c. With -Dfuzzers=true it is a libFuzzer program (scripts/fuzz). Otherwise it is
# a test that replays corpus/NAME.txt, under whichever sanitizers the build has.
proxies = ['gateway', 'gateway_http2']
fuzz_targets = ['config', 'connect', 'dns', 'dockerfile', 'frame', 'manifest', 'multipart', 'policy', 'websocket']
fuzz_targets += proxies

# The functions that a target has its own of.
wrapped = {
  'dns': ['-Wl,--wrap=audit_write,--wrap=host_has_address,--wrap=host_begin_connection,--wrap=io_write'],
  'gateway': ['-Wl,--wrap=audit_write,--wrap=pump'],
  'gateway_http2': ['-Wl,--wrap=audit_write,--wrap=pump'],
}

commands = []
foreach source : cli_sources
  if import('fs').name(source) != 'main.c'
    commands += source
  endif
endforeach

is_fuzzer = get_option('fuzzers')
fuzz_support = static_library(
  'fuzz',
  ['fuzz.c'] + (is_fuzzer ? [] : ['replay.c']),
  dependencies: berth_core,
  build_by_default: false,
)

foreach name : fuzz_targets
  program = executable(
    'fuzz_' + name,
    [name + '.c'] + (name in proxies ? ['proxied.c'] : []),
    objects: name == 'config' ? berth.extract_objects(commands) : [],
    link_whole: fuzz_support,
    link_args: (is_fuzzer ? ['-fsanitize=fuzzer'] : []) + wrapped.get(name, []),
    dependencies: berth_core,
    build_by_default: false,
  )
  if not is_fuzzer
    test('corpus_' + name, program, args: files('corpus' / name + '.txt'), timeout: 120)
  endif
endforeach
