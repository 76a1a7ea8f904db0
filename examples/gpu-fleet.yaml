# A fleet of NVIDIA GPU servers with BMCs. A hardware fault drains its node, saves a bug report, reboots, and runs a
# DCGM burn-in. If that fails, a power cycle follows; if it fails again, the node is parked and you get a ticket.
# It has not run on GPUs. docs/how-to/gpu-fleet.md says what to install.
# docs/reference/gpu-fleet.md gives NVIDIA's guidance for each XID.

node_selector: nvidia.com/gpu.present=true

providers:
  host: {type: node}
  bmc:
    type: redfish
    address: "https://{name}-bmc.mgmt.example.com"
    username: admin
    password_file: /etc/nodemend/bmc/password
    ca_file: /etc/nodemend/bmc/ca.pem

remediate:
  before: [logs]
  steps:  # none terminates: a broken server waits for its repair
    - {provider: host, method: restart, timeout: 20m}
    - {provider: bmc, method: power_cycle, timeout: 25m}
verify:
  timeout: 30m  # for all GPUs to be offered again; the GPU Operator may build its driver first
  jobs: [burn-in]
on_failure: park

# For 400 servers. In a real year of such a fleet, no fault would have waited for a place: docs/explanation/year.md
budget: {max_concurrent: 10, max_parked: 10%}

notify:
  - name: tickets
    url_file: /etc/nodemend/notify/tickets-url
    events: [parked, failed, held]
  - name: chat
    apprise_file: /etc/nodemend/notify/chat-url
    events: [fenced, breaker_open, breaker_closed]

# The first rule that matches counts. SysLogs* are checks of NVSentinel's syslog monitor; GpuXid, GpuRowRemapFailed and
# GpuTooHot are the alerts in docs/reference/gpu-fleet.md. With `cancel_on_recovery: false`, a monitor that forgets
# a fault cannot return the node without a burn-in.
rules:
  # XIDs, by the Immediate Action in NVIDIA's catalog.
  - name: xid-application  # RESTART_APP: the job fails, and the GPU can take the next one
    event:
      checkName: [SysLogsXIDError, GpuXid]
      errorCode: [8, 11, 13, 25, 31, 32, 39, 40, 41, 60, 68, 69, 70, 71, 72, 75, 76, 77, 80, 82, 83, 84, 85, 86, 88, 89,
                  94, 96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135, 139]
    action: ignore

  - name: xid-informational  # IGNORE. Also 45, the cleanup after another error, and 162 and 163, power smoothing
    event:
      checkName: [SysLogsXIDError, GpuXid]
      errorCode: [14, 37, 38, 43, 44, 45, 63, 66, 67, 92, 93, 106, 107, 108, 121, 137, 141, 152, 153, 157, 160, 161,
                  162, 163]
    action: ignore

  - name: xid-reset  # RESET_GPU, RESTART_BM, RESTART_VM, and the workflows that can end in a reset
    event:
      checkName: [SysLogsXIDError, GpuXid]
      errorCode: [46, 48, 62, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 143, 151, 155, 156, 158, 159, 171, 172]
    action: reboot
    cancel_on_recovery: false

  # For 144 to 150 and 154 the action is in the rest of the kernel's message. NVSentinel decodes that, and may also
  # know newer XIDs. An alert has only the number, where 0 means no error.
  - name: xid-decoded-harmless
    event: {checkName: SysLogsXIDError, isFatal: false}
    action: ignore

  - name: xid-decoded-reset
    event: {checkName: SysLogsXIDError, recommendedAction: [COMPONENT_RESET, RESTART_VM, RESTART_BM]}
    action: reboot
    cancel_on_recovery: false

  - name: xid-not-decoded
    event: {checkName: GpuXid, errorCode: [0, 144, 145, 146, 147, 148, 149, 150, 154]}
    action: ignore

  - name: xid-needs-a-person  # 54, a power cable; 78, software versions; CONTACT_SUPPORT; and any unknown XID
    event: {checkName: [SysLogsXIDError, GpuXid], errorCode: "*"}
    action: drain
    cancel_on_recovery: false

  - name: gpu-or-nvswitch-lost
    event: {checkName: [SysLogsGPUFallenOff, SysLogsSXIDError], isFatal: true}
    action: reboot
    cancel_on_recovery: false

  # DCGM's health watches, through NVSentinel's GPU monitor.
  - name: dcgm-unreachable  # it says nothing of the GPUs, and comes whenever the monitor starts before DCGM
    event: {checkName: GpuDcgmConnectivityFailure}
    action: ignore

  - name: dcgm-reset
    event: {agent: gpu-health-monitor, isFatal: true, recommendedAction: [COMPONENT_RESET, RESTART_VM, RESTART_BM]}
    action: reboot
    cancel_on_recovery: false

  - name: dcgm-needs-a-person
    event: {agent: gpu-health-monitor, isFatal: true}
    action: drain
    cancel_on_recovery: false

  # Alerts on the DCGM exporter's metrics.
  - name: row-remap-failed  # the flag outlasts a reset
    event: {agent: alertmanager, checkName: GpuRowRemapFailed}
    action: drain
    wait_for_recovery: true

  - name: gpu-too-hot  # a hot GPU is slow, but its job may finish
    event: {agent: alertmanager, checkName: GpuTooHot}
    action: cordon
    cancel_on_recovery: true

  # NICs.
  - name: nic-firmware-hung
    event: {checkName: SysLogsNICDriverError, isFatal: true}
    action: reboot
    cancel_on_recovery: false

  # A reboot mends no cable, and the burn-in tests none. Only the monitor's word returns the node.
  - name: nic-link
    event: {agent: nic-health-monitor, isFatal: true}
    action: drain
    wait_for_recovery: true

  # It is fenced. A node that waits for a person is left out, since that person may have switched it off.
  - name: dead-node
    condition: {type: Ready, status: Unknown, for: 10m}
    nodes: nodemend.io/state notin (parked, held)
    action: reboot

