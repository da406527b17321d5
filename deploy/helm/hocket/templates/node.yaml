{{- if .Values.node.enabled }}
{{- $own := list . "node" }}
{{- $name := include "hocket.name" . -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "hocket.metadata" $own | nindent 2 }}
data:
  token: {{ include "hocket.derived" (list . "node") | print "node-" | b64enc }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "hocket.metadata" $own | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      {{- include "hocket.selector" $own | nindent 6 }}
  template:
    {{- include "hocket.pod" $own | nindent 4 }}
      # In the host's network, the container's own /sys shows the server's NICs.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - {{- include "hocket.container" $own | nindent 10 }}
          args:
            - node
            - --controller={{ include "hocket.host" . }}:6650
            - --ca-file=/etc/hocket/ca.pem
            - --token-file=/etc/hocket/token
          volumeMounts:
            - {name: credentials, mountPath: /etc/hocket, readOnly: true}
      volumes:
        - name: credentials
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: {{ $name }}-ca}
              - secret: {name: {{ $name }}-node}
{{- end }}
