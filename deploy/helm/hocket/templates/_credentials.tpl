{{/*
The operator's token and the CA, as JSON: the values', or else those of the last install, or else
new ones. They are kept in the context, so that every template gets the same.
*/}}
{{- define "hocket.credentials" -}}
{{- if not (hasKey . "credentials") }}
{{- $name := include "hocket.name" . }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (print $name "-operator") | dig "data" "token" "" }}
{{- $token := .Values.token | default (b64dec $kept) | default (randAlphaNum 48) }}
{{- $ca := dict "Cert" .Values.tls.ca "Key" "" }}
{{- if not .Values.tls.ca }}
{{- with lookup "v1" "Secret" .Release.Namespace (print $name "-ca") }}
{{- $ca = buildCustomCert (get .data "tls.crt") (get .data "tls.key") }}
{{- else }}
{{- $ca = genCA $name 3650 }}
{{- end }}
{{- end }}
{{- $_ := set . "credentials" (dict "token" $token "ca" $ca.Cert "caKey" $ca.Key) }}
{{- end }}
{{- toJson .credentials }}
{{- end }}

{{/* The Secret of a certificate. It takes the context, a component, its addresses and its names. */}}
{{- define "hocket.certificate" -}}
{{- $chart := first . }}
{{- $credentials := include "hocket.credentials" $chart | fromJson }}
{{- $ca := buildCustomCert (b64enc $credentials.ca) (b64enc $credentials.caKey) }}
{{- $signed := genSignedCert (index . 1) (index . 2) (index . 3) 3650 $ca -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "hocket.metadata" (list $chart (print (index . 1) "-tls")) | nindent 2 }}
type: kubernetes.io/tls
data:
  tls.crt: {{ b64enc $signed.Cert }}
  tls.key: {{ b64enc $signed.Key }}
{{- end }}

{{/* The name of that Secret, or of the user's. It takes the context and a component. */}}
{{- define "hocket.certificateName" -}}
{{- $tls := (first .).Values.tls }}
{{- $key := print (last .) "Secret" }}
{{- if $tls.ca }}
{{- required (print "with tls.ca, give tls." $key " too") (get $tls $key) }}
{{- else if get $tls $key }}
{{- fail (print "with tls." $key ", give tls.ca too") }}
{{- else }}
{{- include "hocket.name" (first .) }}-{{ last . }}-tls
{{- end }}
{{- end }}

{{/*
HMAC-SHA256 (RFC 2104) of a text under the operator's token, in hexadecimal. Helm has only SHA-256.
The controller derives the nodes' token and the webhook's key so, and neither holds the operator's.
*/}}
{{- define "hocket.derived" -}}
{{- $key := (include "hocket.credentials" (first .) | fromJson).token }}
{{- if gt (len $key) 64 }}{{ $key = include "hocket.bytes" (sha256sum $key) }}{{ end }}
{{- $message := last . }}
{{- $digest := "" }}
{{- range $pad := list 0x36 0x5c }}
{{- $block := "" }}
{{- range $position := until 64 }}
{{- $byte := 0 }}
{{- if lt $position (len $key) }}{{ $byte = index $key $position }}{{ end }}
{{- $xor := 0 }}
{{- range $bit := list 1 2 4 8 16 32 64 128 }}
{{- $xor = add $xor (mul $bit (mod (add (div $byte $bit) (div $pad $bit)) 2)) }}
{{- end }}
{{- $block = printf "%s%02x" $block $xor }}
{{- end }}
{{- $digest = print (include "hocket.bytes" $block) $message | sha256sum }}
{{- $message = include "hocket.bytes" $digest }}
{{- end }}
{{- $digest }}
{{- end }}

{{/* The bytes that a hexadecimal text stands for, by way of a URL's escapes. */}}
{{- define "hocket.bytes" -}}
{{ (print "/_" (regexReplaceAll ".." . "%${0}") | urlParse).path | trimPrefix "/_" }}
{{- end }}
