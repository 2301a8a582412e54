{{- $wanted := dig "enabled" "auto" (.Values.priorityQuota | default dict) | toString }}
{{- if eq $wanted "auto" }}
{{- $wanted = and (contains "-gke." .Capabilities.KubeVersion.Version) (ne .Release.Namespace "kube-system") (hasPrefix "system-" (toString .Values.priorityClassName)) | toString }}
{{- end }}
{{- if and (eq $wanted "true") .Values.priorityClassName -}}
# GKE admits a pod of a system priority class only where a quota names that class. The number is no limit.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "csi-medic.metadata" . | nindent 2 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: [{{ quote .Values.priorityClassName }}]}
{{- end }}
