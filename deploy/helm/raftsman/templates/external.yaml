{{- $external := .Values.external -}}
{{- if $external.enabled -}}
{{- range $offset, $id := prepend (until (int .Values.brokers.replicas) | toStrings) "bootstrap" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "raftsman.metadata" (list $ (printf "-%s-external" $id)) | nindent 2 }}
  annotations: {{ toJson $external.annotations | replace "{id}" $id }}
spec:
  type: {{ $external.type }}
  {{- if eq $external.type "LoadBalancer" }}
  loadBalancerSourceRanges: {{ toJson $external.loadBalancerSourceRanges }}
  {{- with $external.loadBalancerClass }}
  loadBalancerClass: {{ quote . }}
  {{- end }}
  {{- end }}
  {{- if ne $id "bootstrap" }}
  # A broker that is catching up may already lead, or coordinate a group.
  publishNotReadyAddresses: true
  {{- end }}
  {{- if or (eq $external.type "LoadBalancer") (and (ne $id "bootstrap") (not $external.host)) }}
  # This keeps the client's address, for ACLs and limits. It rules out a node port that clients may open on any machine.
  externalTrafficPolicy: Local
  {{- end }}
  selector:
    {{- include "raftsman.selector" $ | nindent 4 }}
    app.kubernetes.io/component: broker
    {{- if ne $id "bootstrap" }}
    statefulset.kubernetes.io/pod-name: {{ include "raftsman.name" $ }}-{{ $id }}
    {{- end }}
  ports:
    - name: external
      port: {{ $external.port }}
      targetPort: external
      {{- with $external.firstNodePort }}
      nodePort: {{ add . $offset }}
      {{- end }}
{{- end }}
{{- end }}
