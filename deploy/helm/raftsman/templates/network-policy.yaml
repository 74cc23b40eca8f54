{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "raftsman.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "raftsman.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9192}]
      from:
        - podSelector:
            matchLabels:
              {{- include "raftsman.selector" . | nindent 14 }}
    - ports: [{port: 9092}, {port: 9094}, {port: 9644}]
{{- end }}
