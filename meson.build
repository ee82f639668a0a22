project(
  'berth',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu17', 'buildtype=debugoptimized', 'warning_level=2', 'b_pie=true'],
)

cc = meson.get_compiler('c')

common_flags = [
  '-D_GNU_SOURCE',
  '-DBERTH_VERSION="@0@"'.format(meson.project_version()),
  '-Wconversion',
  '-Wno-sign-conversion',
  '-Wformat=2',
  '-Wmissing-prototypes',
  '-Wshadow',
  '-Wstrict-prototypes',
  '-Wvla',
  '-fstack-protector-strong',
  '-fstack-clash-protection',
]
hardening = get_option('b_sanitize') == 'none' and get_option('optimization') != '0' ? ['-D_FORTIFY_SOURCE=2'] : []
add_project_link_arguments('-Wl,-z,relro,-z,now', language: 'c')

# Debian 12 has llhttp only as the sources in node-llhttp.
llhttp = dependency('libllhttp', required: false)
if not llhttp.found()
  llhttp_include = ['-isystem', '/usr/share/include/llhttp', '-DLLHTTP_STRICT_MODE=1']
  llhttp = declare_dependency(
    compile_args: llhttp_include,
    link_with: static_library(
      'llhttp',
      ['/usr/share/llhttp/api.c', '/usr/share/llhttp/http.c', '/usr/share/llhttp/llhttp.c'],
      c_args: llhttp_include + ['-w'],
    ),
  )
endif

libraries = [llhttp, dependency('threads'), cc.find_library('resolv')]
foreach name : [
  'com_err',
  'ext2fs',
  'jansson',
  'libarchive',
  'libbrotlidec',
  'libcurl',
  'libidn2',
  'libnghttp2',
  'libpq',
  'libseccomp',
  'libzstd',
  'openssl',
  'sqlite3',
  'zlib',
]
  libraries += dependency(name, include_type: 'system')
endforeach

subdir('console')
subdir('templates')
subdir('src')

berth = executable('berth', cli_sources, dependencies: berth_core, install: true)
subdir('deploy')

cmocka = dependency('cmocka', required: get_option('unit_tests'), include_type: 'system')
if cmocka.found()
  subdir('tests/unit')
endif
if cmocka.found() or get_option('fuzzers')
  subdir('tests/fuzz')
endif
