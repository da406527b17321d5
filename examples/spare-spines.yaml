# A fabric at full bisection, whose jobs keep most of their traffic within a leaf.
fabric: {kind: leaf-spine, leaves: 4, spines: 8, hosts_per_leaf: 8, link_rate: 400Gbps}
jobs:
  - name: gpt
    hosts: "h[0-3,8-11,16-19,24-27]"
    phases:
      - compute: 300ms
      - {collective: all_reduce, size: 8GB}
  - name: experts
    hosts: "h[4-7,12-15]"
    phases:
      - compute: 200ms
      - {collective: all_to_all, size: 4GB}
  - name: vit
    hosts: "h[20-23,28-31]"
    phases:
      - compute: 100ms
      - {collective: all_reduce, size: 2GB}
