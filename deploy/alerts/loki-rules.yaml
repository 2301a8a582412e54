# Rules for Loki's ruler, on a log written with --logging-format=json. Change the
# stream selector to suit your labels. See docs/alerts.md.
#
# NOT RUN ON LOKI: only the names of events and keys are checked, against the catalogue.
groups:
- name: csi-medic
  rules:
  # Each heartbeat restates an outage, so this fires for as long as one lasts.
  - alert: CSIMedicVolumeUnhealthy
    expr: |
      sum by (node) (count_over_time({container="csi-medic"} | json | __error__="" | event="Heartbeat" | unhealthy > 0 [5m])) > 2
    labels:
      severity: warning
    annotations:
      summary: A volume on {{ $labels.node }} is unhealthy.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicvolumeunhealthy

  - alert: CSIMedicZoneOutage
    expr: |
      count by (zone) (
        sum by (zone, node) (count_over_time({container="csi-medic"} | json | __error__="" | event="Heartbeat" | unhealthy > 0 | zone!="" [2m]))
      ) >= 3
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: Volumes are unhealthy on {{ $value }} nodes in zone {{ $labels.zone }}.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimediczoneoutage

  - alert: CSIMedicRecoveryStalled
    expr: |
      sum by (node, driver, volume) (count_over_time({container="csi-medic"} | json | __error__="" | event="RecoveryStalled" [15m])) > 0
    labels:
      severity: critical
    annotations:
      summary: Volume {{ $labels.volume }} of {{ $labels.driver }} on {{ $labels.node }} is not being repaired.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicrecoverystalled

  - alert: CSIMedicPodRestartNeeded
    expr: |
      sum by (node, cause) (count_over_time({container="csi-medic"} | json | __error__="" | event="PodRestartNeeded" [15m])) > 0
    labels:
      severity: warning
    annotations:
      summary: A pod on {{ $labels.node }} cannot be repaired in place ({{ $labels.cause }}).
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicpodrestartneeded

  # This takes over from the rule above, and fires for as long as a pod needs a restart.
  - alert: CSIMedicPodRestartNeeded
    expr: |
      sum by (node) (count_over_time({container="csi-medic"} | json | __error__="" | event="Heartbeat" | restartsNeeded > 0 [3m])) > 0
    for: 14m
    labels:
      severity: warning
    annotations:
      summary: A pod on {{ $labels.node }} still needs a restart.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicpodrestartneeded

  - alert: CSIMedicVolumeUnknown
    expr: |
      sum by (node) (count_over_time({container="csi-medic"} | json | __error__="" | event="Heartbeat" | unknown > 0 [3m])) > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A volume on {{ $labels.node }} cannot be probed, so a fault would go unnoticed.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicvolumeunknown

  # This also fires, for an hour, for a node that has left the cluster.
  - alert: CSIMedicMonitorSilent
    expr: |
      sum by (node) (count_over_time({container="csi-medic"} | json | __error__="" | event="Heartbeat" [1h]))
      unless
      sum by (node) (count_over_time({container="csi-medic"} | json | __error__="" | event="Heartbeat" [5m]))
    labels:
      severity: warning
    annotations:
      summary: The monitor on {{ $labels.node }} has logged no heartbeat for five minutes.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicmonitorsilent
