# Fences a node whose kubelet has stopped reporting, so that its StatefulSets' pods start elsewhere within seconds, and
# then reboots it. docs/how-to/dead-node.md explains each choice.

providers:
  bmc:
    type: redfish
    address: "https://{name}-bmc.mgmt.example.com"
    username: admin
    password_file: /etc/nodemend/bmc/password
    ca_file: /etc/nodemend/bmc/ca.pem
remediate:
  provider: bmc

rules:
  # Kubernetes sets Unknown after 50 s of silence, and `for` adds to that. Make the sum longer than a kubelet's restart
  # or a switch's failover takes, and than a reboot, if anything but nodemend reboots your machines.
  - name: dead-node
    condition: {type: Ready, status: Unknown, for: 10s}
    action: reboot

budget:
  max_concurrent: 2     # a fence needs a place, and one that a failed node holds is not free
  max_unhealthy: 20%    # if more than this fall silent, the network is the likelier cause, and none is powered off
