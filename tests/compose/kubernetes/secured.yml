# The values of the drill's part `secured`, which turn on most of what the chart can do.
controllers: {separate: true}
spread: {zones: required, hosts: required}
tls: {secretName: tls}
auth:
  admin: {secretName: passwords, key: admin}
  users:
    - name: application
      secretName: passwords
      key: application
      acls:
        - {producer: true, consumer: true, topics: [role], groups: [reader], prefixed: true}
        # Neither YAML nor Kubernetes may make anything of this name.
        - {operations: [Read], groups: ['$(RAFTSMAN_USER): "a", #b']}
    - {name: prometheus, secretName: passwords, key: prometheus}
external: {enabled: true, type: NodePort, firstNodePort: 30090}
serviceMonitor: {enabled: true, user: prometheus}
settings:
  log.retention.ms: 8640000000
  auto.create.topics.enable: false
env:
  - {name: KAFKA_NUM_PARTITIONS, value: "2"}
