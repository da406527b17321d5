{{- if .Values.webhook.enabled }}
{{- $own := list . "webhook" }}
{{- $name := include "hocket.name" . }}
{{- $key := include "hocket.derived" (list . "webhook") -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "hocket.metadata" $own | nindent 2 }}
data:
  key: {{ b64enc $key }}
{{- if not .Values.tls.ca }}
---
{{ include "hocket.certificate" (list . "webhook" list (list (print $name "-webhook." .Release.Namespace ".svc"))) }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "hocket.metadata" $own | nindent 2 }}
spec:
  selector:
    {{- include "hocket.selector" $own | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hocket.metadata" $own | nindent 2 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  selector:
    matchLabels:
      {{- include "hocket.selector" $own | nindent 6 }}
  template:
    {{- include "hocket.pod" $own | nindent 4 }}
      containers:
        - {{- include "hocket.container" $own | nindent 10 }}
          args:
            - kubernetes
            - webhook
            - --listen=0.0.0.0:8443
            - {{ print "--image=" .Values.image | quote }}
            - --controller={{ include "hocket.host" . }}:6650
            - --ca-file=/etc/hocket/ca.pem
            - --key-file=/etc/hocket/key
            - --tls-cert=/etc/hocket/tls.crt
            - --tls-key=/etc/hocket/tls.key
          ports:
            - {name: https, containerPort: 8443}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            periodSeconds: 2
          volumeMounts:
            - {name: credentials, mountPath: /etc/hocket, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: credentials
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: {{ $name }}-ca}
              - secret: {name: {{ $name }}-webhook}
              - secret: {name: {{ include "hocket.certificateName" $own }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}-agent
webhooks:
  {{- /* A webhook's two selectors must both match, so each way of opting in has an entry. */}}
  {{- range $selector := list "namespace" "object" }}
  - name: {{ $selector }}.agent.hocket.internal
    {{ $selector }}Selector:
      matchLabels: {hocket/agent: enabled}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    matchConditions:
      - name: has-an-owner
        expression: has(object.metadata.ownerReferences)
    # When the webhook is away, a pod starts without the agent.
    failurePolicy: Ignore
    timeoutSeconds: 2
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig:
      caBundle: {{ (include "hocket.credentials" $ | fromJson).ca | b64enc }}
      service:
        name: {{ $name }}-webhook
        namespace: {{ quote $.Release.Namespace }}
        path: /{{ sha256sum $key }}
  {{- end }}
{{- end }}
