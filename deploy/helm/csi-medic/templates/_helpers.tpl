{{- define "csi-medic.name" -}}
{{ ternary .Release.Name (printf "%s-csi-medic" .Release.Name) (contains "csi-medic" .Release.Name) | trunc 55 | trimSuffix "-" }}
{{- end }}

{{- define "csi-medic.labels" -}}
app.kubernetes.io/name: csi-medic
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "csi-medic.metadata" -}}
name: {{ include "csi-medic.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "csi-medic.labels" . | nindent 2 }}
{{- end }}

{{/* For an object with no namespace. Takes a list of the context and the name. */}}
{{- define "csi-medic.clusterMetadata" -}}
name: {{ last . }}
labels:
  {{- include "csi-medic.labels" (first .) | nindent 2 }}
{{- end }}

{{- define "csi-medic.subjects" -}}
subjects:
- kind: ServiceAccount
  name: {{ include "csi-medic.name" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* Helm reads --set 'heal={}' as a list of one empty string, so each list that may be emptied goes through compact. */}}

{{/* Not empty if the monitor may change mounts. */}}
{{- define "csi-medic.repairs" -}}
{{ if or (.Values.heal | default list | compact) .Values.manualHeal }}true{{ end }}
{{- end }}

{{/* Not empty if the admission policy is installed. An upgrade with --reuse-values lacks its value. */}}
{{- define "csi-medic.confined" -}}
{{ if and (dig "enabled" true (.Values.admissionPolicy | default dict)) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}true{{ end }}
{{- end }}

{{/* Those of a monitor that only reports. */}}
{{- define "csi-medic.capabilities" -}}
[DAC_READ_SEARCH, SYS_PTRACE, SYS_ADMIN{{ if include "csi-medic.providers" . }}, DAC_OVERRIDE{{ end }}{{ if or .Values.providers.relayDir .Values.providers.serveOldSockets }}, CHOWN, FOWNER{{ end }}]
{{- end }}

{{/* The names of the Secrets that may be read, by namespace, as JSON. An empty list stands for all. */}}
{{- define "csi-medic.secrets" -}}
{{- $names := dict }}
{{- range .Values.secrets | default list | compact }}
{{- $namespace := dir . }}
{{- $_ := set $names $namespace (append (get $names $namespace | default list) (base .)) }}
{{- end }}
{{- range .Values.secretNamespaces | default list | compact }}
{{- $_ := set $names . list }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* Not empty if the monitor watches Secrets Store providers. */}}
{{- define "csi-medic.providers" -}}
{{ if or .Values.providers.enabled .Values.providers.serveOldSockets }}true{{ end }}
{{- end }}

{{/* The host's directories of sockets, as a JSON list. */}}
{{- define "csi-medic.socketDirs" -}}
{{- $dirs := .Values.extraSocketDirs }}
{{- if include "csi-medic.providers" . }}
{{- $dirs = concat $dirs .Values.providers.dirs (list .Values.providers.relayDir) }}
{{- end }}
{{- $dirs | compact | uniq | toJson }}
{{- end }}

{{- define "csi-medic.check" -}}
{{- if and .Values.eviction.enabled (not (.Values.heal | default list | compact)) }}
{{- fail "eviction.enabled applies to the drivers in heal, and none is named" }}
{{- end }}
{{- if and .Values.providers.relayDir (not (include "csi-medic.providers" .)) }}
{{- fail "providers.relayDir needs providers.enabled" }}
{{- end }}
{{- if and (.Values.providers.moved | default list | compact) (not .Values.providers.serveOldSockets) }}
{{- fail "providers.moved needs providers.serveOldSockets" }}
{{- end }}
{{- if and .Values.providers.serveOldSockets (lt (len .Values.providers.dirs) 2) }}
{{- fail "providers.serveOldSockets needs both the old and the new directory in providers.dirs" }}
{{- end }}
{{- $kubelet := printf "%s/" (clean .Values.kubeletDir) }}
{{- range append (include "csi-medic.socketDirs" . | fromJsonArray) .Values.stateDir }}
{{- $dir := printf "%s/" (clean .) }}
{{- if hasPrefix $kubelet $dir }}
{{- fail (printf "%s lies in kubeletDir, where its mount would double with each restart; choose a directory outside" .) }}
{{- else if hasPrefix $dir $kubelet }}
{{- fail (printf "%s holds kubeletDir, and a second view of that would keep volumes from detaching; name a narrower directory" .) }}
{{- end }}
{{- end }}
{{- end }}
