#!/bin/sh
# `make install` runs this script, which upgrades in place and keeps existing settings and state.
set -eu
umask 022
venv=$DESTDIR$PREFIX

"$PYTHON" -m venv "$venv"
# A stale build folder would put deleted modules back in the package.
rm -rf build/lib
"$venv/bin/python" -m pip install --quiet -c constraints.txt ".[$EXTRAS]"
# With DESTDIR, the installed scripts must still name the interpreter by its final path.
grep -lIr "$venv" "$venv/bin" "$venv/pyvenv.cfg" | while read -r file; do
    sed -i "s|$venv|$PREFIX|g" "$file"
done

mkdir -p "$DESTDIR/usr/local/bin" "$DESTDIR/etc/systemd/system" "$DESTDIR/etc/logmq"
ln -sf "$PREFIX/bin/logmq" "$DESTDIR/usr/local/bin/logmq"
sed "s|/opt/logmq|$PREFIX|" deploy/logmq.service >"$DESTDIR/etc/systemd/system/logmq.service"
install -D -m 644 deploy/logmq.sysusers "$DESTDIR/etc/sysusers.d/logmq.conf"
install -d -m 700 "$DESTDIR/etc/logmq/secrets"
[ -e "$DESTDIR/etc/logmq/logmq.toml" ] || install -m 644 deploy/logmq.toml "$DESTDIR/etc/logmq/"

[ -z "$DESTDIR" ] || exit 0
sh deploy/need.sh redis-or-valkey
systemd-sysusers logmq.conf
if [ -d /run/systemd/system ]; then systemctl daemon-reload; fi
case $(readlink -f "$venv/bin/python") in
/home/* | /root/*)
    echo "The unit hides home folders, where this Python lives. Remove $venv and run:" >&2
    echo "    make install PYTHON=/usr/bin/python3" >&2
    exit 1
    ;;
esac
echo "Installed. Edit /etc/logmq/logmq.toml, then: systemctl enable --now logmq"
