{{- with .Values.policy.text -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "weir.metadata" $ | nindent 2 }}
data:
  {{- dict "weir.yaml" . | toYaml | nindent 2 }}
{{- end }}
