apiVersion: v2
name: raftsman
description: A replicated log that speaks the Apache Kafka protocol
type: application
# Both follow the version in Cargo.toml, which the Kubernetes drill checks.
version: 0.2.0
appVersion: 0.2.0
# A node's id is its pod's index, which is a label from 1.28 on.
kubeVersion: ">=1.28.0-0"
keywords: [kafka, raft, streaming]
annotations:
  licenses: Apache-2.0
