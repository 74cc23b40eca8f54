{{/* The settings that follow from tls and auth, as YAML. */}}
{{- define "raftsman.securitySettings" -}}
{{- $protocol := include "raftsman.protocol" . -}}
{{- $peer := empty .Values.tls.secretName | ternary "PLAINTEXT" "SSL" -}}
listener.security.protocol.map: INTERNAL:{{ $protocol }},EXTERNAL:{{ $protocol }},ADMIN:{{ $protocol }},CONTROLLER:{{ $peer }}
{{- if .Values.tls.secretName }}
ssl.keystore.location: /etc/raftsman/tls/tls.crt
ssl.key.location: /etc/raftsman/tls/tls.key
ssl.truststore.location: /etc/raftsman/tls/ca.crt
{{- end }}
{{- if .Values.auth.admin.secretName }}
sasl.bootstrap.user: admin
sasl.bootstrap.password.file: /etc/raftsman/admin/password
{{- end }}
{{- end -}}

{{/* The settings that the chart chooses unless the values do, as YAML. */}}
{{- define "raftsman.defaultSettings" -}}
{{- $name := include "raftsman.name" . -}}
# The console answers to the names of the service.
admin.allowed.hosts: {{ $name }},{{ $name }}.{{ .Release.Namespace }},{{ $name }}.{{ .Release.Namespace }}.svc,{{ include "raftsman.bootstrapHost" . }}
# A topic must not get fewer replicas by being created before every broker has registered.
default.replication.factor: {{ min 3 .Values.brokers.replicas }}
{{- if ge (int .Values.brokers.replicas) 3 }}
# An acknowledged record is then on two disks, and one broker can still be down.
min.insync.replicas: 2
{{- end }}
{{- if .Values.auth.admin.secretName }}
authorizer.class.name: StandardAuthorizer
{{- end }}
{{- end -}}

{{/* Every setting, as the server's arguments. A change to one thus restarts the pods. */}}
{{- define "raftsman.settingArguments" -}}
{{- $settings := include "raftsman.defaultSettings" . | fromYaml -}}
{{- range $source := list .Values.settings (include "raftsman.securitySettings" . | fromYaml) -}}
{{- range $key, $value := $source }}{{ $_ := set $settings $key $value }}{{ end -}}
{{- end -}}
{{- range $key, $value := $settings }}
{{- /* Printed in any other way, a large number from a values file has an exponent. */}}
- {{ printf "--set=%s=%s" $key (kindIs "string" $value | ternary $value (toJson $value)) | include "raftsman.literal" }}
{{- end }}
{{- end -}}
