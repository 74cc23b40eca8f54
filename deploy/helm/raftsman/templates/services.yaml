# Gives each pod its name. Nodes must find each other before they can be ready.
apiVersion: v1
kind: Service
metadata:
  {{- include "raftsman.metadata" (list . "-nodes") | nindent 2 }}
    app.kubernetes.io/component: nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "raftsman.selector" . | nindent 4 }}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: peer, port: 9192, targetPort: peer}
    - {name: admin, port: 9644, targetPort: admin}
---
# Leads to any broker that is ready.
apiVersion: v1
kind: Service
metadata:
  {{- include "raftsman.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    {{- include "raftsman.selector" . | nindent 4 }}
    app.kubernetes.io/component: broker
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: admin, port: 9644, targetPort: admin}
