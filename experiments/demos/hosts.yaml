# Each job is a ring through the four pods, and every flow has the same size.
fabric: {kind: fat-tree, k: 4, link_rate: 100Gbps}
jobs:
  - name: gpt
    hosts: [h0, h4, h8, h12]
    phases: [{compute: 40ms}, {collective: all_reduce, size: 3GB}]
  - name: t5
    hosts: [h1, h5, h9, h13]
    phases: [{compute: 40ms}, {collective: all_reduce, size: 3GB}]
  - name: vit
    hosts: [h2, h6, h10, h14]
    phases: [{compute: 40ms}, {collective: all_reduce, size: 3GB}]
