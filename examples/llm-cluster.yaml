# 128 servers of 8 H100s on 8 rails. Each 32 servers share a leaf on every rail, and spines join the leaves.
fabric: {kind: leaf-spine, leaves: 32, spines: 32, hosts_per_leaf: 32, rails: 8, link_rate: 400Gbps}
# The servers are scattered over the leaves, as they are after a few weeks under a scheduler.
jobs:
  - name: dense-70b
    model: models/dense-70b.json
    gpu: H100-80
    parallel: {tp: 8, pp: 4, dp: 12, zero: 1}
    training: {sequence: 8192, global_batch: 192}
    servers: "server[0-3,32-35,64-67,96-99,4-7,36-39,68-71,100-103,8-11,40-43,72-75,104-107]"
    connections: 4
  - name: sharded-70b
    model: models/dense-70b.json
    gpu: H100-80
    parallel: {dp: 256, zero: 3}
    training: {sequence: 4096, global_batch: 256, recompute: full}
    servers: "server[12-13,44-45,76-77,108-109,14-15,46-47,78-79,110-111,16-17,48-49,80-81,112-113,18-19,50-51,82-83,114-115]"
    connections: 4
  - name: sharded-8b
    model: models/dense-8b.json
    gpu: H100-80
    parallel: {dp: 128, zero: 3}
    training: {sequence: 8192, global_batch: 128}
    servers: "server[20,52,84,116,21,53,85,117,22,54,86,118,23,55,87,119]"
    connections: 4
  - name: experts
    model: models/experts-8x7b.json
    gpu: H100-80
    parallel: {tp: 2, pp: 4, dp: 32, ep: 8, zero: 1}
    training: {sequence: 8192, global_batch: 512}
    servers: "server[24,56,88,120,25,57,89,121,26,58,90,122,27,59,91,123,28,60,92,124,29,61,93,125,30,62,94,126,31,63,95,127]"
    connections: 4
