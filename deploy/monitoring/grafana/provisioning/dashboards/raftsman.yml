apiVersion: 1
providers:
  - name: Raftsman
    type: file
    options:
      path: /etc/grafana/dashboards
