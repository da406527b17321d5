{{- $own := list . "controller" }}
{{- $name := include "hocket.name" . }}
{{- $settings := dict
  "fabric" (print "fabric/" .Values.fabricName)
  "store" "/var/lib/hocket/hocket.db"
  "listen" "[::]:6650"
  "http" "0.0.0.0:6680"
  "openflow" "0.0.0.0:6653"
  "token_file" "operator/token"
  "tls_cert" "tls/tls.crt"
  "tls_key" "tls/tls.key" }}
{{- if .Values.controller.switchCA }}{{ $_ := set $settings "switch_ca" "switch-ca.pem" }}{{ end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hocket.metadata" $own | nindent 2 }}
data:
  settings: {{ mergeOverwrite $settings .Values.controller.settings | toYaml | toJson }}
  fabric: {{ toJson .Values.fabric }}
  switch-ca: {{ toJson .Values.controller.switchCA }}
{{- if not .Values.tls.ca }}
---
{{- /* `kubectl port-forward` reaches it on loopback. */}}
{{- $addresses := prepend .Values.tls.extraAddresses "127.0.0.1" }}
{{- $names := concat (list (include "hocket.host" .) "localhost") .Values.tls.extraNames }}
{{ include "hocket.certificate" (list . "controller" $addresses $names) }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "hocket.metadata" $own | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "hocket.selector" $own | nindent 4 }}
  ports:
    - {name: grpc, port: 6650}
    - {name: https, port: 6680}
{{- with .Values.controller.switchService }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "hocket.metadata" (list $ "switches") | nindent 2 }}
spec:
  {{- $spec := dict "selector" (include "hocket.selector" $own | fromYaml) "ports" (list (dict "name" "openflow" "port" 6653)) }}
  {{- mergeOverwrite $spec . | toYaml | nindent 2 }}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "hocket.metadata" $own | nindent 2 }}
spec:
  serviceName: {{ $name }}-controller
  replicas: 1
  # Otherwise an upgrade waits for ever for a pod that bad settings keep from starting.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "hocket.selector" $own | nindent 6 }}
  template:
    {{- include "hocket.pod" $own | nindent 4 }}
      containers:
        - {{- include "hocket.container" $own | nindent 10 }}
          args: [serve, --config, /etc/hocket/hocket.yaml]
          env:
            - {name: NUMBA_CACHE_DIR, value: /var/lib/hocket/numba}
          ports:
            - {name: grpc, containerPort: 6650}
            - {name: https, containerPort: 6680}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 10
          startupProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            timeoutSeconds: 10
            failureThreshold: 6
          volumeMounts:
            - {name: configuration, mountPath: /etc/hocket, readOnly: true}
            - {name: store, mountPath: /var/lib/hocket}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: configuration
          projected:
            defaultMode: 0440
            sources:
              - configMap:
                  name: {{ $name }}-controller
                  items:
                    - {key: settings, path: hocket.yaml}
                    - {key: fabric, path: fabric/{{ .Values.fabricName }}}
                    - {key: switch-ca, path: switch-ca.pem}
              - secret:
                  name: {{ $name }}-operator
                  items: [{key: token, path: operator/token}]
              - secret:
                  name: {{ include "hocket.certificateName" $own }}
                  items: [{key: tls.crt, path: tls/tls.crt}, {key: tls.key, path: tls/tls.key}]
  volumeClaimTemplates:
    - metadata: {name: store}
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: {{ toJson .Values.controller.store.storageClassName }}
        resources:
          requests: {storage: {{ .Values.controller.store.size }}}
