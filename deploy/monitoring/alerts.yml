# A series moves to another node with its leader or coordinator, so rules about the cluster drop the instance label.
groups:
  - name: raftsman-groups
    rules:
      - alert: RaftsmanGroupStalled
        expr: max by (consumergroup) (raftsman_consumergroup_health{health="stalled"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Group {{ $labels.consumergroup }} has members, and makes no progress"
          description: "`raftsman group describe` shows the partition and the member that are stuck."

      - alert: RaftsmanGroupFallingBehind
        expr: max by (consumergroup) (raftsman_consumergroup_health{health="falling-behind"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.consumergroup }} reads more slowly than its topics are written"
          description: Add members, up to one for each partition, or make them faster.

      - alert: RaftsmanGroupLagging
        expr: max by (consumergroup, topic) (raftsman_consumergroup_lag_seconds) > 15 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.consumergroup }} is {{ $value | humanizeDuration }} behind in {{ $labels.topic }}"
          description: Start its consumers or, if it is no longer used, delete it.

  - name: raftsman-cluster
    rules:
      - alert: RaftsmanQuorumLost
        expr: max(raftsman_raft_has_quorum) == 0 or max(up{job="raftsman"}) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No node sees a Raft quorum
          description: Nothing can be elected or changed until most controllers are up and in touch.

      # A node that is cut off goes on exporting what it last knew, so these four heed only nodes with a quorum.
      - alert: RaftsmanNodeDown
        expr: max by (node) (raftsman_node_up and on (instance) raftsman_raft_has_quorum == 1) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} is down"
          description: "`raftsman cluster watch` shows when and why it left."

      - alert: RaftsmanPartitionsOffline
        expr: min(raftsman_partitions_offline and on (instance) raftsman_raft_has_quorum == 1) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Partitions with no leader: {{ $value }}"
          description: "They can be neither read nor written. `raftsman cluster health` names them."

      - alert: RaftsmanPartitionsUnderMinIsr
        expr: min(raftsman_partitions_under_min_isr and on (instance) raftsman_raft_has_quorum == 1) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Partitions below min.insync.replicas: {{ $value }}"
          description: "They refuse writes with acks=all. `raftsman cluster health` names them."

      - alert: RaftsmanPartitionsUnderReplicated
        expr: min(raftsman_partitions_under_replicated and on (instance) raftsman_raft_has_quorum == 1) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Partitions with a replica out of sync: {{ $value }}"
          description: "`raftsman cluster health` names them."

  - name: raftsman-disks
    rules:
      - alert: RaftsmanDiskFilling
        expr: |
          raftsman_disk_free_bytes / raftsman_disk_size_bytes < 0.4
            and predict_linear(raftsman_disk_free_bytes[1h], 6 * 3600) < raftsman_disk_reserve_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} will be full within six hours"
          description: Shorten retention, move partitions away, or add room.

      - alert: RaftsmanDiskFull
        expr: raftsman_disk_full == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses writes for lack of room"
          description: Delete records or topics, or add room. It resumes by itself.

      - alert: RaftsmanCleanerStuck
        expr: |
          raftsman_cleaner_uncleanable_replicas > 0
            or increase(raftsman_cleaner_rounds_total[1h]) + increase(raftsman_cleaner_compactions_total[1h]) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Compaction on {{ $labels.instance }} fails or stands still"
          description: Its compacted topics grow until it goes on. The node's log says why.

      - alert: RaftsmanReplicaDamaged
        expr: raftsman_damaged_replicas > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has damaged records that no other replica has mended"
          description: "`raftsman cluster health` names the offsets."
