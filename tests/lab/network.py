"""The lab's addresses. A bridge joins the machines to the control plane, and no route leads anywhere else."""

import subprocess

BRIDGE = "lab"
ADDRESS = "10.200.0.254"  # the bridge's own: the API server, CoreDNS and the power switches
PODS = "10.201.0.0/16"
SERVICES = "10.202.0.0/24"
API_SERVICE = "10.202.0.1"
NUMBERS = range(1, 10)  # of the machines


def machine_address(number):
    return f"10.200.0.{number}"


def pod_range(number):
    return f"10.201.{number}.0/24"


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def add_bridge(stack):
    # Without an address of its own a bridge takes a port's, which changes when that machine is switched off.
    ip(f"link add {BRIDGE} address 02:00:00:00:00:fe type bridge")
    stack.callback(ip, f"link delete {BRIDGE}")
    ip(f"address add {ADDRESS}/24 dev {BRIDGE}", f"link set {BRIDGE} up", *_pod_routes(NUMBERS))


def plug_in(number, pid):
    ip(
        f"link add port{number} type veth peer name eth0 address 02:00:00:00:00:{number:02x} netns {pid}",
        f"link set port{number} master {BRIDGE} up",
    )


def cut_off(number):
    ip(f"link set port{number} nomaster")


def unplug(number):
    ip(f"link delete port{number}")


def machine_commands(number):
    """For `ip -batch`, inside the machine."""
    commands = ["link set lo up", f"address add {machine_address(number)}/24 dev eth0", "link set eth0 up"]
    commands += _pod_routes(other for other in NUMBERS if other != number)
    return "\n".join([*commands, f"route add {SERVICES} dev eth0", ""])


def _pod_routes(numbers):
    return [f"route add {pod_range(number)} via {machine_address(number)}" for number in numbers]
