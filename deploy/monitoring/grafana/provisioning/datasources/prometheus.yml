apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      # As scrape_interval, from which Grafana works out $__rate_interval.
      timeInterval: 5s
