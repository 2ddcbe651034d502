# Prometheus rules. docs/monitoring.md has a runbook for each, under the alert's name.
groups:
  - name: nodeward
    rules:
      - alert: NodewardNoLeader
        expr: absent(nodeward_hub_leader == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No hub is leading, so no change reaches any node.
      - alert: NodewardAgentsDisconnected
        expr: max(nodeward_hub_nodes{state="Disconnected"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} nodes have no stream to the hub."
      - alert: NodewardCertificateExpiring
        expr: min(nodeward_hub_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The hub's certificate ends within a week.
      - alert: NodewardWatchBroken
        expr: nodeward_watches_broken > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot watch {{ $labels.resource }}."
      - alert: NodewardReconcileFailing
        expr: nodeward_queue_failing > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps failing on {{ $value }} objects in queue {{ $labels.queue }}."
      - alert: NodewardEvictionPending
        expr: max(nodeward_hub_evictions{state="Counting"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} works are missing, and their objects will be deleted."
      - alert: NodewardEvictionsHeld
        expr: max(nodeward_hub_evictions{state="Held"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The brake holds {{ $value }} evictions: most works have gone missing at once."
      - alert: NodewardStorageUnreadable
        expr: nodeward_agent_storage_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot read its disks or LVM."
      - alert: NodewardStorageCommandsHang
        expr: sum by (instance) (increase(nodeward_storage_commands_total{result="Timeout"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Storage commands on {{ $labels.instance }} pass their deadline."
      - alert: NodewardVolumeFailed
        expr: nodeward_agent_volumes{phase="Failed"} > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} volumes on {{ $labels.instance }} are lost, or cannot be made or used."
      - alert: NodewardVolumeLost
        expr: max(nodeward_hub_lost_volumes) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The data of {{ $value }} volumes is not on their nodes."
      - alert: NodewardClaimWaiting
        expr: max by (awaits) (nodeward_hub_waiting_claims) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} claims are held up, and wait for their {{ $labels.awaits }}."
      - alert: NodewardVolumeGroupNotReady
        expr: max(nodeward_hub_volume_groups{phase="NotReady"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} volume groups take no volumes."
      - alert: NodewardVolumeGroupNearlyFull
        # A group with a thin pool is meant to be full: the pool has its space.
        expr: >-
          nodeward_agent_volume_group_free_bytes / nodeward_agent_volume_group_size_bytes < 0.1
          unless on (instance, volume_group) nodeward_agent_thin_pool_size_bytes
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.volume_group }} on {{ $labels.instance }} has under 10% free."
      - alert: NodewardThinPoolNearlyFull
        expr: nodeward_agent_thin_pool_used_bytes / nodeward_agent_thin_pool_size_bytes > 0.795
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Thin pool {{ $labels.volume_group }}/{{ $labels.thin_pool }} on {{ $labels.instance }} is 80% full."
      - alert: NodewardThinPoolRefusing
        expr: nodeward_agent_thin_pool_ready == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Thin pool {{ $labels.volume_group }}/{{ $labels.thin_pool }} on {{ $labels.instance }} is about to fail writes."
      - alert: NodewardMirrorDegraded
        expr: sum by (instance, volume_group) (nodeward_agent_mirror_state{state=~"Degraded|NotMirrored"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A mirror in group {{ $labels.volume_group }} on {{ $labels.instance }} depends on one disk."
      - alert: NodewardMirrorMismatches
        expr: sum by (instance, volume_group) (nodeward_agent_mirror_state{state="Mismatches"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The legs of a mirror in group {{ $labels.volume_group }} on {{ $labels.instance }} differ."
      - alert: NodewardMaintenanceStuck
        expr: max by (phase) (nodeward_hub_maintenances{phase=~"Draining|RequestorFailed"}) > 0
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: "Some NodeMaintenance has been in phase {{ $labels.phase }} throughout two hours."
      - alert: NodewardRolloutHalted
        expr: max(nodeward_hub_rollouts{state="Halted"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} rollouts have stopped because nodes failed."
      - alert: NodewardBackupFailed
        expr: max(nodeward_hub_backup_claims{state="Failed"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The newest backup of some claim has failed."
      - alert: NodewardBackupOverdue
        expr: max(nodeward_hub_backup_claims{state="Overdue"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Some claim has no recent good backup."
      - alert: NodewardBackupDamaged
        expr: max by (state) (nodeward_hub_backups{state=~"Damaged|Unchecked"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A check has left some backup {{ $labels.state }}."
      - alert: NodewardBackupStoreNotReady
        expr: max(nodeward_hub_backup_stores{state="NotReady"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A BackupStore cannot be used."
      - alert: NodewardBackupPolicyNotReady
        expr: max(nodeward_hub_backup_policies{state="NotReady"}) > 0
        for: 60m
        labels: { severity: warning }
        annotations:
          summary: "A BackupPolicy backs nothing up."
      - alert: NodewardRebootStopped
        expr: max(nodeward_hub_reboots{state="Overdue"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A rebooted node or its pinned pods have not come back, and no other node is rebooted."
      - alert: NodewardMaintenancePolicyBroken
        expr: max by (state) (nodeward_hub_maintenance_policies{state=~"InvalidSpec|QueryFailed"}) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "A MaintenancePolicy admits nothing because of {{ $labels.state }}."
