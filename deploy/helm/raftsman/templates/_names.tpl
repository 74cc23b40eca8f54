{{/* What the objects are named after. With "-controller" it must fit the 52 characters of a StatefulSet's name. */}}
{{- define "raftsman.name" -}}
{{- $ofRelease := contains "raftsman" .Release.Name | ternary .Release.Name (printf "%s-raftsman" .Release.Name) -}}
{{- .Values.fullnameOverride | default $ofRelease -}}
{{- end -}}

{{- define "raftsman.selector" -}}
app.kubernetes.io/name: raftsman
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "raftsman.labels" -}}
{{ include "raftsman.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | quote }}
{{- end -}}

{{/* An object's metadata, given the root and what follows the release's name. */}}
{{- define "raftsman.metadata" -}}
{{- $root := first . -}}
name: {{ include "raftsman.name" $root }}{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "raftsman.labels" $root | nindent 2 }}
{{- end -}}

{{- define "raftsman.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "raftsman.name" .) "default") -}}
{{- end -}}

{{/* The host that clients inside Kubernetes bootstrap from. */}}
{{- define "raftsman.bootstrapHost" -}}
{{ include "raftsman.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end -}}

{{/* The domain in which each pod has a name that outlasts its address. */}}
{{- define "raftsman.domain" -}}
{{ include "raftsman.name" . }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end -}}

{{/* At most three are named, so that adding nodes restarts none. Further controllers get their votes as they join. */}}
{{- define "raftsman.voters" -}}
{{- $separate := .Values.controllers.separate -}}
{{- $voters := list -}}
{{- range until (int (min 3 ($separate | ternary .Values.controllers .Values.brokers).replicas)) -}}
{{- $id := add . ($separate | ternary 1000 0) -}}
{{- $pod := printf "%s%s-%d" (include "raftsman.name" $) ($separate | ternary "-controller" "") $id -}}
{{- $voters = append $voters (printf "%d@%s.%s:9192" $id $pod (include "raftsman.domain" $)) -}}
{{- end -}}
{{- join "," $voters -}}
{{- end -}}

{{/* The security protocol of the client listeners and of the admin port. */}}
{{- define "raftsman.protocol" -}}
{{ if .Values.auth.admin.secretName }}SASL_{{ end }}{{ if .Values.tls.secretName }}SSL{{ else }}PLAINTEXT{{ end }}
{{- end -}}

{{/* A user's text as one of a container's arguments, in which Kubernetes would expand $(NAME). */}}
{{- define "raftsman.literal" -}}
{{- replace "$" "$$" . | toJson -}}
{{- end -}}
