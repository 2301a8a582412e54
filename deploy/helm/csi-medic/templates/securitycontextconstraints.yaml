{{- if (.Values.securityContextConstraints).enabled -}}
{{- $name := include "csi-medic.name" . }}
{{- $repairs := not (empty (include "csi-medic.repairs" .)) -}}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  {{- include "csi-medic.clusterMetadata" (list . $name) | nindent 2 }}
allowPrivilegedContainer: {{ $repairs }}
allowPrivilegeEscalation: true # which SYS_ADMIN implies
{{- if not $repairs }}
allowedCapabilities: {{ include "csi-medic.capabilities" . }}
requiredDropCapabilities: [ALL]
{{- end }}
allowHostPID: true
allowHostIPC: false
allowHostNetwork: {{ not (empty .Values.hostNetwork) }}
allowHostPorts: {{ not (empty .Values.hostNetwork) }}
allowHostDirVolumePlugin: true
volumes: [configMap, hostPath, projected]
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-scc
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "csi-medic.labels" . | nindent 4 }}
rules:
- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [{{ $name }}], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-scc
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "csi-medic.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-scc}
{{ include "csi-medic.subjects" . }}
{{- end }}
