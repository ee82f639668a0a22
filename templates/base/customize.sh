#!/bin/sh
# Runs once inside the new root, after the packages are installed.
set -eu

useradd --create-home --uid 1000 --user-group --shell /bin/bash user
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user

# The whole machine is the user's to break, so `pip install` needs no virtual environment.
printf '[global]\nbreak-system-packages = true\nroot-user-action = ignore\n' >/etc/pip.conf

# These two were copied from the host. The agent mounts its own /etc/hosts and /etc/hostname.
rm -f /etc/resolv.conf /etc/hostname
touch /etc/resolv.conf /etc/hostname /etc/hosts
mkdir -p /var/lib/docker /lib/modules
