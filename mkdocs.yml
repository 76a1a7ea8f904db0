site_name: nodemend
site_description: Drains sick Kubernetes nodes, has them rebooted or terminated, and brings them back.
strict: true
use_directory_urls: false  # so that the site also opens from a folder

validation:
  nav:
    omitted_files: warn
    not_found: warn
    absolute_links: warn
  links:
    not_found: warn
    anchors: warn
    absolute_links: warn
    unrecognized_links: warn

theme:
  name: material
  font: false  # it would load them from another host
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

hooks: [tools/linked_files.py]

# They change only how a page looks. The pages keep to Markdown that also reads well as a plain file.
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

nav:
  - index.md
  - start.md
  - How-to:
      - Install and look after it:
          - how-to/install.md
          - how-to/trial-week.md
          - how-to/run-without-helm.md
          - how-to/compose.md
          - how-to/redis.md
          - how-to/open-the-api.md
          - how-to/keep-the-history.md
          - how-to/monitor.md
          - how-to/upgrade.md
          - how-to/roll-back.md
          - how-to/uninstall.md
      - Reach your machines:
          - how-to/bmcs.md
          - how-to/platforms.md
          - how-to/escalate.md
          - how-to/dead-node.md
          - how-to/burn-in.md
          - how-to/gpu-fleet.md
      - Choose what starts a run:
          - how-to/health-events.md
          - how-to/nvsentinel.md
          - how-to/alerts.md
          - how-to/conditions.md
          - how-to/protect-nodes.md
          - how-to/gates.md
          - how-to/limits.md
      - Day to day:
          - how-to/console.md
          - how-to/stuck-run.md
          - how-to/tickets.md
          - how-to/repaired-node.md
          - how-to/roll-a-kernel.md
          - how-to/team-access.md
          - how-to/report.md
          - how-to/script.md
      - Build on it:
          - how-to/write-a-provider.md
          - how-to/extend.md
  - Reference:
      - When something is wrong:
          - reference/reason-codes.md
          - reference/runbook.md
          - reference/doctor.md
          - reference/events.md
          - reference/metrics.md
          - reference/glossary.md
      - Settings and interfaces:
          - reference/settings.md
          - reference/settings-file.md
          - reference/commands.md
          - reference/cli.md
          - reference/json.md
          - reference/console.md
          - reference/api.md
          - reference/api-behaviour.md
          - reference/access.md
          - reference/python.md
      - What a run does:
          - reference/runs.md
          - reference/stages.md
          - reference/admission.md
          - reference/previews.md
          - reference/steps.md
          - reference/fencing.md
          - reference/jobs.md
          - reference/rolls.md
          - reference/notifications.md
          - reference/history.md
          - reference/reports.md
      - What starts a run:
          - reference/faults.md
          - reference/health-events.md
          - reference/relay.md
          - reference/alertmanager.md
          - reference/conditions.md
          - reference/deletion-protection.md
          - reference/gates.md
          - reference/gpu-fleet.md
      - Providers:
          - reference/providers/index.md
          - reference/providers/redfish.md
          - reference/providers/fence_agent.md
          - reference/providers/node.md
          - reference/providers/ec2.md
          - reference/providers/metal3.md
          - reference/providers/cluster_api.md
          - reference/providers/janitor.md
          - reference/providers/webhook.md
          - reference/label-contract.md
          - reference/providers/classes.md
      - The installation:
          - reference/chart.md
          - reference/processes.md
          - reference/kubeconfig.md
          - reference/redis.md
          - reference/storage.md
          - reference/compatibility.md
          - reference/sandbox.md
  - Explanation:
      - explanation/architecture.md
      - explanation/promises.md
      - explanation/budget.md
      - explanation/fencing.md
      - explanation/rolls.md
      - explanation/security.md
      - explanation/availability.md
      - explanation/testing.md
      - explanation/lab.md
      - explanation/benchmarks.md
      - explanation/year.md
      - explanation/code.md
