#!/bin/sh
# Gives an image what programs written for E2B expect of it. Runs as root, inside the build's VM.
#   prepare.sh image       the tools that are missing, the account "user", and places that anyone can write to
#   prepare.sh template    the account only
#   prepare.sh user NAME   that account, if it is missing
set -eu

has() {
  command -v "$1" >/dev/null
}

has_entry() {
  [ -f "$1" ] || return 1
  while IFS=: read -r name _ number _; do
    [ "$name" != "$2" ] && [ "$number" != "$2" ] || return 0
  done <"$1"
  return 1
}

add_user() {
  if has_entry /etc/passwd "$1" || [ "$1" = root ]; then
    return
  elif has useradd && has_entry /etc/group "$1"; then
    useradd --create-home --shell /bin/bash --gid "$1" -- "$1"
  elif has useradd; then
    useradd --create-home --shell /bin/bash --user-group -- "$1"
  else
    id=1000
    while has_entry /etc/passwd $id || has_entry /etc/group $id; do id=$((id + 1)); done
    printf '%s:x:%d:%d::/home/%s:/bin/bash\n' "$1" $id $id "$1" >>/etc/passwd
    printf '%s:x:%d:\n' "$1" $id >>/etc/group
    [ ! -f /etc/shadow ] || printf '%s:*:::::::\n' "$1" >>/etc/shadow
    mkdir -p "/home/$1"
    chown $id:$id "/home/$1"
  fi
}

install_packages() {
  if has apt-get; then
    apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"
  elif has apk; then
    apk add --no-cache "$@"
  elif has dnf || has microdnf || has yum; then
    for package; do
      shift
      case $package in iproute2) package=iproute ;; procps) package=procps-ng ;; esac
      set -- "$@" "$package"
    done
    "$(command -v dnf || command -v microdnf || command -v yum)" install -y "$@"
  else
    return 1
  fi
}

add_tools() {
  for tool in bash sudo curl git jq socat ss:iproute2 pgrep:procps; do
    has "${tool%:*}" || set -- "$@" "${tool#*:}"
  done
  has update-ca-certificates || has update-ca-trust || set -- "$@" ca-certificates
  [ $# -gt 0 ] || return 0
  echo "Installing $*"
  install_packages "$@" || echo "Could not install all of these, and going on without: $*"
  [ -x /bin/bash ] || {
    echo "The image has no /bin/bash, in which E2B's clients run every command" >&2
    exit 1
  }
}

case $1 in
user)
  add_user "$2"
  exit
  ;;
image)
  add_tools
  mkdir -p /code /usr/local
  chmod 777 /code
  # Directories only: that lets anyone install there, and copies no file up from the image.
  if has find; then find /usr/local -type d -exec chmod a+rwx {} +; else chmod -R a+rwX /usr/local; fi
  ;;
esac
add_user user
mkdir -p /etc/sudoers.d
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user
