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

{{- define "csi-medic.subjects" -}}
subjects:
- kind: ServiceAccount
  name: {{ include "csi-medic.name" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* Not empty if the monitor may change mounts. */}}
{{- define "csi-medic.repairs" -}}
{{ if or .Values.heal .Values.manualHeal }}true{{ end }}
{{- end }}

{{/* The host's directories of sockets, as a JSON list. */}}
{{- define "csi-medic.socketDirs" -}}
{{- $dirs := .Values.extraSocketDirs }}
{{- if .Values.providers.enabled }}
{{- $dirs = concat $dirs .Values.providers.dirs (list .Values.providers.relayDir) }}
{{- end }}
{{- $dirs | compact | uniq | toJson }}
{{- end }}

{{- define "csi-medic.check" -}}
{{- if and .Values.eviction.enabled (not .Values.heal) }}
{{- fail "eviction.enabled applies to the drivers in heal, and none is named" }}
{{- end }}
{{- if and .Values.providers.relayDir (not .Values.providers.enabled) }}
{{- fail "providers.relayDir needs providers.enabled" }}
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
