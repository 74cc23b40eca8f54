# promtool test rules deploy/monitoring/alerts-test.yml
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: a stall fires across a change of coordinator, and a healthy group does not
    interval: 30s
    input_series:
      - {series: 'raftsman_consumergroup_health{consumergroup="g",health="stalled",instance="a"}', values: 0 1 stale}
      - {series: 'raftsman_consumergroup_health{consumergroup="g",health="stalled",instance="b"}', values: _ _ 1 1 0}
      - {series: 'raftsman_consumergroup_health{consumergroup="h",health="ok"}', values: 1x4}
    alert_rule_test:
      - {alertname: RaftsmanGroupStalled, eval_time: 1m}
      - alertname: RaftsmanGroupStalled
        eval_time: 90s
        exp_alerts:
          - exp_labels: {consumergroup: g, severity: critical}
            exp_annotations:
              summary: Group g has members, and makes no progress
              description: "`raftsman group describe` shows the partition and the member that are stuck."
      - {alertname: RaftsmanGroupStalled, eval_time: 2m}

  - name: a failover resets no group's alert, pending or firing, and an unknown health raises none
    interval: 1m
    input_series:
      - {series: 'raftsman_consumergroup_health{consumergroup="g",health="stalled",instance="a"}', values: 1x4 stale}
      - {series: 'raftsman_consumergroup_health{consumergroup="g",health="stalled",instance="b"}', values: _x6 0x9}
      - {series: 'raftsman_consumergroup_health{consumergroup="g",health="unknown",instance="b"}', values: _x6 1x5 0 1 1}
      - {series: 'raftsman_consumergroup_health{consumergroup="h",health="falling-behind"}', values: 1x4 stale 0 0 1x7}
      - {series: 'raftsman_consumergroup_health{consumergroup="h",health="unknown"}', values: 0x4 stale 1 1 0x7}
      - {series: 'raftsman_consumergroup_health{consumergroup="new",health="unknown"}', values: 1x15}
      - {series: 'raftsman_consumergroup_health{consumergroup="deleted",health="stalled"}', values: 1x4 stale}
      - {series: 'raftsman_consumergroup_lag_seconds{consumergroup="h",topic="t",instance="a"}', values: 999x4 stale}
      - {series: 'raftsman_consumergroup_lag_seconds{consumergroup="h",topic="t",instance="b"}', values: _x6 999x9}
    promql_expr_test:
      - expr: count by (alertname, consumergroup) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="RaftsmanGroupStalled",consumergroup="g"}', value: 1}
          - {labels: '{alertname="RaftsmanGroupFallingBehind",consumergroup="h"}', value: 1}
          - {labels: '{alertname="RaftsmanGroupLagging",consumergroup="h"}', value: 1}
      - {expr: 'ALERTS{consumergroup="g"}', eval_time: 14m}

  - name: the alert of a group that reads only some partitions ends once those are known to be well
    interval: 1m
    input_series:
      - {series: 'raftsman_consumergroup_health{consumergroup="g",health="falling-behind"}', values: 1x11 0x8}
      - {series: 'raftsman_consumergroup_health{consumergroup="g",health="unknown"}', values: 0x11 1x8}
      - {series: 'raftsman_consumergroup_uncounted_partitions{consumergroup="g"}', values: 1x20}
      - {series: 'kafka_consumergroup_members{consumergroup="g"}', values: 0x20}
      - {series: 'kafka_consumergroup_current_offset{consumergroup="g",topic="t",partition="0"}', values: 0+1x20}
      - series: 'raftsman_consumergroup_partition_health{consumergroup="g",topic="t",partition="0",health="unknown"}'
        values: _x12 1x3 stale
      - series: 'raftsman_consumergroup_partition_health{consumergroup="g",topic="t",partition="1",health="unknown"}'
        values: 1x20
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{}', value: 1}]
      - {expr: ALERTS, eval_time: 17m}

  - name: an election resets no alert of the cluster
    interval: 30s
    input_series:
      - {series: raftsman_raft_has_quorum, values: 1x7 0 1x3}
      - {series: 'raftsman_node_up{node="1"}', values: 0x12}
      - {series: raftsman_partitions_under_replicated, values: 4x12}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RaftsmanNodeDown"}', value: 1}
          - {labels: '{alertname="RaftsmanPartitionsUnderReplicated"}', value: 1}

  - name: lasting lag fires, and a burst does not
    interval: 1m
    input_series:
      - {series: 'raftsman_consumergroup_health{consumergroup="g",health="falling-behind"}', values: 1x25}
      - {series: 'raftsman_consumergroup_health{consumergroup="h",health="falling-behind"}', values: 0x16 1x8}
      - {series: 'raftsman_consumergroup_lag_seconds{consumergroup="g",topic="t",partition="0"}', values: 0+60x25}
      - {series: 'raftsman_consumergroup_lag_seconds{consumergroup="g",topic="t",partition="1"}', values: 0x25}
      - {series: 'raftsman_consumergroup_lag_seconds{consumergroup="h",topic="t",partition="0"}', values: 800x25}
    alert_rule_test:
      - alertname: RaftsmanGroupFallingBehind
        eval_time: 25m
        exp_alerts:
          - exp_labels: {consumergroup: g, severity: warning}
            exp_annotations:
              summary: Group g reads more slowly than its topics are written
              description: Add members, or make them faster. A consumer group can use one for each partition.
      - alertname: RaftsmanGroupLagging
        eval_time: 25m
        exp_alerts:
          - exp_labels: {consumergroup: g, topic: t, severity: warning}
            exp_annotations:
              summary: Group g is 25m 0s behind in t
              description: Start its consumers or, if it is no longer used, delete it.

  - name: dead letters that are stuck fire across a change of coordinator, until their topic takes them
    interval: 30s
    input_series:
      - {series: 'raftsman_sharegroup_dead_letters_stuck{consumergroup="g",instance="a"}', values: 0 1 stale}
      - {series: 'raftsman_sharegroup_dead_letters_stuck{consumergroup="g",instance="b"}', values: _ _ _ 1 0}
      - {series: 'raftsman_sharegroup_dead_letters_stuck{consumergroup="h",instance="a"}', values: 0x4}
    alert_rule_test:
      - {alertname: RaftsmanDeadLettersStuck, eval_time: 1m}
      - alertname: RaftsmanDeadLettersStuck
        eval_time: 90s
        exp_alerts:
          - exp_labels: {consumergroup: g, severity: critical}
            exp_annotations:
              summary: Share group g cannot copy its dead letters, which hold its partitions back
              description: "`raftsman group describe` says what is wrong with its dead-letter topic."
      - {alertname: RaftsmanDeadLettersStuck, eval_time: 2m}

  - name: the quorum is lost when no node sees it or none answers, and not when one is cut off
    interval: 1m
    input_series:
      - {series: 'raftsman_raft_has_quorum{instance="a"}', values: 0 0 0 0 0 0 stale}
      - {series: 'raftsman_raft_has_quorum{instance="b"}', values: 1 1 0 0 1 1 stale}
      - {series: 'up{job="raftsman",instance="a"}', values: 1 1 1 1 1 1 0 0}
    alert_rule_test:
      - {alertname: RaftsmanQuorumLost, eval_time: 1m}
      - alertname: RaftsmanQuorumLost
        eval_time: 3m
        exp_alerts: &lost
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No node sees a Raft quorum
              description: Nothing can be elected or changed until most controllers are up and in touch.
      - {alertname: RaftsmanQuorumLost, eval_time: 5m}
      - {alertname: RaftsmanQuorumLost, eval_time: 7m, exp_alerts: *lost}

  - name: a short restart is quiet, and a lost node is not
    interval: 1m
    input_series:
      - {series: raftsman_raft_has_quorum, values: 1x9}
      - {series: 'raftsman_node_up{node="1"}', values: 1 0 1 0x6}
      - {series: 'raftsman_node_up{node="2"}', values: 1x9}
      - {series: raftsman_partitions_under_replicated, values: 0 4 0 4x6}
      - {series: raftsman_partitions_under_min_isr, values: 0 0 0 2x6}
      - {series: raftsman_partitions_offline, values: 0 0 0 1x6}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 90s}
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: &node_lost
          - {labels: '{alertname="RaftsmanNodeDown",node="1"}', value: 1}
          - {labels: '{alertname="RaftsmanPartitionsUnderReplicated"}', value: 1}
          - {labels: '{alertname="RaftsmanPartitionsUnderMinIsr"}', value: 1}
          - {labels: '{alertname="RaftsmanPartitionsOffline"}', value: 1}

  - name: a node that is cut off, and still scraped, hides nothing
    interval: 1m
    input_series:
      - {series: 'raftsman_raft_has_quorum{instance="a"}', values: 0x9}
      - {series: 'raftsman_node_up{instance="a",node="1"}', values: 1x9}
      - {series: 'raftsman_partitions_under_replicated{instance="a"}', values: 0x9}
      - {series: 'raftsman_partitions_under_min_isr{instance="a"}', values: 0x9}
      - {series: 'raftsman_partitions_offline{instance="a"}', values: 0x9}
      - {series: 'raftsman_raft_has_quorum{instance="b"}', values: 1x9}
      - {series: 'raftsman_node_up{instance="b",node="1"}', values: 0x9}
      - {series: 'raftsman_partitions_under_replicated{instance="b"}', values: 4x9}
      - {series: 'raftsman_partitions_under_min_isr{instance="b"}', values: 2x9}
      - {series: 'raftsman_partitions_offline{instance="b"}', values: 1x9}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: *node_lost

  - name: each trouble of a disk fires for its own node only
    interval: 1m
    input_series:
      - {series: 'raftsman_disk_size_bytes{instance="filling"}', values: 1000x90}
      - {series: 'raftsman_disk_free_bytes{instance="filling"}', values: 390-1x90}
      - {series: 'raftsman_disk_reserve_bytes{instance="filling"}', values: 50x90}
      - {series: 'raftsman_disk_size_bytes{instance="steady"}', values: 1000x90}
      - {series: 'raftsman_disk_free_bytes{instance="steady"}', values: 100x90}
      - {series: 'raftsman_disk_reserve_bytes{instance="steady"}', values: 50x90}
      - {series: 'raftsman_disk_full{instance="steady"}', values: 0x90}
      - {series: 'raftsman_disk_full{instance="full"}', values: 1x90}
      - {series: 'raftsman_sick{instance="full",cause="disk_full"}', values: 1x90}
      - {series: 'raftsman_sick{instance="frozen",cause="disk_hung"}', values: 1x90}
      - {series: 'raftsman_sick{instance="steady",cause="disk_hung"}', values: 0x90}
      - {series: 'raftsman_damaged_replicas{instance="damaged"}', values: 1x90}
      - {series: 'raftsman_damaged_replicas{instance="mended"}', values: 0x85 1x4}
      - {series: 'raftsman_cleaner_uncleanable_replicas{instance="failing"}', values: 1x90}
      - {series: 'raftsman_cleaner_rounds_total{instance="hung"}', values: 7x90}
      - {series: 'raftsman_cleaner_compactions_total{instance="hung"}', values: 3x90}
      - {series: 'raftsman_cleaner_rounds_total{instance="busy"}', values: 7x90}
      - {series: 'raftsman_cleaner_compactions_total{instance="busy"}', values: 0+1x90}
      - {series: 'raftsman_cleaner_rounds_total{instance="steady"}', values: 0+4x90}
      - {series: 'raftsman_cleaner_compactions_total{instance="steady"}', values: 0x90}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="RaftsmanDiskFilling",instance="filling"}', value: 1}
          - {labels: '{alertname="RaftsmanDiskFull",instance="full"}', value: 1}
          - {labels: '{alertname="RaftsmanNodeSick",instance="frozen"}', value: 1}
          - {labels: '{alertname="RaftsmanReplicaDamaged",instance="damaged"}', value: 1}
          - {labels: '{alertname="RaftsmanCleanerStuck",instance="failing"}', value: 1}
          - {labels: '{alertname="RaftsmanCleanerStuck",instance="hung"}', value: 1}

  - name: mirrors
    interval: 1m
    input_series:
      - {series: 'raftsman_mirror_stopped{mirror="truncated",partition="0"}', values: 1x20}
      - {series: 'raftsman_mirror_stopped{mirror="steady",partition="0"}', values: 0x20}
      - {series: 'raftsman_mirror_lag_seconds{mirror="cut-off",partition="0"}', values: 0+60x20}
      - {series: 'raftsman_mirror_lag_seconds{mirror="steady",partition="0"}', values: 2x20}
      - {series: 'raftsman_mirror_problems{mirror="denied"}', values: 1x20}
      - {series: 'raftsman_mirror_problems{mirror="steady"}', values: 0x17 1x2}
    promql_expr_test:
      - expr: count by (alertname, mirror) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RaftsmanMirrorStopped",mirror="truncated"}', value: 1}
          - {labels: '{alertname="RaftsmanMirrorBehind",mirror="cut-off"}', value: 1}
          - {labels: '{alertname="RaftsmanMirrorBehind",mirror="denied"}', value: 1}

  - name: the bucket's troubles fire for their own node only
    interval: 1m
    input_series:
      - {series: 'raftsman_bucket_working{instance="refused"}', values: 0x20}
      - {series: 'raftsman_bucket_working{instance="steady"}', values: 1x17 0x2}
      - {series: 'raftsman_bucket_upload_lag_seconds{instance="slow"}', values: 0+60x20}
      - {series: 'raftsman_bucket_upload_lag_seconds{instance="steady"}', values: 30x20}
      # With no schedule, an old backup is not overdue.
      - {series: 'raftsman_backup_last_timestamp_seconds{instance="steady"}', values: 0x20}
      - {series: 'raftsman_backup_last_damaged{instance="steady"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RaftsmanBucketFailing",instance="refused"}', value: 1}
          - {labels: '{alertname="RaftsmanUploadLagging",instance="slow"}', value: 1}

  - name: a backup is overdue or damaged, through a failover, until the next is taken
    interval: 1m
    input_series:
      - {series: 'raftsman_backup_interval_seconds{instance="b"}', values: 600x40}
      - {series: 'raftsman_backup_last_timestamp_seconds{instance="a"}', values: 0x28 stale}
      - {series: 'raftsman_backup_last_timestamp_seconds{instance="b"}', values: _x29 0x5 2100x5}
      - {series: 'raftsman_backup_last_damaged{instance="b"}', values: 0x29 1x4 0x5}
    promql_expr_test:
      - expr: count(ALERTS)
        eval_time: 25m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 32m
        exp_samples:
          - {labels: '{alertname="RaftsmanBackupOverdue"}', value: 1}
          - {labels: '{alertname="RaftsmanBackupDamaged"}', value: 1}
      - expr: count(ALERTS)
        eval_time: 40m
        exp_samples: []

  - name: a certificate that nears its expiry alerts once for each store, until it is renewed
    interval: 1m
    input_series:
      # 10 days, 1 day and 90 days from the start.
      - {series: 'raftsman_certificate_expiry_timestamp_seconds{instance="a",listener="SSL",store="keystore"}', values: 864000x10 7776000x10}
      - {series: 'raftsman_certificate_expiry_timestamp_seconds{instance="a",listener="ADMIN",store="keystore"}', values: 864000x10 7776000x10}
      - {series: 'raftsman_certificate_expiry_timestamp_seconds{instance="b",listener="SSL",store="truststore"}', values: 86400x10 7776000x10}
      - {series: 'raftsman_certificate_expiry_timestamp_seconds{instance="b",listener="SSL",store="keystore"}', values: 7776000x21}
    promql_expr_test:
      - expr: count by (alertname, instance, store) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="RaftsmanCertificateExpiring",instance="a",store="keystore"}', value: 1}
          - {labels: '{alertname="RaftsmanCertificateExpiring",instance="b",store="truststore"}', value: 1}
          - {labels: '{alertname="RaftsmanCertificateAboutToExpire",instance="b",store="truststore"}', value: 1}
      - expr: count(ALERTS)
        eval_time: 15m
        exp_samples: []
