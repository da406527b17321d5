# 128 servers of 8 H100s on 8 rails. Each 32 servers share a leaf on every rail, and spines join the
# leaves at 2:1. Each job has servers drawn from the whole cluster, and its ranks are in random order.
fabric: {kind: leaf-spine, leaves: 32, spines: 16, hosts_per_leaf: 32, rails: 8, link_rate: 400Gbps}
jobs:
  - name: dense-0
    model: models/dense-70b.json
    gpu: H100-80
    parallel: {tp: 8, pp: 2, dp: 8, zero: 1}
    training: {sequence: 8192, global_batch: 256}
    servers: "server[115,110,71,109,118,99,59,57,65,124,75,24,23,102,119,60]"
    connections: 4
  - name: sharded-1
    model: models/dense-8b.json
    gpu: H100-80
    parallel: {dp: 64, zero: 3}
    training: {sequence: 8192, global_batch: 64}
    servers: "server[80,78,101,127,12,120,38,18]"
    connections: 4
  - name: experts-2
    model: models/experts-8x7b.json
    gpu: H100-80
    parallel: {tp: 2, pp: 2, dp: 32, ep: 8, zero: 1}
    training: {sequence: 8192, global_batch: 512}
    servers: "server[11,68,88,81,5,76,50,106,83,94,126,95,20,79,1,67]"
    connections: 4
  - name: dense-3
    model: models/dense-70b.json
    gpu: H100-80
    parallel: {tp: 8, pp: 2, dp: 8, zero: 1}
    training: {sequence: 8192, global_batch: 256}
    servers: "server[8,7,4,116,30,98,3,121,41,56,117,25,66,29,37,63]"
    connections: 4
  - name: sharded-4
    model: models/dense-8b.json
    gpu: H100-80
    parallel: {dp: 128, zero: 3}
    training: {sequence: 8192, global_batch: 256}
    servers: "server[0,10,58,35,52,70,32,40,74,113,104,89,85,36,49,6]"
    connections: 4
  - name: experts-5
    model: models/experts-8x7b.json
    gpu: H100-80
    parallel: {tp: 2, pp: 2, dp: 16, ep: 8, zero: 1}
    training: {sequence: 8192, global_batch: 128}
    servers: "server[82,93,61,84,111,112,43,125]"
    connections: 4
  - name: dense-6
    model: models/dense-70b.json
    gpu: H100-80
    parallel: {tp: 8, pp: 2, dp: 8, zero: 1}
    training: {sequence: 8192, global_batch: 128}
    servers: "server[13,47,100,92,123,55,26,51,69,107,17,21,122,19,39,48]"
    connections: 4
  - name: sharded-7
    model: models/dense-8b.json
    gpu: H100-80
    parallel: {dp: 128, zero: 3}
    training: {sequence: 8192, global_batch: 256}
    servers: "server[90,96,72,45,64,86,22,28,62,97,14,15,114,73,54,33]"
    connections: 4
  - name: experts-8
    model: models/experts-8x7b.json
    gpu: H100-80
    parallel: {tp: 2, pp: 4, dp: 16, ep: 8, zero: 1}
    training: {sequence: 8192, global_batch: 128}
    servers: "server[53,103,105,2,91,77,16,42,9,44,87,108,46,31,34,27]"
    connections: 4
