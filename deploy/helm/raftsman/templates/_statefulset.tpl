{{/* The nodes of one role, given the root and "broker" or "controller". */}}
{{- define "raftsman.statefulSet" -}}
{{- $root := first . -}}
{{- $component := last . -}}
{{- $values := $root.Values -}}
{{- $isBroker := eq $component "broker" -}}
{{- $role := $isBroker | ternary $values.brokers $values.controllers -}}
{{- $roles := $values.controllers.separate | ternary $component "broker,controller" -}}
{{- $selector := set (include "raftsman.selector" $root | fromYaml) "app.kubernetes.io/component" $component -}}
{{- $metadata := include "raftsman.metadata" (list $root ($isBroker | ternary "" "-controller")) -}}
{{- $host := printf "$(POD_NAME).%s" (include "raftsman.domain" $root) -}}
{{- $isExternal := and $isBroker $values.external.enabled -}}
{{- $asksKubernetes := or $isExternal (and $isBroker (eq $values.rackFrom "node")) -}}
{{- $any := eq $values.ipFamily "IPv6" | ternary "[::]" "0.0.0.0" -}}
{{- $scheme := empty $values.tls.secretName | ternary "HTTP" "HTTPS" -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- $metadata | nindent 2 }}
  annotations:
    raftsman/roles: {{ $roles }}
