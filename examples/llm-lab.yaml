# A scaled-down llm-cluster.yaml that the lab can run: 8 servers of 4 GPUs and 2 NICs, on rails.
# Every job has servers in both racks, so the traffic of all three meets on the spines.
#   hocket emulate examples/llm-lab.yaml --policy ecmp
fabric:
  {kind: leaf-spine, leaves: 4, spines: 4, hosts_per_leaf: 4, link_rate: 100Gbps,
   rails: 2, gpus_per_server: 4}
jobs:
  - name: dense
    servers: [server0, server4]
    model: models/dense-8b.json
    gpu: H100-80
    connections: 4
    parallel: {tp: 4, dp: 2, zero: 1}
    training: {sequence: 4096, global_batch: 4}
  - name: sharded
    servers: [server1, server5]
    model: models/dense-8b.json
    gpu: H100-80
    connections: 4
    parallel: {dp: 8, zero: 3}
    training: {sequence: 4096, global_batch: 8}
  - name: experts
    servers: [server2, server6, server3, server7]
    model: models/experts-8x7b.json
    gpu: H100-80
    connections: 4
    parallel: {pp: 2, dp: 8, ep: 8, zero: 1}
    training: {sequence: 2048, global_batch: 32, recompute: full}
