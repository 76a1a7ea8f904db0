"""What is on a machine's disk before its first boot."""

import json
import secrets
from pathlib import Path

from tests.lab import images, network

_CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.BUSYBOX}"
disable_apparmor = true
restrict_oom_score_adj = true  # lowering a score needs CAP_SYS_RESOURCE, which the host may lack
cni.bin_dir = "/usr/lib/cni"
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "protectKernelDefaults": True,  # it fails where it would have written a sysctl
    "oomScoreAdj": 0,
    "cgroupDriver": "cgroupfs",
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    # The host's memory and disk are not the machine's to judge.
    "evictionHard": {"memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%"},
    "imageGCHighThresholdPercent": 100,
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    # For `kubectl exec` and `logs`. Only the lab can reach it.
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [network.ADDRESS],
    "clusterDomain": "cluster.local",
    "nodeStatusUpdateFrequency": "1s",  # how soon it reports a change
    "nodeStatusReportFrequency": "5m",  # the default, unless the line above is given
}
_KUBE_PROXY = {
    "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
    "kind": "KubeProxyConfiguration",
    "clientConnection": {"kubeconfig": "/etc/kube-proxy.kubeconfig"},
    "mode": "iptables",
    "clusterCIDR": network.PODS,
    "oomScoreAdj": 0,
    # Zero leaves the kernel's settings alone.
    "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
}


def write(disk, name, number, kubeconfig, proxy_kubeconfig, lease):
    """Without `proxy_kubeconfig` the machine runs no kube-proxy. The kubelet renews its Lease four times in `lease`."""
    kubelet = _KUBELET | {"address": network.machine_address(number), "nodeLeaseDurationSeconds": lease}
    ipam = {"type": "host-local", "subnet": network.pod_range(number), "dataDir": "/run/cni"}
    bridge = {"type": "bridge", "bridge": "pods", "isDefaultGateway": True, "hairpinMode": True, "ipam": ipam}
    files = {
        "cni/net.d/lab.conflist": json.dumps({"cniVersion": "1.0.0", "name": "lab", "plugins": [bridge]}),
        "containerd.toml": _CONTAINERD,
        "group": "root:x:0:\n",
        "hosts": f"127.0.0.1 localhost {name}\n",
        "init.sh": Path(__file__).with_name("init.sh").read_text(),
        "kubelet.json": json.dumps(kubelet),
        "kubelet.kubeconfig": kubeconfig,
        "machine-id": secrets.token_hex(16),
        "network": network.machine_commands(number),
        "os-release": Path("/etc/os-release").read_text(),
        "passwd": "root:x:0:0::/root:/bin/sh\n",
        "resolv.conf": "",
    }
    if proxy_kubeconfig:
        files |= {"kube-proxy.json": json.dumps(_KUBE_PROXY), "kube-proxy.kubeconfig": proxy_kubeconfig}
    for folder in ("etc/cni/net.d", "tmp", "var/lib", "var/log"):
        (disk / folder).mkdir(parents=True)
    for path, text in files.items():
        (disk / "etc" / path).write_text(text)
    for folder in ("bin", "sbin", "lib", "lib64"):
        (disk / folder).symlink_to(f"usr/{folder}")
    (disk / "var/run").symlink_to("../run")
