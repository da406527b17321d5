{{- define "hocket.name" -}}
{{ ternary .Release.Name (print .Release.Name "-hocket") (contains "hocket" .Release.Name) | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "hocket.host" -}}
{{ include "hocket.name" . }}-controller.{{ .Release.Namespace }}.svc
{{- end }}

{{/* These three take the chart's context and a component's name, as a list. */}}
{{- define "hocket.selector" -}}
app.kubernetes.io/name: hocket
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "hocket.metadata" -}}
name: {{ include "hocket.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "hocket.selector" . | nindent 2 }}
{{- end }}

{{/* A pod's template, up to its containers. A pod restarts when a credential changes. */}}
{{- define "hocket.pod" -}}
{{- $chart := first . }}
{{- $own := get $chart.Values (last .) }}
{{- $read := list (include "hocket.credentials" $chart) $chart.Values.tls }}
{{- if eq (last .) "controller" }}
{{- $read = concat $read (list $chart.Values.fabric $chart.Values.fabricName $own.settings $own.switchCA) }}
{{- end -}}
metadata:
  labels:
    {{- include "hocket.selector" . | nindent 4 }}
  annotations:
    hocket/checksum: {{ toJson $read | sha256sum | quote }}
spec:
  automountServiceAccountToken: {{ eq (last .) "bridge" }}
  enableServiceLinks: false
  imagePullSecrets: {{ toJson $chart.Values.imagePullSecrets }}
  nodeSelector: {{ toJson $own.nodeSelector }}
  tolerations: {{ toJson $own.tolerations }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "hocket.container" -}}
name: {{ last . }}
image: {{ (first .).Values.image | quote }}
resources: {{ toJson (get (first .).Values (last .)).resources }}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true
{{- end }}
