#!/bin/sh
# Installs the named programs with the system's package manager where they are missing.
# The script starts and enables none of their services. With --or-skip, if the user is not root or
# the host has no known package manager, the script only lists what is missing.
set -eu
PATH=$PATH:/usr/sbin

has() {
    case $1 in
    python) "${PYTHON:-python3}" -c 'import ensurepip' 2>/dev/null ;;
    redis) command -v redis-server && command -v redis-cli ;;
    redis-or-valkey) has redis || { command -v valkey-server && command -v valkey-cli; } ;;
    postgresql) command -v initdb || ls /usr/lib/postgresql/*/bin/initdb 2>/dev/null ;;
    syslog-ng) syslog-ng --version 2>/dev/null | grep -w http ;;
    rabbitmq) ls /usr/lib/rabbitmq/bin/rabbitmq-server 2>/dev/null ;;
    qemu) command -v qemu-system-x86_64 ;;
    systemd) command -v systemd-analyze ;;
    *) command -v "$1" ;;
    esac >/dev/null
}

packages() {
    case $manager:$1 in
    apt-get:python) echo python3-venv ;;
    apt-get:redis*) echo redis-server ;;
    dnf:redis*) echo redis ;;
    apt-get:luacheck) echo lua-check ;;
    *:rabbitmq) echo rabbitmq-server ;;
    apt-get:syslog-ng) echo syslog-ng-core syslog-ng-mod-http ;;
    apt-get:go) echo golang-go ca-certificates ;;
    dnf:go) echo golang ;;
    *:qemu) echo qemu-system-x86 ;;
    *:mke2fs) echo e2fsprogs ;;
    dnf:sqlite3) echo sqlite ;;
    dnf:python) echo python3 ;;
    dnf:postgresql) echo postgresql-server ;;
    dnf:syslog-ng) echo syslog-ng syslog-ng-http ;;
    apt-get:promtool) apt-cache show promtool >/dev/null 2>&1 && echo promtool || echo prometheus ;;
    dnf:promtool) echo prometheus ;;
    *) echo "$1" ;;
    esac
}

or_skip=
if [ "$1" = --or-skip ]; then
    or_skip=yes
    shift
fi
missing=
for program in "$@"; do
    has "$program" || missing="$missing $program"
done
[ -n "$missing" ] || exit 0

manager=$(command -v apt-get || command -v dnf || true)
manager=${manager##*/}
if [ -n "$or_skip" ] && { [ "$(id -u)" != 0 ] || [ -z "$manager" ]; }; then
    echo "Skipping the tests that need:$missing" >&2
    echo "To run them, install those, or: sudo sh $0$missing" >&2
    exit 0
elif [ -z "$manager" ]; then
    echo "Install these, then try again:$missing" >&2
    exit 69
elif [ "$(id -u)" != 0 ]; then
    echo "Using sudo to install:$missing" >&2
    exec sudo sh "$0" $missing
fi

# While these two files exist, a package neither enables its service nor starts it.
preset=/run/systemd/system-preset/00-logmq.preset
policy=/usr/sbin/policy-rc.d
[ "$manager" = apt-get ] && [ ! -e "$policy" ] || policy=
trap 'rm -f $preset $policy' EXIT
trap 'exit 1' HUP INT TERM
mkdir -p "${preset%/*}"
echo 'disable *' >"$preset"
if [ -n "$policy" ]; then
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod 755 "$policy"
fi

[ "$manager" = dnf ] || apt-get update -qq
names=$(for program in $missing; do packages "$program"; done)
echo "Installing with $manager:" $names >&2
if [ "$manager" = apt-get ]; then
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $names >/dev/null
else
    dnf install -y -q $names
fi
