{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "weir.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  # A rule with an empty `from` would let everyone in, so such a rule is left out.
  ingress:
    {{- with .Values.networkPolicy.callers }}
    - ports: [{ port: grpc }, { port: http }]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with .Values.networkPolicy.admins }}
    - ports: [{ port: admin }]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
