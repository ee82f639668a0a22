# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the project's root; STARTED_IN is where the user was.

set -euo pipefail

# shellcheck disable=SC2034
STARTED_IN=$PWD
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# mke2fs, nft and ip live here, and `su` does not add it.
PATH=$PATH:/usr/sbin:/sbin

step() {
    printf '\n== [%d:%02d] %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$*"
}

fail() {
    echo "${0##*/}: $*" >&2
    exit 2
}

# Prints the comment that opens the running script.
usage() {
    sed -n '2,/^[^#]/s/^# \?//p' "scripts/${0##*/}"
}

# Berth's settings and the proxy's get through sudo.
as_root() {
    if ((EUID == 0)); then
        "$@"
        return
    fi
    command -v sudo >/dev/null || fail "this needs root, and there is no sudo: $*"

    local kept
    kept=$(compgen -e | { grep -iE '^BERTH_|_proxy$' || true; } | paste -sd,)
    sudo ${kept:+"--preserve-env=$kept"} -- "$@"
}

# configure DIRECTORY [MESON OPTION...]
configure() {
    local directory=$1
    shift
    if [[ ! -e $directory/build.ninja ]]; then
        meson setup "$directory" "$@"
    elif (($#)); then
        meson configure "$directory" "$@"
    fi
}

# The build that the tests and the linters share.
configure_strictly() {
    configure "$@" -Dwerror=true -Dunit_tests=enabled
}

# build/venv, made anew when the requirements or the system's Python change.
install_python_tools() {
    local wanted
    wanted=$(/usr/bin/python3 --version && cat tests/requirements.txt)
    if [[ -e build/venv/installed && $(<build/venv/installed) == "$wanted" ]]; then
        echo "build/venv is up to date"
        return
    fi
    /usr/bin/python3 -m venv --clear build/venv
    build/venv/bin/pip install --disable-pip-version-check --progress-bar off --requirement tests/requirements.txt
    echo "$wanted" >build/venv/installed
}
