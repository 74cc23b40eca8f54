{{- $external := .Values.external -}}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" (include "raftsman.serviceAccount" .) "namespace" .Release.Namespace) -}}
{{- if .Values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "raftsman.serviceAccount" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "raftsman.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
{{- end }}
{{- $readsNodes := or (eq .Values.rackFrom "node") (and $external.enabled (eq $external.type "NodePort") (not $external.host)) }}
{{- if and .Values.rbac.create $readsNodes }}
{{- $name := printf "raftsman:%s:%s" .Release.Namespace (include "raftsman.name" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "raftsman.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "raftsman.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $name }}}
subjects: {{ toJson $subjects }}
{{- end }}
{{- if and .Values.rbac.create $external.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "raftsman.metadata" (list . "") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
    resourceNames:
      {{- range until (int .Values.brokers.replicas) }}
      - {{ include "raftsman.name" $ }}-{{ . }}-external
      {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "raftsman.metadata" (list . "") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "raftsman.name" . }}}
subjects: {{ toJson $subjects }}
{{- end }}
