#!/bin/sh
# Removes the LaunchDaemon. The vault, the manifest, the audit log and their user stay.
#
#   sudo launchd/uninstall.sh
set -eu

label=dev.enigmagent.daemon

if [ "$(uname)" != Darwin ] || [ "$(id -u)" != 0 ]; then
    echo "run this on macOS, with sudo" >&2
    exit 1
fi
launchctl bootout "system/$label" 2>/dev/null || true
rm -f "/Library/LaunchDaemons/$label.plist" /Library/PrivilegedHelperTools/enigmagent
echo "Removed $label. /etc/enigmagent, /var/lib/enigmagent and /var/log/enigmagent were kept." >&2
