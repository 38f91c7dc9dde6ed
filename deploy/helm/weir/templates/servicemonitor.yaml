{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "weir.selector" . | nindent 6 }}
  endpoints:
    - port: admin
      interval: {{ .Values.serviceMonitor.interval }}
      # The operator adds a label `endpoint`, which would push Weir's own aside.
      relabelings: [{ action: labeldrop, regex: endpoint }]
{{- end }}
