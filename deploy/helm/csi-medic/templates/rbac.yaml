{{- $name := include "csi-medic.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "csi-medic.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "csi-medic.clusterMetadata" (list . $name) | nindent 2 }}
rules:
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes, persistentvolumes], verbs: [get]}
{{- if .Values.events.enabled }}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
{{- if .Values.podCondition.enabled }}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
{{- end }}
{{- if (.Values.nodeCondition).enabled }}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
{{- end }}
{{- if include "csi-medic.repairs" . }}
- {apiGroups: [storage.k8s.io], resources: [csidrivers, volumeattachments], verbs: [get]}
{{- end }}
{{- if .Values.eviction.enabled }}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "csi-medic.clusterMetadata" (list . $name) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
{{ include "csi-medic.subjects" . }}
{{- if include "csi-medic.repairs" . }}
{{- range $namespace, $secrets := include "csi-medic.secrets" . | fromJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-secrets
  namespace: {{ quote $namespace }}
  labels:
    {{- include "csi-medic.labels" $ | nindent 4 }}
rules:
- {apiGroups: [""], resources: [secrets], {{ with $secrets }}resourceNames: {{ toJson . }}, {{ end }}verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-secrets
  namespace: {{ quote $namespace }}
  labels:
    {{- include "csi-medic.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-secrets}
{{ include "csi-medic.subjects" $ }}
{{- end }}
{{- end }}
