# Prometheus alerts on the metrics that csi-medic.mtail makes of the log. See docs/alerts.md.
groups:
- name: csi-medic-log
  rules:
  # Outages that the node's latest run has opened and not closed.
  - record: volume:csi_medic_log_outage:open
    expr: |
      group by (node, zone, driver, volume) (
        csi_medic_log_outage_run == on (job, instance, node) group_left csi_medic_log_starts_total
      )

  - record: zone_driver:csi_medic_log_unhealthy_nodes:outage
    expr: count by (zone, driver) (group by (node, zone, driver) (volume:csi_medic_log_outage:open{zone!=""})) >= 3

  # One page for a zone. While it holds, the next two are silent for its nodes.
  - alert: CSIMedicZoneOutage
    expr: |
      zone_driver:csi_medic_log_unhealthy_nodes:outage
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: Volumes of {{ $labels.driver }} are unhealthy on {{ $value }} nodes in zone {{ $labels.zone }}.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimediczoneoutage

  - alert: CSIMedicVolumeUnhealthy
    expr: |
      volume:csi_medic_log_outage:open unless on (zone, driver) zone_driver:csi_medic_log_unhealthy_nodes:outage
    for: 2m
    labels:
      severity: warning
    annotations:
      summary: Volume {{ $labels.volume }} of {{ $labels.driver }} on {{ $labels.node }} is unhealthy.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicvolumeunhealthy

  - alert: CSIMedicRecoveryStalled
    expr: |
      group by (node, zone, driver, volume) (
        csi_medic_log_stalled_run == on (job, instance, node) group_left csi_medic_log_starts_total
      )
      unless on (zone, driver) zone_driver:csi_medic_log_unhealthy_nodes:outage
    labels:
      severity: critical
    annotations:
      summary: Volume {{ $labels.volume }} of {{ $labels.driver }} on {{ $labels.node }} is not being repaired.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicrecoverystalled

  # Heartbeats keep this firing if the opening line was missed, voided or has expired.
  - alert: CSIMedicVolumeUnhealthy
    expr: |
      group by (node) (increase(csi_medic_log_unhealthy_beats_total[3m]) > 0)
      unless on (node) volume:csi_medic_log_outage:open
    for: 4m
    labels:
      severity: warning
    annotations:
      summary: A volume on {{ $labels.node }} is unhealthy.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicvolumeunhealthy

  - alert: CSIMedicVolumeUnknown
    expr: |
      group by (node) (increase(csi_medic_log_unknown_beats_total[3m]) > 0)
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A volume on {{ $labels.node }} cannot be probed, so a fault would go unnoticed.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicvolumeunknown

  # The event raises it at once, and heartbeats keep it firing.
  - alert: CSIMedicPodRestartNeeded
    expr: |
      group by (node) (
        increase(csi_medic_log_events_total{event="PodRestartNeeded"}[15m]) > 0
        or (csi_medic_log_events_total{event="PodRestartNeeded"} unless csi_medic_log_events_total{event="PodRestartNeeded"} offset 15m)
        or increase(csi_medic_log_restart_beats_total[3m]) > 0
      )
    labels:
      severity: warning
    annotations:
      summary: A pod on {{ $labels.node }} cannot be repaired in place.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicpodrestartneeded

  # The series of a dead node stop, along with its mtail.
  - alert: CSIMedicMonitorSilent
    expr: |
      group by (node) (last_over_time(csi_medic_log_beats_total[1h] offset 4m))
      unless on (node) increase(csi_medic_log_beats_total[4m]) > 0
    for: 1m
    labels:
      severity: warning
    annotations:
      summary: The monitor on {{ $labels.node }} has logged no heartbeat for five minutes.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicmonitorsilent

  - alert: CSIMedicAbsent
    expr: |
      absent(csi_medic_log_beats_total)
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: No csi-medic log is being read.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicabsent
