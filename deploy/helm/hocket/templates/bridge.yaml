{{- $own := list . "bridge" }}
{{- $name := include "hocket.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hocket.metadata" $own | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-bridge
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes, nodes/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [list, watch, create]}
  # An Event goes to the TrainJob that owns a JobSet.
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
  {{- if .Values.bridge.hyperNodes }}
  - apiGroups: [topology.volcano.sh]
    resources: [hypernodes]
    verbs: [list, watch, create, patch, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-bridge
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-bridge}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-bridge, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hocket.metadata" $own | nindent 2 }}
spec:
  replicas: 1
  # Two bridges with different settings would undo each other's writes.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "hocket.selector" $own | nindent 6 }}
  template:
    {{- include "hocket.pod" $own | nindent 4 }}
      serviceAccountName: {{ $name }}-bridge
      containers:
        - {{- include "hocket.container" $own | nindent 10 }}
          args:
            - kubernetes
            - bridge
            {{- with .Values.bridge }}
            - {{ join "," .labels | print "--labels=" | quote }}
            - {{ print "--max-out=" .maxOut | quote }}
            - {{ print "--confirm-after=" .confirmAfter | quote }}
            - {{ print "--recover-after=" .recoverAfter | quote }}
            {{- if .hyperNodes }}
            - --hypernodes
            {{- end }}
            {{- if .taint }}
            - --taint
            {{- end }}
            {{- end }}
          env:
            - {name: HOCKET_CONTROLLER, value: "{{ include "hocket.host" . }}:6650"}
            - {name: HOCKET_CA_FILE, value: /etc/hocket/ca.pem}
            - name: HOCKET_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ $name }}-operator, key: token}
          volumeMounts:
            - {name: ca, mountPath: /etc/hocket, readOnly: true}
      volumes:
        - {name: ca, configMap: {name: {{ $name }}-ca}}
