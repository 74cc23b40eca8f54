{{/* What every pod of the release has. */}}
{{- define "raftsman.pod" -}}
serviceAccountName: {{ include "raftsman.serviceAccount" . | quote }}
automountServiceAccountToken: false
# A service named raftsman or kafka would otherwise set variables that the server takes for its own.
enableServiceLinks: false
securityContext: {{ toJson .Values.podSecurityContext }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end -}}

{{/* What every container of the release has. */}}
{{- define "raftsman.container" -}}
{{- $image := .Values.image -}}
{{- $version := empty $image.digest | ternary (print ":" ($image.tag | default .Chart.AppVersion)) (print "@" $image.digest) -}}
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext: {{ toJson .Values.securityContext }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{/* The variables with which the command line gets in as the superuser. */}}
{{- define "raftsman.loginVariables" -}}
{{- if .Values.tls.secretName }}
- {name: RAFTSMAN_TLS_CA, value: /etc/raftsman/tls/ca.crt}
{{- end }}
{{- if .Values.auth.admin.secretName }}
- {name: RAFTSMAN_USER, value: admin}
- {name: RAFTSMAN_PASSWORD_FILE, value: /etc/raftsman/admin/password}
{{- end }}
{{- end -}}

{{- define "raftsman.secretMounts" -}}
{{- if .Values.tls.secretName }}
- {name: tls, mountPath: /etc/raftsman/tls, readOnly: true}
{{- end }}
{{- if .Values.auth.admin.secretName }}
- {name: admin, mountPath: /etc/raftsman/admin, readOnly: true}
{{- end }}
{{- end -}}

{{/* The volumes of those mounts, given the root and the keys of the TLS secret that the pod may read. */}}
{{- define "raftsman.secretVolumes" -}}
{{- $values := (first .).Values -}}
{{- if $values.tls.secretName }}
- name: tls
  secret:
    secretName: {{ quote $values.tls.secretName }}
    items:
      {{- range rest . }}
      - {key: {{ . }}, path: {{ . }}}
      {{- end }}
{{- end }}
{{- if $values.auth.admin.secretName }}
- name: admin
  secret:
    secretName: {{ quote $values.auth.admin.secretName }}
    items: [{key: {{ quote $values.auth.admin.key }}, path: password}]
{{- end }}
{{- end -}}

{{- define "raftsman.field" -}}
- {name: {{ first . }}, valueFrom: {fieldRef: {fieldPath: {{ last . | quote }}}}}
{{- end -}}
