{{- $monitor := .Values.serviceMonitor -}}
{{- if $monitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "raftsman.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (include "raftsman.labels" . | fromYaml) $monitor.labels | toJson }}
spec:
  # The alert rules expect the job `raftsman`.
  jobLabel: app.kubernetes.io/name
  # Every node, ready or not, since each has the series of what it leads and coordinates.
  selector:
    matchLabels:
      {{- include "raftsman.selector" . | nindent 6 }}
      app.kubernetes.io/component: nodes
  endpoints:
    - port: admin
      interval: {{ $monitor.interval }}
      # A pod's address changes, and its series should not.
      relabelings: [{action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}]
      {{- with .Values.tls.secretName }}
      scheme: https
      tlsConfig:
        ca: {secret: {name: {{ quote . }}, key: ca.crt}}
        serverName: {{ include "raftsman.bootstrapHost" $ }}
      {{- end }}
      {{- range .Values.auth.users }}
      {{- if eq .name $monitor.user }}
      basicAuth:
        username: {name: {{ include "raftsman.name" $ }}-metrics-user, key: username}
        password: {name: {{ quote .secretName }}, key: {{ .key | default "password" | quote }}}
---
# The Prometheus operator takes even a user's name only from a secret.
apiVersion: v1
kind: Secret
metadata:
  {{- include "raftsman.metadata" (list $ "-metrics-user") | nindent 2 }}
data:
  username: {{ b64enc .name | quote }}
      {{- end }}
      {{- end }}
{{- end }}
