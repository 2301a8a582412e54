{{- if (.Values.networkPolicy).enabled -}}
{{- if .Values.hostNetwork }}
{{- fail "networkPolicy.enabled would protect nothing with hostNetwork; limit httpPort with the nodes' firewall" }}
{{- end -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "csi-medic.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "csi-medic.labels" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  {{- /* A rule with no peers would admit everyone. */}}
  {{- with .Values.networkPolicy.from }}
  ingress:
  - ports: [{protocol: TCP, port: {{ $.Values.httpPort }}}]
    from:
      {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress:
    {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
