#!/bin/bash
# PID 1 of a machine, started by machine.py in the machine's disk, with namespaces of its own.
# It builds a root from which the host cannot be changed, enters it, and hands over to init.sh.
set -euo pipefail
[ $$ = 1 ] || { echo "boot.sh runs only as PID 1 of a new namespace" >&2; exit 1; }

share() { mkdir -p "$2"; mount --bind -o ro "$1" "$2"; }
mount_new() { mkdir -p "$2"; mount -t "$1" -o "${3:-defaults}" "$1" "$2"; }
pretend() { local file; file=$(mktemp -p run); echo "$2" >"$file"; chmod 444 "$file"; mount --bind "$file" "proc/sys/$1"; }

mount --bind "$PWD" "$PWD"
cd "$PWD"
share /usr usr
share "$PROGRAMS" opt/kubernetes
share "$IMAGES" opt/images
mount_new tmpfs run
mkdir -p mnt/shared
mount --bind "$SHARED" mnt/shared

# No disk, console or watchdog of the host's. The kubelet insists on a kernel log, and gets an empty file.
mount_new tmpfs dev mode=755
cp --archive /dev/{null,zero,full,random,urandom,tty} dev
touch dev/kmsg
mount_new devpts dev/pts newinstance,ptmxmode=666
mount_new tmpfs dev/shm
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd

# Of the kernel's settings only those of this network namespace can be written.
mount_new proc proc
mount --bind proc/sys/net proc/sys/net
mount --rbind proc/sys proc/sys
mount -o remount,bind,ro proc/sys
if [ -e proc/sysrq-trigger ]; then mount --bind dev/null proc/sysrq-trigger; fi
pretend kernel/random/boot_id "$BOOT_ID"
echo "$BOOT_ID" >run/boot_id  # for pods, whose own /proc has the host's
# The kubelet starts only with these values.
pretend kernel/keys/root_maxbytes 25000000
pretend kernel/keys/root_maxkeys 1000000
pretend kernel/panic 10
pretend kernel/panic_on_oops 1
pretend vm/overcommit_memory 1
pretend vm/panic_on_oom 0

# The kubelet reads the system UUID from the firmware's tables, and needs no other class of device but the network.
mount_new sysfs sys ro
share sys/class/net run/class/net
mkdir -p run/class/dmi/id
echo "$SYSTEM_UUID" >run/class/dmi/id/product_uuid
mount --rbind run/class sys/class

# In its cgroup namespace, the machine's own cgroups look like the roots.
mount_new tmpfs sys/fs/cgroup
for hierarchy in $HIERARCHIES; do
  case $hierarchy in
    name=*) mount_new cgroup "sys/fs/cgroup/${hierarchy#name=}" "none,$hierarchy" ;;
    *) mount_new cgroup "sys/fs/cgroup/$hierarchy" "$hierarchy" ;;
  esac
done

hostname "$NAME"
ip -batch etc/network

mkdir -p host
pivot_root . host
cd /
umount --lazy /host
mount --make-rshared /
exec setpriv --bounding-set -sys_boot,-sys_module,-sys_rawio,-sys_time,-syslog tini-static -- bash /etc/init.sh
