# docs/kubernetes.md explains these values, and values.schema.json says what each may be.

image:
  repository: raftsman
  # The chart's appVersion, if this is empty.
  tag: ""
  # Such as sha256:…, in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The brokers, whose ids are 0, 1, 2 and so on. They are the controllers too, unless controllers.separate is set.
brokers:
  replicas: 3
  storage:
    # With false, a node's data lasts only as long as its pod.
    persistent: true
    size: 100Gi
    # The default class, if this is empty.
    className: ""
  resources:
    requests: {cpu: 500m, memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  nodeAffinity: {}

# Controllers in pods of their own, whose ids are 1000, 1001 and so on. Choose before you install.
controllers:
  separate: false
  replicas: 3
  storage:
    persistent: true
    size: 10Gi
    className: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  nodeAffinity: {}

# Any of docs/settings.md, for every node, such as `num.partitions: 6`.
settings: {}
# More variables for the server, in a container's own syntax. Secrets belong here, and not in settings.
env: []
envFrom: []
# More volumes, and where the server finds them.
volumes: []
volumeMounts: []

# How hard the scheduler tries to keep the pods of one role apart: required, preferred or none.
spread:
  zones: preferred
  hosts: preferred
  zoneLabel: topology.kubernetes.io/zone

# Where a broker learns its zone, which becomes its rack.
#   node  It asks the Kubernetes API, which takes a ClusterRole that may get nodes.
#   pod   It reads its pod's own label, which Kubernetes copies from the node where PodTopologyLabelsAdmission is on.
#   none  It has no rack.
rackFrom: node

tls:
  # A secret with tls.crt, tls.key and ca.crt. It turns TLS on for clients, between nodes and on the admin port.
  secretName: ""

auth:
  # The secret of the superuser `admin`. It turns logins and ACLs on.
  admin:
    secretName: ""
    key: password
  # Each install and upgrade gives these users their passwords, and adds their ACLs.
  #   - name: billing
  #     secretName: billing-kafka
  #     key: password
  #     acls:
  #       - {producer: true, consumer: true, topics: [orders], groups: [billing]}
  users: []

# Access from outside Kubernetes, by a service for each broker and one to bootstrap from.
external:
  enabled: false
  # LoadBalancer or NodePort.
  type: LoadBalancer
  port: 9094
  # What a broker advertises, where {id} stands for its id. If this is empty, its load balancer's or its node's address.
  host: ""
  # Broker N gets this node port plus 1 plus N, and the bootstrap service this one. With 0, Kubernetes chooses.
  firstNodePort: 0
  # For each of the services. In a value, {id} stands for the broker's id, or for `bootstrap`.
  annotations: {}
  loadBalancerClass: ""
  loadBalancerSourceRanges: []
  # Lets the listener be opened without both TLS and logins.
  allowInsecure: false

serviceMonitor:
  enabled: false
  interval: 15s
  # The labels by which your Prometheus selects ServiceMonitors.
  labels: {}
  # With logins on, the one of auth.users that Prometheus logs in as. It is given Describe on the cluster.
  user: ""

# Lets a drain evict one broker and one separate controller at a time.
disruptionBudget:
  enabled: true

# Lets only the release's own nodes reach the peer port, which no ACL guards.
networkPolicy:
  enabled: true

probes:
  # How long a node may take to open its Raft state. The recovery of its logs comes later, and has no limit.
  startupSeconds: 3600
  # How long a node may fail to answer at all before it is restarted.
  livenessSeconds: 120

# How long a node has to hand its partitions over and to sync.
terminationGracePeriodSeconds: 120

serviceAccount:
  create: true
  # The release's name, if this is empty.
  name: ""
  annotations: {}
rbac:
  create: true

podLabels: {}
podAnnotations: {}
priorityClassName: ""
clusterDomain: cluster.local
# The family of the pods' first addresses: IPv4 or IPv6.
ipFamily: IPv4
# What the objects are named after, in place of the release.
fullnameOverride: ""

# These meet the Pod Security Standard `restricted`.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
