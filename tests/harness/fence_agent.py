"""A fence agent of our own. Its machines are files in a folder, by plug, else by address."""

import os

_AGENT = r"""#!/bin/sh
cd "$(dirname "$0")"
action=reboot
echo "$#" >arguments
env >environment
cat >input
while IFS== read -r key value; do
    case $key in action | ip | plug | password) read -r "$key" <<END
$value
END
    esac
done <input
machine=${plug:-$ip}
echo "$machine $action" >>runs
[ -f before ] && . ./before
if [ -f password ] && [ "$password" != "$(cat password)" ]; then
    echo refused >>refusals
    echo "2026-01-01 00:00:00,000 ERROR: Failed: Unable to obtain correct plug status" >&2
    exit 1
fi
[ -f "power/$machine" ] || exit 1
if [ "$action" = status ]; then
    echo "Status: $(tr a-z A-Z <"power/$machine")"
    grep -q on "power/$machine" || exit 2
    exit 0
fi
echo "$action" >"power/.$machine" && mv "power/.$machine" "power/$machine"
echo "$machine power_$action" >>effects
[ -f after ] && . ./after
exit 0
"""


class Agent:
    def __init__(self, folder, *machines, name="fence_ours", password=None):
        self.folder, self.path = folder, folder / name
        (folder / "power").mkdir(parents=True)
        self.path.write_text(_AGENT)
        self.path.chmod(0o755)
        for machine in machines:
            (folder / "power" / machine).write_text("on\n")
        if password:
            (folder / "password").write_text(password)

    def before(self, script):
        """Shell that it runs once it has read its input."""
        (self.folder / "before").write_text(script + "\n")

    def after(self, script):
        """Shell that it runs after an effect."""
        (self.folder / "after").write_text(script + "\n")

    def lines(self, name):
        """`input`, `arguments` and `environment` are of the last run; `runs`, `effects` and `refusals` of all."""
        file = self.folder / name
        return file.read_text().splitlines() if file.exists() else []

    def effects(self):
        return [tuple(line.split()) for line in self.lines("effects")]

    def put_on_path(self, monkeypatch):
        monkeypatch.setenv("PATH", f"{self.folder}{os.pathsep}{os.environ['PATH']}")
