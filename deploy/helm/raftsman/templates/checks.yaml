{{- /* Refuses the values that values.schema.json cannot. It makes no object. */ -}}
{{- $name := include "raftsman.name" . -}}
{{- $hasLogins := not (empty .Values.auth.admin.secretName) -}}

{{- if not (regexMatch "^[a-z][a-z0-9-]{0,40}$" $name) -}}
{{- fail (printf "%q cannot name the pods and services: it must begin with a letter, and have no dot and at most 41 characters. Set fullnameOverride." $name) -}}
{{- end -}}

{{- $owned := list "node.id" "broker.id" "process.roles" "listeners" "advertised.listeners" "log.dir" "log.dirs" "controller.listener.names" "controller.quorum.voters" "controller.quorum.bootstrap.servers" -}}
{{- $owned = concat $owned (include "raftsman.securitySettings" . | fromYaml | keys) -}}
{{- range $key, $value := .Values.settings -}}
{{- if has $key $owned -}}
{{- fail (printf "settings: the chart sets %s itself, from its other values. Take it out." $key) -}}
{{- else if regexMatch "(\\.password|\\.keystore\\.key|\\.jaas\\.config)$" (lower $key) -}}
{{- fail (printf "settings: %s may hold a secret, which anyone could read in the pods' arguments. Give it as a KAFKA_* variable in env, from a secret." $key) -}}
{{- else if and (eq $key "broker.rack") (ne $.Values.rackFrom "none") -}}
{{- fail "settings: broker.rack would hide each broker's zone. Take it out, or set rackFrom to none." -}}
{{- else if and (kindIs "float64" $value) (gt (float64 $value) 9007199254740991.0) -}}
{{- fail (printf "settings: %s is too large for Helm to keep its digits. Put it in quotes." $key) -}}
{{- end -}}
{{- end -}}

{{- if and (eq .Values.rackFrom "pod") (not (has .Values.spread.zoneLabel (list "topology.kubernetes.io/zone" "topology.kubernetes.io/region"))) -}}
{{- fail "rackFrom: Kubernetes copies only its own zone and region labels to a pod. Use rackFrom=node with this spread.zoneLabel." -}}
{{- end -}}

{{- $users := list -}}
{{- range .Values.auth.users -}}
{{- if not $hasLogins -}}
{{- fail "auth.users needs logins to be on. Set auth.admin.secretName." -}}
{{- else if or (eq .name "admin") (has .name $users) -}}
{{- fail (printf "auth.users: there is already a user %q." .name) -}}
{{- end -}}
{{- $user := .name -}}
{{- $users = append $users $user -}}
{{- range .acls -}}
{{- if not (or .producer .consumer .operations) -}}
{{- fail (printf "auth.users: an ACL of %q allows nothing. Give it producer, consumer or operations." $user) -}}
{{- else if not (or .topics .groups .transactionalIds .cluster) -}}
{{- fail (printf "auth.users: an ACL of %q covers nothing. Give it topics, groups, transactionalIds or cluster." $user) -}}
{{- else if or (and (or .producer .consumer) (not .topics)) (and .consumer (not .groups)) -}}
{{- fail (printf "auth.users: in an ACL of %q, producer needs topics, and consumer needs topics and groups." $user) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- if and .Values.serviceMonitor.enabled $hasLogins (not (has .Values.serviceMonitor.user $users)) -}}
{{- fail "serviceMonitor.user must name one of auth.users, since the metrics need a login." -}}
{{- end -}}

{{- with .Values.external -}}
{{- if .enabled -}}
{{- if not (or .allowInsecure (and $hasLogins $.Values.tls.secretName)) -}}
{{- fail "external.enabled would open the cluster without both TLS and logins. Set tls.secretName and auth.admin.secretName, or else external.allowInsecure." -}}
{{- else if and (eq .type "LoadBalancer") .host (not (contains "{id}" .host)) (gt (int $.Values.brokers.replicas) 1) -}}
{{- fail "external.host must hold {id}, since each broker has a load balancer of its own." -}}
{{- else if and .firstNodePort (gt (add .firstNodePort $.Values.brokers.replicas) 65535) -}}
{{- fail "external.firstNodePort leaves no room for a port for each broker." -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace $name -}}
{{- $roles := dig "metadata" "annotations" "raftsman/roles" "" . -}}
{{- if and $roles (ne (eq $roles "broker") $.Values.controllers.separate) -}}
{{- fail "controllers.separate cannot change in a release that exists: the new controllers would form another cluster. Install another release, and mirror into it." -}}
{{- end -}}
{{- end -}}
