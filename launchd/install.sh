#!/bin/sh
# Sets enigmagent up as a LaunchDaemon under its own user. Run it again to upgrade.
#
#   sudo launchd/install.sh PATH/TO/enigmagent
set -eu

label=dev.enigmagent.daemon
user=_enigmagent
agents=_enigmagent-agents
# Only root can write here. Homebrew gives /usr/local/bin to a user, who could swap the program.
program=/Library/PrivilegedHelperTools/enigmagent

fail() {
    echo "$1" >&2
    exit 1
}

# The first id in the range for system accounts that no user or group has.
free_id() {
    taken=$({ dscl . -list /Users UniqueID && dscl . -list /Groups PrimaryGroupID; } | awk '{ print $2 }')
    for id in $(seq 450 499); do
        echo "$taken" | grep -qx "$id" || { echo "$id" && return; }
    done
    fail "no id from 450 to 499 is free"
}

[ "$(uname)" = Darwin ] || fail "this script is for macOS"
[ "$(id -u)" = 0 ] || fail "run this with sudo"
[ -x "${1:-}" ] || fail "usage: $0 PATH/TO/enigmagent"

for group in "$user" "$agents"; do
    if ! dscl . -read "/Groups/$group" >/dev/null 2>&1; then
        id=$(free_id)
        dseditgroup -o create -i "$id" "$group"
    fi
done
if ! id "$user" >/dev/null 2>&1; then
    id=$(free_id)
    dscl . -create "/Users/$user"
    dscl . -create "/Users/$user" UniqueID "$id"
    dscl . -create "/Users/$user" PrimaryGroupID "$(dscl . -read "/Groups/$user" PrimaryGroupID | awk '{ print $2 }')"
    dscl . -create "/Users/$user" UserShell /usr/bin/false
    dscl . -create "/Users/$user" NFSHomeDirectory /var/empty
    dscl . -create "/Users/$user" Password '*'
    dscl . -create "/Users/$user" IsHidden 1
fi

install -d -o root -g wheel -m 755 /var/lib
[ -d "$(dirname "$program")" ] || install -d -o root -g wheel -m 755 "$(dirname "$program")"
install -d -o root -g "$user" -m 750 /etc/enigmagent /etc/enigmagent/conf.d
install -d -o "$user" -g "$user" -m 700 /var/lib/enigmagent /var/log/enigmagent
# On macOS a new file takes its folder's group, so the agents' socket gets this one.
install -d -o "$user" -g "$agents" -m 755 /var/db/enigmagent
[ -e /var/log/enigmagent-daemon.log ] || install -o "$user" -g "$user" -m 600 /dev/null /var/log/enigmagent-daemon.log

launchctl bootout "system/$label" 2>/dev/null || true
# That can return while the daemon is still stopping, and until it has, `bootstrap` fails.
waited=0
while launchctl print "system/$label" >/dev/null 2>&1 && [ "$waited" -lt 90 ]; do
    sleep 1
    waited=$((waited + 1))
done
[ "$1" = "$program" ] || install -o root -g wheel -m 755 "$1" "$program"
install -o root -g wheel -m 644 "$(dirname "$0")/$label.plist" /Library/LaunchDaemons/
launchctl bootstrap system "/Library/LaunchDaemons/$label.plist"
echo "Installed $label. It runs as soon as \`sudo enigmagent init\` has made a vault." >&2
