{{/* Short enough to take "-headless" after it. */}}
{{- define "weir.name" -}}
{{- contains "weir" .Release.Name | ternary .Release.Name (printf "%s-weir" .Release.Name) | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "weir.selector" -}}
app.kubernetes.io/name: weir
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "weir.labels" -}}
{{ include "weir.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "weir.metadata" -}}
name: {{ include "weir.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "weir.labels" . | nindent 2 }}
{{- end -}}

{{/* For each Secret that is named, its volume, and the key that each variable points at. */}}
{{- define "weir.secrets" -}}
{{- with .Values.secrets.redisAuth }}
redis-auth: { name: {{ quote . }}, keys: { WEIR_REDIS_AUTH_FILE: auth } }
{{- end }}
{{- with .Values.secrets.adminTokens }}
admin-tokens: { name: {{ quote . }}, keys: { WEIR_ADMIN_TOKENS: tokens } }
{{- end }}
{{- with .Values.secrets.callerToken }}
caller-token: { name: {{ quote . }}, keys: { WEIR_CALLER_TOKEN_FILE: token } }
{{- end }}
{{- with .Values.secrets.tls }}
tls: { name: {{ quote . }}, keys: { WEIR_TLS_CERT: tls.crt, WEIR_TLS_KEY: tls.key } }
{{- end }}
{{- with .Values.secrets.clientCa }}
client-ca: { name: {{ quote . }}, keys: { WEIR_TLS_CLIENT_CA: ca.crt } }
{{- end }}
{{- with .Values.secrets.webhook }}
webhook: { name: {{ quote . }}, keys: { WEIR_WEBHOOK_SECRET_FILE: secret } }
{{- end }}
{{- end -}}

{{/* The peers, as WEIR_PEER takes them. */}}
{{- define "weir.peers" -}}
{{- $peers := list }}
{{- range $name, $urls := .Values.peers }}
{{- $peers = append $peers (printf "%s=%s" $name (join "," $urls)) }}
{{- end }}
{{- join "," $peers }}
{{- end -}}

{{/* Names every mistake in the values at once. */}}
{{- define "weir.check" -}}
{{- $mistakes := list }}
{{- if not .Values.image.repository }}
{{- $mistakes = append $mistakes "set image.repository to where you pushed the image" }}
{{- end }}
{{- if not .Values.redis.urls }}
{{- $mistakes = append $mistakes "set redis.urls, since replicas share their counters in Redis" }}
{{- end }}
{{- if regexMatch "://[^,]*@" (join "," .Values.redis.urls) }}
{{- $mistakes = append $mistakes "move the login from redis.urls to a Secret, and name it in secrets.redisAuth" }}
{{- end }}
{{- if regexMatch "://[^,]*@" (include "weir.peers" .) }}
{{- $mistakes = append $mistakes "a URL under peers has a login; move all peers to a Secret, and name it in secrets.peers" }}
{{- end }}
{{- if and .Values.peers .Values.secrets.peers }}
{{- $mistakes = append $mistakes "give all peers in one place: peers or secrets.peers" }}
{{- end }}
{{- if and (or .Values.peers .Values.secrets.peers) (not .Values.region) }}
{{- $mistakes = append $mistakes "set region to the name by which the peers know this one" }}
{{- end }}
{{- if ne 1 (list .Values.policy.text .Values.policy.files .Values.policy.configMap | compact | len) }}
{{- $mistakes = append $mistakes "give one policy: --set-file policy.text=weir.yaml, policy.files or policy.configMap" }}
{{- end }}
{{- if and .Values.secrets.clientCa (not .Values.secrets.tls) }}
{{- $mistakes = append $mistakes "set secrets.tls, which secrets.clientCa needs" }}
{{- end }}
{{- with $mistakes }}
{{- fail (printf "\n- %s" (join "\n- " .)) }}
{{- end }}
{{- end -}}
