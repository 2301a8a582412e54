# Alerts on the metrics that csi-medic serves at --http-endpoint. See docs/alerts.md.
groups:
- name: csi-medic
  rules:
  # Nodes that have an unhealthy volume of a driver, each with its zone.
  - record: node_driver:csi_medic_unhealthy:zone
    expr: |
      group by (node, driver) (csi_medic_volume_condition{condition="Unhealthy"})
      * on (node) group_left (zone)
      topk by (node) (1, group by (node, zone) (csi_medic_monitor_info{zone!=""}))

  - record: zone_driver:csi_medic_unhealthy_nodes:outage
    expr: count by (zone, driver) (node_driver:csi_medic_unhealthy:zone) >= 3

  # One page for a zone. While it holds, the next two are silent for its nodes.
  - alert: CSIMedicZoneOutage
    expr: zone_driver:csi_medic_unhealthy_nodes:outage
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: Volumes of {{ $labels.driver }} are unhealthy on {{ $value }} nodes in zone {{ $labels.zone }}.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimediczoneoutage

  - alert: CSIMedicVolumeUnhealthy
    expr: |
      group by (node, driver, volume) (csi_medic_volume_condition{condition="Unhealthy"})
      unless on (node, driver) (
        node_driver:csi_medic_unhealthy:zone and on (zone, driver) zone_driver:csi_medic_unhealthy_nodes:outage
      )
    for: 2m
    labels:
      severity: warning
    annotations:
      summary: Volume {{ $labels.volume }} of {{ $labels.driver }} on {{ $labels.node }} is unhealthy.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicvolumeunhealthy

  - alert: CSIMedicRecoveryStalled
    expr: |
      group by (node, driver, volume) (csi_medic_volume_stalled)
      unless on (node, driver) (
        node_driver:csi_medic_unhealthy:zone and on (zone, driver) zone_driver:csi_medic_unhealthy_nodes:outage
      )
    labels:
      severity: critical
    annotations:
      summary: Volume {{ $labels.volume }} of {{ $labels.driver }} on {{ $labels.node }} is not being repaired.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicrecoverystalled

  - alert: CSIMedicVolumeFlapping
    expr: |
      sum by (node, driver) (increase(csi_medic_repairs_total{result="succeeded"}[30m]))
      > 5 * count by (node, driver) (csi_medic_volume_condition)
    labels:
      severity: warning
    annotations:
      summary: Volumes of {{ $labels.driver }} on {{ $labels.node }} keep failing and being repaired.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicvolumeflapping

  - alert: CSIMedicVolumeFailedOver
    expr: max by (node, driver, volume) (csi_medic_volume_failover_alternative)
    labels:
      severity: info
    annotations:
      summary: Volume {{ $labels.volume }} of {{ $labels.driver }} on {{ $labels.node }} is mounted from alternative {{ $value }}.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicvolumefailedover

  - alert: CSIMedicVolumeUnknown
    expr: |
      group by (node, driver, volume) (csi_medic_volume_condition{condition="Unknown"})
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Volume {{ $labels.volume }} of {{ $labels.driver }} on {{ $labels.node }} cannot be probed, so a fault would go unnoticed.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicvolumeunknown

  - alert: CSIMedicPodRestartNeeded
    expr: |
      max by (node, driver, volume, cause) (csi_medic_pods_restart_needed) > 0
    labels:
      severity: warning
    annotations:
      summary: Pods on {{ $labels.node }} cannot use volume {{ $labels.volume }} of {{ $labels.driver }} until they restart ({{ $labels.cause }}).
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicpodrestartneeded

  # For a monitor that is too old to have that gauge, and so has no PodRecovered either.
  # In this rule and the next two, the half after "or" catches an event that came before the first scrape.
  - alert: CSIMedicPodRestartNeeded
    expr: |
      max by (node) (
        increase(csi_medic_events_total{event="PodRestartNeeded"}[15m]) > 0
        or (csi_medic_events_total{event="PodRestartNeeded"} > 0 unless csi_medic_events_total{event="PodRestartNeeded"} offset 15m)
      )
      unless on (node) csi_medic_events_total{event="PodRecovered"}
    labels:
      severity: warning
    annotations:
      summary: A pod on {{ $labels.node }} cannot be repaired in place.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicpodrestartneeded

  - alert: CSIMedicFilesLeftBehind
    expr: |
      max by (node) (
        increase(csi_medic_events_total{event="FilesLeftBehind"}[15m]) > 0
        or (csi_medic_events_total{event="FilesLeftBehind"} > 0 unless csi_medic_events_total{event="FilesLeftBehind"} offset 15m)
      )
    labels:
      severity: warning
    annotations:
      summary: A pod wrote to the disk of {{ $labels.node }} instead of its volume.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicfilesleftbehind

  - alert: CSIMedicStateFailed
    expr: |
      max by (node) (
        increase(csi_medic_events_total{event="StateFailed"}[15m]) > 0
        or (csi_medic_events_total{event="StateFailed"} > 0 unless csi_medic_events_total{event="StateFailed"} offset 15m)
      )
    labels:
      severity: warning
    annotations:
      summary: The monitor on {{ $labels.node }} cannot use its state directory.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicstatefailed

  - alert: CSIMedicProviderDown
    expr: max by (node, provider) (csi_medic_provider_up) == 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Provider {{ $labels.provider }} on {{ $labels.node }} does not answer.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicproviderdown

  - alert: CSIMedicProviderMoved
    expr: max by (node, provider) (csi_medic_provider_old_sockets{served="false"}) > 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Provider {{ $labels.provider }} on {{ $labels.node }} has left a socket, and a driver that was using it is stuck.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicprovidermoved

  - alert: CSIMedicWatchDegraded
    expr: max by (node, source) (csi_medic_watches_degraded) > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: The monitor on {{ $labels.node }} has lost its {{ $labels.source }} source.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicwatchdegraded

  - alert: CSIMedicConfigRejected
    expr: max by (node) (csi_medic_config_rejected) == 1
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: The monitor on {{ $labels.node }} runs on an older configuration.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicconfigrejected

  - alert: CSIMedicPaused
    expr: max by (node) (csi_medic_paused) == 1
    for: 1h
    labels:
      severity: warning
    annotations:
      summary: Repairs on {{ $labels.node }} have been paused for an hour.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicpaused

  # A node that has left the cluster is no longer a target, and raises nothing.
  # A monitor that has never answered is known only by its job.
  - alert: CSIMedicMonitorSilent
    expr: |
      group by (node) (
        (last_over_time(csi_medic_monitor_info[1d]) and on (job, instance) up == 0)
        or (up{job="csi-medic"} == 0 unless on (job, instance) last_over_time(csi_medic_monitor_info[1d]))
      )
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: The monitor on {{ $labels.node }} does not answer.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicmonitorsilent

  - alert: CSIMedicAbsent
    expr: absent(csi_medic_monitor_info)
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: No csi-medic monitor is being scraped.
      runbook_url: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicabsent
