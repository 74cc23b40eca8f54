{{ include "raftsman.statefulSet" (list . "broker") }}
{{- if .Values.controllers.separate }}
---
{{ include "raftsman.statefulSet" (list . "controller") }}
{{- end }}
