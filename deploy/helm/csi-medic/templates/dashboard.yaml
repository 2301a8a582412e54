{{- if (.Values.dashboard).enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "csi-medic.name" . }}-grafana
  namespace: {{ .Values.dashboard.namespace | default .Release.Namespace | quote }}
  labels:
    {{- include "csi-medic.labels" . | nindent 4 }}
    {{- /* An upgrade with --reuse-values lacks the default. */}}
    {{- .Values.dashboard.labels | default (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  csi-medic.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
