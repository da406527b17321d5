{{- $credentials := include "hocket.credentials" . | fromJson -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "hocket.metadata" (list . "operator") | nindent 2 }}
data:
  token: {{ b64enc $credentials.token }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hocket.metadata" (list . "ca") | nindent 2 }}
data:
  ca.pem: {{ toJson $credentials.ca }}
{{- if not .Values.tls.ca }}
---
# No pod mounts this. An upgrade signs with it.
apiVersion: v1
kind: Secret
metadata:
  {{- include "hocket.metadata" (list . "ca") | nindent 2 }}
type: kubernetes.io/tls
data:
  tls.crt: {{ b64enc $credentials.ca }}
  tls.key: {{ b64enc $credentials.caKey }}
{{- end }}
