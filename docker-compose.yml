# Three nodes, each a broker and a controller: docker compose up --build
#
#                  From the host             From a container on this network
#     Kafka        127.0.0.1:9092 to 9094    node1:9092, node2:9092, node3:9092
#     Admin API    127.0.0.1:9644 to 9646    node1:9644, node2:9644, node3:9644
#
# The admin ports also serve the console and /metrics. `docker compose --profile monitoring up` adds Grafana at
# 127.0.0.1:3000, Prometheus at 127.0.0.1:9090 and Alertmanager at 127.0.0.1:9095.
#
# `BUCKET_URL=s3://raftsman/demo docker compose --profile bucket up` adds an S3 server, for tiered topics and backups.
#
# KAFKA_PORT_1 to 3 and ADMIN_PORT_1 to 3 move the host's ports. There is no restart policy, so a node that you kill
# stays down until `docker compose start`.

x-node: &node
  image: ${RAFTSMAN_IMAGE:-raftsman}
  pull_policy: never
  read_only: true
  cap_drop: [ALL]

x-environment: &environment
  RAFTSMAN_VOTERS: 1@node1:9192,2@node2:9192,3@node3:9192
  RAFTSMAN_LISTEN: PLAINTEXT://0.0.0.0:9092,HOST://0.0.0.0:19092
  RAFTSMAN_SET: remote.storage.url=${BUCKET_URL:-}
  # These reach only the S3 server below, which has no port on the host.
  AWS_ENDPOINT_URL: http://s3:9000
  AWS_ACCESS_KEY_ID: &s3-user demo-user
  AWS_SECRET_ACCESS_KEY: &s3-password only-for-this-demo
  # For `docker compose exec node1 raftsman ...`
  RAFTSMAN_BOOTSTRAP_SERVER: node1:9092,node2:9092,node3:9092
  RAFTSMAN_ADMIN: node1:9644,node2:9644,node3:9644

services:
  node1:
    <<: *node
    # The other services run the image that this one builds.
    build:
      context: .
      dockerfile: deploy/Dockerfile
    hostname: node1
    environment:
      <<: *environment
      RAFTSMAN_NODE_ID: 1
      RAFTSMAN_ADVERTISE: HOST://127.0.0.1:${KAFKA_PORT_1:-9092}
    ports:
      - 127.0.0.1:${KAFKA_PORT_1:-9092}:19092
      - 127.0.0.1:${ADMIN_PORT_1:-9644}:9644
    volumes:
      - node1:/data

  node2:
    <<: *node
    hostname: node2
    environment:
      <<: *environment
      RAFTSMAN_NODE_ID: 2
      RAFTSMAN_ADVERTISE: HOST://127.0.0.1:${KAFKA_PORT_2:-9093}
    ports:
      - 127.0.0.1:${KAFKA_PORT_2:-9093}:19092
      - 127.0.0.1:${ADMIN_PORT_2:-9645}:9644
    volumes:
      - node2:/data

  node3:
    <<: *node
    hostname: node3
    environment:
      <<: *environment
      RAFTSMAN_NODE_ID: 3
      RAFTSMAN_ADVERTISE: HOST://127.0.0.1:${KAFKA_PORT_3:-9094}
    ports:
      - 127.0.0.1:${KAFKA_PORT_3:-9094}:19092
      - 127.0.0.1:${ADMIN_PORT_3:-9646}:9644
    volumes:
      - node3:/data

  s3:
    profiles: [bucket]
    image: minio/minio:RELEASE.2025-01-20T14-49-07Z
    # A directory that is there at the start is a bucket.
    entrypoint: [sh, -c, mkdir -p /data/raftsman && exec minio server /data]
    environment:
      MINIO_ROOT_USER: *s3-user
      MINIO_ROOT_PASSWORD: *s3-password
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes:
      - s3:/data

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  alertmanager:
    profiles: [monitoring]
    image: prom/alertmanager:v0.28.1
    command: [--config.file=/etc/alertmanager/alertmanager.yml, --storage.path=/alertmanager, --cluster.listen-address=]
    ports:
      # The host's 9093 is node2's.
      - 127.0.0.1:9095:9093
    volumes:
      - ./deploy/monitoring/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/raftsman.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./deploy/monitoring/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/monitoring/grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  s3:
  prometheus:
  node1:
  node2:
  node3:
