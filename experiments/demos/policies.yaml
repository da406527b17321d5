# Made to show why time matters. `gpt` and `t5` share four edge switches, and each alternates
# between two collectives. Balancing bytes puts one collective of each job on every uplink, where
# they meet. But a job's own phases never overlap, so they can share an uplink for nothing.
fabric: {kind: fat-tree, k: 4, link_rate: 100Gbps}
jobs:
  - name: gpt
    hosts: [h0, h4, h8, h12]
    phases:
      - compute: 40ms
      - {collective: all_reduce, size: 2.4GB, groups: [[0, 1], [2, 3]]}
      - {collective: all_gather, size: 3.2GB, groups: [[0, 2], [1, 3]]}
  - name: t5
    hosts: [h1, h5, h9, h13]
    phases:
      - compute: 50ms
      - {collective: all_reduce, size: 2.2GB, groups: [[0, 1], [2, 3]]}
      - {collective: all_gather, size: 4GB, groups: [[0, 2], [1, 3]]}
  - name: vit
    ranks: 4  # No hosts: the planner chooses them, and their order.
    phases:
      - compute: 60ms
      - {collective: all_reduce, size: 2.5GB, groups: [[0, 2], [1, 3]]}
      - {collective: all_gather, size: 2.5GB, groups: [[0, 1], [2, 3]]}
