# Faults that no switch reports, one after another, and then a rank that hangs for good.
# Play them with `hocket emulate`, under any --forwarding, and see what the controller names.
fabric: {kind: leaf-spine, leaves: 3, spines: 2, hosts_per_leaf: 2, link_rate: 100Gbps}
jobs:
  - name: gpt
    hosts: [h0, h2, h4, h1]
    phases:
      - compute: 400ms
      - {collective: all_reduce, size: 2GB}
faults:
  - {at: 5s, until: 25s, link: [l0, s1], loss: 3%}
  - {at: 35s, until: 55s, tenant: [h5, h2]}
  - {at: 65s, until: 80s, rank: 1, slow: 400ms}
  - {at: 90s, rank: 2, fail: hang}
