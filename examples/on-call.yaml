# A link that silently drops packets, for the walk-through on being on call.
fabric: {kind: leaf-spine, leaves: 3, spines: 2, hosts_per_leaf: 2, link_rate: 100Gbps}
jobs:
  - name: gpt
    hosts: [h0, h2, h4, h1, h3, h5]
    phases:
      - compute: 400ms
      - {collective: all_reduce, size: 1GB}
faults:
  - {at: 3s, link: [l0, s1], loss: 10%}