spec:
  replicas: {{ $role.replicas }}
  {{- if not $isBroker }}
  ordinals: {start: 1000}
  {{- end }}
  serviceName: {{ include "raftsman.name" $root }}-nodes
  # No node is ready without a quorum, so none may wait for another to be ready before it starts.
  podManagementPolicy: Parallel
  updateStrategy: {type: RollingUpdate}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (dict) $selector $values.podLabels | toJson }}
      annotations: {{ merge (dict "kubectl.kubernetes.io/default-container" "raftsman") $values.podAnnotations | toJson }}
    spec:
      {{- include "raftsman.pod" $root | nindent 6 }}
      terminationGracePeriodSeconds: {{ $values.terminationGracePeriodSeconds }}
      nodeSelector: {{ toJson $role.nodeSelector }}
      tolerations: {{ toJson $role.tolerations }}
      {{- if ne $values.spread.zones "none" }}
      topologySpreadConstraints:
        - topologyKey: {{ quote $values.spread.zoneLabel }}
          maxSkew: 1
          whenUnsatisfiable: {{ eq $values.spread.zones "required" | ternary "DoNotSchedule" "ScheduleAnyway" }}
          labelSelector: {matchLabels: {{ toJson $selector }}}
      {{- end }}
      affinity:
        {{- with $role.nodeAffinity }}
        nodeAffinity: {{ toJson . }}
        {{- end }}
        {{- $sameHost := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" $selector) }}
        {{- if eq $values.spread.hosts "required" }}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution: [{{ toJson $sameHost }}]
        {{- else if eq $values.spread.hosts "preferred" }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, podAffinityTerm: {{ toJson $sameHost }}}]
        {{- end }}
      {{- if $asksKubernetes }}
      initContainers:
        - name: pod-settings
          {{- include "raftsman.container" $root | nindent 10 }}
          args:
            - pod-settings
            - --file=/etc/raftsman/pod/server.properties
            - --node=$(NODE_NAME)
            {{- if eq $values.rackFrom "node" }}
            - --rack-label={{ $values.spread.zoneLabel }}
            {{- end }}
            {{- if $isExternal }}
            - --advertise=INTERNAL://{{ $host }}:9092
            - --service=$(POD_NAME)-external
            {{- with $values.external.host }}
            - --host={{ replace "{id}" "$(POD_INDEX)" . }}
            {{- end }}
            {{- end }}
          env:
            {{- include "raftsman.field" (list "NODE_NAME" "spec.nodeName") | nindent 12 }}
            {{- include "raftsman.field" (list "POD_NAME" "metadata.name") | nindent 12 }}
            {{- include "raftsman.field" (list "POD_INDEX" "metadata.labels['apps.kubernetes.io/pod-index']") | nindent 12 }}
          resources: {{ toJson $role.resources }}
          volumeMounts:
            - {name: pod-settings, mountPath: /etc/raftsman/pod}
            - {name: kubernetes-api, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      {{- end }}
      containers:
        - name: raftsman
          {{- include "raftsman.container" $root | nindent 10 }}
          args:
            - server
            - --roles={{ $roles }}
            - --data-dir=/data
            - --voters={{ include "raftsman.voters" $root }}
            - --peer-listen={{ $any }}:9192
            - --peer-advertise={{ $host }}:9192
            - --admin-listen={{ $any }}:9644
            {{- if $isExternal }}
            - --listen=INTERNAL://{{ $any }}:9092,EXTERNAL://{{ $any }}:9094
            {{- else if $isBroker }}
            - --listen=INTERNAL://{{ $any }}:9092
            - --advertise=INTERNAL://{{ $host }}:9092
            {{- end }}
            {{- if $asksKubernetes }}
            - --config=/etc/raftsman/pod/server.properties
            {{- end }}
            {{- include "raftsman.settingArguments" $root | trim | nindent 12 }}
          env:
            {{- include "raftsman.field" (list "POD_NAME" "metadata.name") | nindent 12 }}
            {{- include "raftsman.field" (list "RAFTSMAN_NODE_ID" "metadata.labels['apps.kubernetes.io/pod-index']") | nindent 12 }}
            {{- if and $isBroker (eq $values.rackFrom "pod") }}
            {{- include "raftsman.field" (list "RAFTSMAN_RACK" (printf "metadata.labels['%s']" $values.spread.zoneLabel)) | nindent 12 }}
            {{- end }}
            # For `kubectl exec POD -- raftsman ...`
            - {name: RAFTSMAN_ADMIN, value: "{{ $host }}:9644"}
            - {name: RAFTSMAN_BOOTSTRAP_SERVER, value: "{{ include "raftsman.bootstrapHost" $root }}:9092"}
            {{- include "raftsman.loginVariables" $root | trim | nindent 12 }}
            {{- range $values.env }}
            - {{ toJson . }}
            {{- end }}
          envFrom: {{ toJson $values.envFrom }}
          ports:
            {{- if $isBroker }}
            - {name: kafka, containerPort: 9092}
            {{- end }}
            {{- if $isExternal }}
            - {name: external, containerPort: 9094}
            {{- end }}
            - {name: peer, containerPort: 9192}
            - {name: admin, containerPort: 9644}
          # /healthz passes while a node recovers its logs or waits for a quorum, so neither gets it killed.
          startupProbe:
            httpGet: {path: /healthz, port: admin, scheme: {{ $scheme }}}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: {{ $values.probes.startupSeconds }}
          livenessProbe:
            httpGet: {path: /healthz, port: admin, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: {{ div (add $values.probes.livenessSeconds 9) 10 }}
          # A rolling update and the disruption budget wait for this before they take another node down.
          readinessProbe:
            httpGet: {path: /readyz/in-sync, port: admin, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 3
          resources: {{ toJson $role.resources }}
          volumeMounts:
            - {name: data, mountPath: /data}
            {{- if $asksKubernetes }}
            - {name: pod-settings, mountPath: /etc/raftsman/pod, readOnly: true}
            {{- end }}
            {{- include "raftsman.secretMounts" $root | trim | nindent 12 }}
            {{- range $values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- if not $role.storage.persistent }}
        - {name: data, emptyDir: {}}
        {{- end }}
        {{- if $asksKubernetes }}
        - {name: pod-settings, emptyDir: {}}
        # Only the init container mounts this, so the server holds no token.
        - name: kubernetes-api
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 600}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
              - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
        {{- end }}
        {{- include "raftsman.secretVolumes" (list $root "ca.crt" "tls.crt" "tls.key") | trim | nindent 8 }}
        {{- range $values.volumes }}
        - {{ toJson . }}
        {{- end }}
  {{- if $role.storage.persistent }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote $role.storage.size }}}}
        {{- with $role.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
{{- if $values.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- $metadata | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ toJson $selector }}
{{- end }}
{{- end -}}
