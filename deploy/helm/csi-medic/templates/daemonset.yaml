{{- include "csi-medic.check" . }}
{{- $repairs := include "csi-medic.repairs" . }}
{{- $socketDirs := include "csi-medic.socketDirs" . | fromJsonArray -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "csi-medic.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "csi-medic.labels" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- merge (include "csi-medic.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "csi-medic.name" . }}
      hostPID: true
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- if or .Values.dnsPolicy .Values.hostNetwork }}
      dnsPolicy: {{ .Values.dnsPolicy | default "ClusterFirstWithHostNet" }}
      {{- end }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      {{- range $key := list "priorityClassName" "tolerations" "nodeSelector" "affinity" "imagePullSecrets" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
      - name: csi-medic
        image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args:
        - run
        - --kubelet-dir={{ clean .Values.kubeletDir }}
        - --config=/etc/csi-medic/config.yaml
        - --http-endpoint=:{{ .Values.httpPort }}
        - --logging-format={{ .Values.logging.format }}
        - --v={{ .Values.logging.verbosity }}
        - --poll-interval={{ .Values.pollInterval }}
        - --probe-timeout={{ .Values.probeTimeout }}
        - --hang-grace={{ .Values.hangGrace }}
        - --stall-after={{ .Values.stallAfter }}
        {{- /* A flag that the last release lacks is passed only when asked for, since image.tag may name that release. */}}
        {{- with .Values.mountWait }}
        - --mount-wait={{ . }}
        {{- end }}
        {{- with .Values.reopenGrace }}
        - --reopen-grace={{ . }}
        {{- end }}
        - --kube-events={{ .Values.events.enabled }}
        - --pod-condition={{ .Values.podCondition.enabled }}
        {{- if (.Values.nodeCondition).enabled }}
        - --node-condition
        {{- with .Values.nodeCondition.after }}
        - --node-condition-after={{ . }}
        {{- end }}
        {{- end }}
        {{- range .Values.heal | default list | compact }}
        - --heal={{ . }}
        {{- end }}
        {{- if .Values.eviction.enabled }}
        - --evict
        - --evict-interval={{ .Values.eviction.interval }}
        {{- end }}
        {{- if include "csi-medic.providers" . }}
        {{- range .Values.providers.dirs }}
        - --provider-dir={{ . }}
        {{- end }}
        {{- if .Values.providers.serveOldSockets }}
        - --serve-old-sockets
        {{- end }}
        {{- range .Values.providers.moved | default list | compact }}
        - --moved-providers={{ . }}
        {{- end }}
        {{- with .Values.providers.relayDir }}
        - --relay-dir={{ . }}
        {{- end }}
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        ports:
        - {name: http, containerPort: {{ .Values.httpPort }}}
        # No route here depends on a volume.
        startupProbe:
          httpGet: {path: /readyz, port: http}
          periodSeconds: 1
          failureThreshold: 120
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          timeoutSeconds: 5
          failureThreshold: 6
        resources:
          {{- toYaml .Values.resources | nindent 10 }}
        securityContext:
          runAsUser: 0
          readOnlyRootFilesystem: true
          {{- if $repairs }}
          privileged: true
          {{- else }}
          capabilities:
            drop: [ALL]
            add: {{ include "csi-medic.capabilities" . }}
          {{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
          appArmorProfile: {type: Unconfined}
          {{- end }}
          {{- end }}
          {{- with .Values.seLinuxOptions }}
          seLinuxOptions:
            {{- toYaml . | nindent 12 }}
          {{- end }}
        volumeMounts:
        - name: kubelet
          mountPath: {{ clean .Values.kubeletDir }}
          {{- if $repairs }}
          mountPropagation: Bidirectional
          {{- else }}
          mountPropagation: HostToContainer
          readOnly: true
          {{- end }}
        - {name: state, mountPath: /run/csi-medic}
        - {name: config, mountPath: /etc/csi-medic, readOnly: true}
        {{- range $i, $dir := $socketDirs }}
        {{- $served := or (eq $dir $.Values.providers.relayDir) (and $.Values.providers.serveOldSockets (has $dir $.Values.providers.dirs)) }}
        - {name: sockets-{{ $i }}, mountPath: {{ quote $dir }}, readOnly: {{ not $served }}}
        {{- end }}
      volumes:
      - name: kubelet
        hostPath: {path: {{ clean .Values.kubeletDir | quote }}, type: Directory}
      - name: state
        hostPath: {path: {{ quote .Values.stateDir }}, type: DirectoryOrCreate}
      - name: config
        configMap: {name: {{ include "csi-medic.name" . }}}
      {{- range $i, $dir := $socketDirs }}
      - name: sockets-{{ $i }}
        hostPath: {path: {{ quote $dir }}, type: DirectoryOrCreate}
      {{- end }}
