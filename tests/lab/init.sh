#!/bin/bash
# A machine's services. It runs inside the machine, after boot.sh.
set -eu

containerd --config /etc/containerd.toml &>>/var/log/containerd.log &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.05; done

for archive in /opt/images/*.tar; do
  imported=/var/lib/${archive##*/}.imported
  if [ ! -e "$imported" ]; then
    ctr --namespace k8s.io images import "$archive"
    touch "$imported"
  fi
done

if [ -e /etc/kube-proxy.json ]; then
  kube-proxy --config /etc/kube-proxy.json &>>/var/log/kube-proxy.log &
fi
exec kubelet --config /etc/kubelet.json --kubeconfig /etc/kubelet.kubeconfig --node-ip "$ADDRESS" &>>/var/log/kubelet.log
