{{- if .Values.auth.users -}}
{{- /* The image has no shell, so each command is a container. */ -}}
{{- $commands := list -}}
{{- range $index, $user := .Values.auth.users -}}
{{- $file := printf "--new-password-file=/etc/raftsman/users/%d" $index -}}
{{- $commands = append $commands (list "user" "set-password" "--create" $file "--" .name) -}}
{{- $acls := .acls | default list -}}
{{- if and $.Values.serviceMonitor.enabled (eq .name $.Values.serviceMonitor.user) -}}
{{- $acls = append $acls (dict "operations" (list "Describe") "cluster" true) -}}
{{- end -}}
{{- range $acl := $acls -}}
{{- $words := list "acl" "add" (print "--allow=User:" $user.name) -}}
{{- range $flag := list "producer" "consumer" "cluster" "prefixed" -}}
{{- if get $acl $flag }}{{ $words = append $words (print "--" $flag) }}{{ end -}}
{{- end -}}
{{- range $key, $flag := dict "operations" "operation" "topics" "topic" "groups" "group" "transactionalIds" "transactional-id" -}}
{{- range get $acl $key | default list }}{{ $words = append $words (printf "--%s=%s" $flag .) }}{{ end -}}
{{- end -}}
{{- $commands = append $commands $words -}}
{{- end -}}
{{- end -}}
{{- $admins := list -}}
{{- range until (int (min 3 .Values.brokers.replicas)) -}}
{{- $admins = append $admins (printf "%s-%d.%s:9644" (include "raftsman.name" $) . (include "raftsman.domain" $)) -}}
{{- end -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "raftsman.metadata" (list . "-users") | nindent 2 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  # Every command may be repeated. The restarts of all the containers count together.
  backoffLimit: {{ add 10 (mul 3 (len $commands)) }}
  template:
    metadata:
      # Not the nodes' labels, which would put this pod behind their services.
      labels: {{ merge (dict "app.kubernetes.io/name" "raftsman-users" "app.kubernetes.io/instance" .Release.Name) .Values.podLabels | toJson }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "raftsman.pod" . | nindent 6 }}
      restartPolicy: OnFailure
      nodeSelector: {{ toJson .Values.brokers.nodeSelector }}
      tolerations: {{ toJson .Values.brokers.tolerations }}
      containers:
        {{- range $index, $words := $commands }}
        - name: {{ first $words }}-{{ $index }}
          {{- include "raftsman.container" $ | nindent 10 }}
          args:
            {{- range $words }}
            - {{ include "raftsman.literal" . }}
            {{- end }}
          env:
            - {name: RAFTSMAN_ADMIN, value: {{ join "," $admins | quote }}}
            {{- include "raftsman.loginVariables" $ | trim | nindent 12 }}
          resources:
            requests: {cpu: 1m, memory: 8Mi}
            limits: {memory: 128Mi}
          volumeMounts:
            - {name: users, mountPath: /etc/raftsman/users, readOnly: true}
            {{- include "raftsman.secretMounts" $ | trim | nindent 12 }}
        {{- end }}
      volumes:
        - name: users
          projected:
            sources:
              {{- range $index, $user := .Values.auth.users }}
              - secret:
                  name: {{ quote .secretName }}
                  items: [{key: {{ .key | default "password" | quote }}, path: "{{ $index }}"}]
              {{- end }}
        {{- include "raftsman.secretVolumes" (list . "ca.crt") | trim | nindent 8 }}
{{- end }}
