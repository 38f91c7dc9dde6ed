{{- include "weir.check" . }}
{{- $secrets := include "weir.secrets" . | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      {{- include "weir.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "weir.labels" . | fromYaml | mergeOverwrite (deepCopy .Values.podLabels) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      # They would add variables that begin with WEIR_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.timeoutSeconds 10 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: weir
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/bin/weir, serve]
          env:
            - { name: WEIR_POLICY, value: /etc/weir }
            - { name: WEIR_DATA, value: /var/lib/weir }
            - { name: WEIR_REDIS, value: {{ join "," .Values.redis.urls | quote }} }
            {{- with .Values.region }}
            - { name: WEIR_REGION, value: {{ quote . }} }
            {{- end }}
            {{- with include "weir.peers" . }}
            - { name: WEIR_PEER, value: {{ quote . }} }
            {{- end }}
            {{- with .Values.secrets.peers }}
            - { name: WEIR_PEER, valueFrom: { secretKeyRef: { name: {{ quote . }}, key: peers } } }
            {{- end }}
            - { name: WEIR_LOG_FORMAT, value: {{ quote .Values.logFormat }} }
            - { name: WEIR_DRAIN_TIMEOUT, value: {{ .Values.drain.timeoutSeconds }}s }
            {{- with .Values.drain.delaySeconds }}
            - { name: WEIR_DRAIN_DELAY, value: {{ . }}s }
            {{- end }}
            {{- range $name, $port := .Values.ports }}
            - { name: WEIR_{{ upper $name }}, value: "{{ $.Values.host }}:{{ $port }}" }
            {{- end }}
            {{- range $volume, $secret := $secrets }}
            {{- range $variable, $key := $secret.keys }}
            - { name: {{ $variable }}, value: /run/secrets/{{ $volume }}/{{ $key }} }
            {{- end }}
            {{- end }}
            {{- with .Values.secrets.webhook }}
            - { name: WEIR_WEBHOOK, valueFrom: { secretKeyRef: { name: {{ quote . }}, key: url } } }
            {{- end }}
            {{- with .Values.logRefusals }}
            - { name: WEIR_LOG_REFUSALS, value: {{ quote . }} }
            {{- end }}
            {{- if .Values.secrets.tls }}
            # Probes and Prometheus have no certificate.
            - { name: WEIR_TLS_ON, value: "grpc,http" }
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            {{- range $name, $port := .Values.ports }}
            - { name: {{ $name }}, containerPort: {{ $port }} }
            {{- end }}
          readinessProbe:
            httpGet: { path: /healthcheck, port: admin }
            periodSeconds: 2
          # Not the health check, since a restart does not bring Redis back.
          livenessProbe:
            tcpSocket: { port: admin }
            periodSeconds: 10
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            # With no subPath, or the kubelet would never update it.
            - { name: policy, mountPath: /etc/weir, readOnly: true }
            - { name: data, mountPath: /var/lib/weir }
            {{- range $volume, $_ := $secrets }}
            - { name: {{ $volume }}, mountPath: /run/secrets/{{ $volume }}, readOnly: true }
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: policy
          configMap: { name: {{ .Values.policy.configMap | default (include "weir.name" .) | quote }} }
        - name: data
          emptyDir: {}
        {{- range $volume, $secret := $secrets }}
        - name: {{ $volume }}
          secret: { secretName: {{ quote $secret.name }} }
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "weir.selector" $ | nindent 14 }}
        {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
