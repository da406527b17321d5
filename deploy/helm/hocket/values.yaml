# Build the Containerfile, and push the image where the cluster's nodes can pull it.
image: localhost/hocket:0.2.0
imagePullSecrets: []

# The text of a fabric file, in any format that Hocket reads: --set-file fabric=FILE.
# Its servers must have the nodes' names. This stand-in has none of them.
fabric: |
  kind: leaf-spine
  leaves: 4
  spines: 2
  hosts_per_leaf: 8
  link_rate: 100Gbps
# The file's ending tells its format.
fabricName: fabric.yaml

# The operator's token. If it is empty, one is made at the first install and then kept.
token: ""

tls:
  # With no `ca`, the chart makes one, keeps it, and signs both certificates. To bring your own,
  # give its PEM, and the names of two Secrets of the type kubernetes.io/tls.
  ca: ""
  controllerSecret: ""
  webhookSecret: ""
  # More names and addresses for the controller's certificate, as switches dial it.
  extraNames: []
  extraAddresses: []

controller:
  # Any setting of `hocket serve`, by its key in the configuration file.
  settings:
    forwarding: observe
    log_format: json
  store:
    size: 5Gi
    storageClassName: null
  # For hybrid and openflow: the CA that signed the switches' certificates, and the `spec` of a
  # Service by which they reach the controller, such as {type: LoadBalancer}.
  switchCA: ""
  switchService: {}
  resources:
    requests: {cpu: "1", memory: 2Gi}
  nodeSelector: {}
  tolerations: []

bridge:
  # The keys of the topology labels, from the leaves up. With none, no label is written.
  labels: [hocket/leaf, hocket/spine, hocket/core]
  # Write Volcano's HyperNodes. Its CRD must be installed.
  hyperNodes: false
  # Keep new pods off a node whose NIC is at fault, for `maxOut` nodes at most.
  taint: false
  maxOut: 5%
  confirmAfter: 10s
  recoverAfter: 120s
  resources:
    requests: {cpu: 100m, memory: 512Mi}
  nodeSelector: {}
  tolerations: []

# Puts training under the agent, where a namespace or a pod has the label hocket/agent=enabled.
webhook:
  enabled: false
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []

# `hocket node`, which sends echoes over each server's NICs. It uses the host's network.
node:
  enabled: true
  resources:
    requests: {cpu: 20m, memory: 64Mi}
  nodeSelector: {}
  # It must stay on a tainted node, to see the fault end.
  tolerations:
    - operator: Exists
