# A series moves to another node with its leader or coordinator, so rules about the cluster drop the instance label.
# It is missing while it moves, which would reset an alert, so they also go by its last value for a while.
groups:
  - name: raftsman-groups
    rules:
      # A coordinator that is cut off from the quorum is heeded only if no node sees one.
      - record: consumergroup:raftsman_health:max
        expr: |
          max by (consumergroup, health) (
            raftsman_consumergroup_health
              unless on (instance) (raftsman_raft_has_quorum == 0 and on () max(raftsman_raft_has_quorum) == 1)
          )

      # After a failover a group has no series for a moment, and is then `unknown` for a window or more. Neither shows
      # that it has recovered, so the next two alerts stay as they are, pending or firing, until its health is known.
      # That leaves out a group that is `unknown` for good, since it assigns itself only some partitions of a topic.
      - record: consumergroup:raftsman_health:unknown
        expr: |
          max by (consumergroup) (
            last_over_time(consumergroup:raftsman_health:max{health="unknown"}[2m])
          ) unless on (consumergroup) (
            raftsman_consumergroup_uncounted_partitions > 0
              and on (consumergroup) kafka_consumergroup_members == 0
              unless on (consumergroup) (
                raftsman_consumergroup_partition_health{health="unknown"}
                  and on (consumergroup, topic, partition) kafka_consumergroup_current_offset
              )
          )

      - alert: RaftsmanGroupStalled
        expr: |
          max by (consumergroup) (last_over_time(consumergroup:raftsman_health:max{health="stalled"}[2m])) == 1
            or consumergroup:raftsman_health:unknown == 1
              and on (consumergroup) ALERTS{alertname="RaftsmanGroupStalled"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Group {{ $labels.consumergroup }} has members, and makes no progress"
          description: "`raftsman group describe` shows the partition and the member that are stuck."

      - alert: RaftsmanGroupFallingBehind
        expr: |
          max by (consumergroup) (last_over_time(consumergroup:raftsman_health:max{health="falling-behind"}[2m])) == 1
            or consumergroup:raftsman_health:unknown == 1
              and on (consumergroup) ALERTS{alertname="RaftsmanGroupFallingBehind"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.consumergroup }} reads more slowly than its topics are written"
          description: Add members, or make them faster. A consumer group can use one for each partition.

      - alert: RaftsmanGroupLagging
        expr: |
          max by (consumergroup, topic) (
            raftsman_consumergroup_lag_seconds
              or on (consumergroup, topic, partition) last_over_time(raftsman_consumergroup_lag_seconds[2m])
          ) > 15 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.consumergroup }} is {{ $value | humanizeDuration }} behind in {{ $labels.topic }}"
          description: Start its consumers or, if it is no longer used, delete it.

      - alert: RaftsmanDeadLettersStuck
        expr: |
          max by (consumergroup) (
            raftsman_sharegroup_dead_letters_stuck
              or on (consumergroup) last_over_time(raftsman_sharegroup_dead_letters_stuck[2m])
          ) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Share group {{ $labels.consumergroup }} cannot copy its dead letters, which hold its partitions back"
          description: "`raftsman group describe` says what is wrong with its dead-letter topic."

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
      - record: node:raftsman_node_up:max
        expr: max by (node) (raftsman_node_up and on (instance) raftsman_raft_has_quorum == 1)
      - record: cluster:raftsman_partitions_offline:min
        expr: min(raftsman_partitions_offline and on (instance) raftsman_raft_has_quorum == 1)
      - record: cluster:raftsman_partitions_under_min_isr:min
        expr: min(raftsman_partitions_under_min_isr and on (instance) raftsman_raft_has_quorum == 1)
      - record: cluster:raftsman_partitions_under_replicated:min
        expr: min(raftsman_partitions_under_replicated and on (instance) raftsman_raft_has_quorum == 1)

      - alert: RaftsmanNodeDown
        expr: last_over_time(node:raftsman_node_up:max[1m]) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} is down"
          description: "`raftsman cluster watch` shows when and why it left."

      # A full disk has an alert of its own.
      - alert: RaftsmanNodeSick
        expr: raftsman_sick{cause!="disk_full"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is up and cannot serve: {{ $labels.cause }}"
          description: "It has given up the leads that it could. `raftsman cluster health` says more."

      - alert: RaftsmanPartitionsOffline
        expr: last_over_time(cluster:raftsman_partitions_offline:min[1m]) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Partitions with no leader: {{ $value }}"
          description: "They can be neither read nor written. `raftsman cluster health` names them."

      - alert: RaftsmanPartitionsUnderMinIsr
        expr: last_over_time(cluster:raftsman_partitions_under_min_isr:min[1m]) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Partitions below min.insync.replicas: {{ $value }}"
          description: "They refuse writes with acks=all. `raftsman cluster health` names them."

      - alert: RaftsmanPartitionsUnderReplicated
        expr: last_over_time(cluster:raftsman_partitions_under_replicated:min[1m]) > 0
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

  - name: raftsman-mirrors
    rules:
      - alert: RaftsmanMirrorStopped
        expr: sum by (mirror) (raftsman_mirror_stopped) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Partitions of mirror {{ $labels.mirror }} that have stopped: {{ $value }}"
          description: "The source no longer has what was copied. `raftsman mirror status` says why."

      - alert: RaftsmanMirrorBehind
        expr: |
          max by (mirror) (raftsman_mirror_lag_seconds) > 300
            or max by (mirror) (raftsman_mirror_problems) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Mirror {{ $labels.mirror }} is over five minutes behind, or cannot copy everything"
          description: "`raftsman mirror status` shows the lag, the time left and what holds it back."

  - name: raftsman-bucket
    rules:
      - alert: RaftsmanBucketFailing
        expr: raftsman_bucket_working == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a problem with the bucket"
          description: "Writes and local reads go on. `raftsman backup status` names the cause."

      - alert: RaftsmanUploadLagging
        expr: raftsman_bucket_upload_lag_seconds > 10 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Uploads from {{ $labels.instance }} are {{ $value | humanizeDuration }} behind"
          description: "Its disk keeps what the bucket lacks, and fills meanwhile. `raftsman backup status` says more."

      - alert: RaftsmanBackupOverdue
        expr: |
          time() - max(last_over_time(raftsman_backup_last_timestamp_seconds[1m]))
            > 2 * max(raftsman_backup_interval_seconds) + 5 * 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The last backup is {{ $value | humanizeDuration }} old"
          description: "`raftsman backup status` shows why, and `raftsman backup create` takes one now."

      - alert: RaftsmanBackupDamaged
        expr: max(last_over_time(raftsman_backup_last_damaged[1m])) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The last backup has failed a verification
          description: "Take another with `raftsman backup create`."

  - name: raftsman-certificates
    rules:
      # A node's listeners usually share their stores, so each store alerts once.
      - alert: RaftsmanCertificateExpiring
        expr: min by (instance, store) (raftsman_certificate_expiry_timestamp_seconds) - time() < 14 * 24 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A certificate in the {{ $labels.store }} of {{ $labels.instance }} expires within 14 days"
          description: "Replace the file. The node takes it up within two seconds, and needs no restart."

      - alert: RaftsmanCertificateAboutToExpire
        expr: min by (instance, store) (raftsman_certificate_expiry_timestamp_seconds) - time() < 2 * 24 * 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A certificate in the {{ $labels.store }} of {{ $labels.instance }} expires within two days, or has expired"
          description: "New connections that rest on it fail once it has expired. Replace the file."
