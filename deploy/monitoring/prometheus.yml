global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

scrape_configs:
  # Every node, since each has the series of what it leads and coordinates. The rules expect this job name.
  # docs/monitoring.md has the lines to add for a secured cluster.
  - job_name: raftsman
    static_configs:
      - targets: [node1:9644, node2:9644, node3:9644]
