#!/bin/sh
# Installs the named programs with the system's package manager where they are missing.
set -eu
PATH=$PATH:/usr/sbin

has() {
    case $1 in
    python) "${PYTHON:-python3}" -c 'import ensurepip' 2>/dev/null ;;
    redis) command -v redis-server ;;
    postgresql) command -v initdb || ls /usr/lib/postgresql/*/bin/initdb 2>/dev/null ;;
    syslog-ng) syslog-ng --version 2>/dev/null | grep -w http ;;
    systemd) command -v systemd-analyze ;;
    *) command -v "$1" ;;
    esac >/dev/null
}

packages() {
    case $manager:$1 in
    apt-get:python) echo python3-venv ;;
    apt-get:redis) echo redis-server ;;
    apt-get:syslog-ng) echo syslog-ng-core syslog-ng-mod-http ;;
    dnf:python) echo python3 ;;
    dnf:postgresql) echo postgresql-server ;;
    dnf:syslog-ng) echo syslog-ng syslog-ng-http ;;
    *:promtool) echo prometheus ;;
    *) echo "$1" ;;
    esac
}

manager=$(command -v apt-get || command -v dnf || true)
manager=${manager##*/}
missing=
for program in "$@"; do
    has "$program" || missing="$missing $(packages "$program")"
done
[ -n "$missing" ] || exit 0
if [ -z "$manager" ]; then
    echo "Install these, then try again:$missing" >&2
    exit 69
fi

sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
echo "Installing with ${sudo:+sudo }$manager:$missing" >&2
if [ "$manager" = apt-get ]; then
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
else
    $sudo dnf install -y -q $missing
fi
