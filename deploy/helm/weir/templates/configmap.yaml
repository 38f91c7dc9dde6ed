{{- $files := dict }}
{{- with .Values.policy.text }}
{{- $_ := set $files "weir.yaml" . }}
{{- end }}
{{- range $name, $text := .Values.policy.files }}
{{- $_ := set $files (printf "%s.yaml" $name) $text }}
{{- end }}
{{- with $files -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "weir.metadata" $ | nindent 2 }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
