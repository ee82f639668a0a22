datadir = get_option('datadir')
units = get_option('prefix') / 'lib/systemd/system'

# The program prints these itself.
printed = []
foreach file : [
  ['berth.1', ['manual'], get_option('mandir') / 'man1'],
  ['berth', ['completion', 'bash'], datadir / 'bash-completion/completions'],
  ['_berth', ['completion', 'zsh'], datadir / 'zsh/site-functions'],
  ['berth.fish', ['completion', 'fish'], datadir / 'fish/vendor_completions.d'],
]
  printed += custom_target(output: file[0], command: [berth, file[1]], capture: true, install: true, install_dir: file[2])
endforeach
alias_target('installable', berth, printed)

configure_file(
  input: 'systemd/berth.service.in',
  output: 'berth.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir')},
  install_dir: units,
)
install_data('systemd/berth-sandboxes.service', install_dir: units)
# An example only, since installing again would overwrite what the operator wrote in /etc.
install_data('berth.conf', '../README.md', install_dir: datadir / 'doc/berth')
install_subdir('../docs', install_dir: datadir / 'doc/berth')