jobs:
  # Saves the kernel's log and NVIDIA's bug report on the node's disk. If it fails, the reboot goes ahead.
  logs:
    timeout: 12m
    pod:
      volumes:
        - {name: host, hostPath: {path: /}}
      containers:
        - name: logs
          image: busybox:1.37
          securityContext: {privileged: true}
          volumeMounts:
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
          env:
            - {name: HOST, value: /host}
            - {name: SUMMARY, value: /dev/termination-log}
          command:
            - sh
            - -c
            - |
              set -u
              finish() { printf '%s\n' "$2" | tee "$SUMMARY"; sync; exit "$1"; }
              folder="/var/log/nodemend/$NODEMEND_RUN"
              saved="$HOST$folder"
              place="$NODEMEND_NODE:$folder"

              mkdir -p "$saved" || finish 1 "Nothing was saved: cannot create $place"
              printf '%s\n' "$NODEMEND_FAULT" > "$saved/fault.txt"
              dmesg > "$saved/dmesg.txt"
              sync  # the report can hang a sick machine

              root="$HOST/run/nvidia/driver"  # the GPU Operator's driver, or else the host's
              [ -x "$root/usr/bin/nvidia-bug-report.sh" ] || root="$HOST"
              [ -x "$root/usr/bin/nvidia-bug-report.sh" ] ||
                finish 1 "The node has no nvidia-bug-report.sh. The kernel's log is in $place"
              work=$(mktemp -d "$root/tmp/nodemend.XXXXXX") ||
                finish 1 "No room for a bug report. The kernel's log is in $place"

              report() {
                name="$1"; shift
                timeout -s KILL 300 chroot "$root" nvidia-bug-report.sh --output-file "${work#"$root"}/$name" "$@"
              }
              report nvidia-bug-report.log || report nvidia-bug-report-safe-mode.log --safe-mode
              code=$?
              mv "$work"/* "$saved" || code=1
              rmdir "$work"
              [ "$code" = 0 ] || finish 1 "The bug report is missing or cut short. The kernel's log is in $place"
              finish 0 "The bug report and the kernel's log are in $place"

  # Exit 1 blames the machine, and leads to the next step. Exit 126 says that nothing was proved, and leads to none.
  burn-in:
    timeout: 1h
    pod:
      runtimeClassName: nvidia
      volumes:
        - {name: work, emptyDir: {}}
      containers:
        - name: dcgm
          image: nvidia/dcgm:4.5.2-1-ubuntu22.04  # the script reads the table of DCGM 4
          securityContext: {privileged: true}
          workingDir: /work
          volumeMounts:
            - {name: work, mountPath: /work}
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}  # however many the node has
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
            - {name: LEVEL, value: "3"}
            - {name: MUST_PASS, value: software memory diagnostic pcie}  # on each GPU; DCGM exits 0 for a skipped test
            - {name: SUMMARY, value: /dev/termination-log}
          command:
            - sh
            - -c
            - |
              set -u
              finish() { { cat details; printf '%s\n' "$2"; } | tee "$SUMMARY"; exit "$1"; }
              unproved() { finish 126 "The burn-in proved nothing: $1"; }

              nvidia-smi --query-gpu=index,pci.bus_id,uuid,serial --format=csv,noheader > details 2>&1
              code=$?
              case "$code" in
                0) cp details gpus ;;
                8|10|14|15) finish 1 "nvidia-smi exited with $code: a GPU's power, interrupts, infoROM or bus" ;;
                *) unproved "nvidia-smi exited with $code" ;;
              esac
              count=$(grep -c '^[0-9]' gpus) || unproved "the container sees no GPU"
              nvidia-smi -pm 1  # DCGM's software test fails without persistence mode

              nv-hostengine > details 2>&1 || unproved "nv-hostengine did not start"
              tries=0
              until dcgmi discovery -l > details 2>&1; do
                tries=$((tries + 1))
                [ "$tries" -lt 30 ] || unproved "nv-hostengine does not answer"
                sleep 1
              done

              dcgmi diag -r "$LEVEL" > table 2>&1
              code=$?
              cat table

              # The table has a row for each test, and under it one for each GPU, with warnings wrapped at 45 columns.
              : > warnings
              awk -F'|' '
                function trim(text) { gsub(/^ +| +$/, "", text); return text }
                NF < 4 { next }
                { name = trim($2); result = trim($3) }
                name != "" && result ~ /^(Pass|Fail|Warn|Skip|Not Run)$/ { test = name; n = 0; print result, test; next }
                result ~ /^[A-Z]+[0-9]+: (Pass|Fail|Skip|Not Run)$/ {
                  split(result, part, ": "); n = 0; print part[2], test, part[1]; next
                }
                name != "" { n = 0 }
                name ~ /^Warning/ { n = ++total; said[n] = test ", " name ": " }
                n { said[n] = said[n] substr($3, 2, 45) }
                END { for (n = 1; n <= total && n <= 3; n++) print trim(substr(said[n], 1, 200)) > "warnings" }
              ' table > results

              if grep -q '^Fail' results; then
                cp warnings details
                while IFS=, read -r index rest; do
                  if grep -q "^Fail .* GPU$index\$" results; then echo "GPU$index is$rest"; fi
                done < gpus >> details
                failed=$(awk '$1 == "Fail" { printf " %s", $NF }' results)
                # The software test also fails for a wrong setup. 205 is DCGM's call to isolate the GPU.
                if [ "$code" = 205 ] || grep '^Fail' results | grep -qv '^Fail software'; then
                  finish 1 "The burn-in failed:$failed"
                fi
                unproved "only DCGM's software test failed"
              fi

              tail -n 10 table > details
              [ "$code" = 0 ] || unproved "dcgmi exited with $code, and names no failed test"
              cp warnings details
              for name in $MUST_PASS; do
                passed=$(grep -c "^Pass $name GPU" results)
                [ "$passed" = "$count" ] || unproved "$name passed on only $passed of $count GPUs"
              done
              awk '$1 == "Skip" && !seen[$2]++ { print "DCGM skipped " $2 }' results >> details
              finish 0 "The burn-in passed on $count GPUs"
