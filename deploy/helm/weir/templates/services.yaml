{{- define "weir.callerPorts" -}}
- { name: grpc, port: {{ .Values.ports.grpc }}, targetPort: grpc, appProtocol: {{ .Values.secrets.tls | empty | ternary "grpc" "tls" }} }
- { name: http, port: {{ .Values.ports.http }}, targetPort: http, appProtocol: {{ .Values.secrets.tls | empty | ternary "http" "tls" }} }
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "weir.selector" . | nindent 4 }}
  ports:
    {{- include "weir.callerPorts" . | nindent 4 }}
    - { name: admin, port: {{ .Values.ports.admin }}, targetPort: admin, appProtocol: http }
---
# One address would tie a gRPC connection to one pod. This name gives every pod's.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "weir.name" . }}-headless
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "weir.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "weir.selector" . | nindent 4 }}
  ports:
    {{- include "weir.callerPorts" . | nindent 4 }}
