# hocket plan estimate examples/models/llama.yaml
name: llama
model: dense-70b.json
gpu: H100-80
parallel: {tp: 8, pp: 4, dp: 8, zero: 1}
training: {sequence: 8192, global_batch: 256, microbatch: 1, precision: bf16, recompute: none}
server: {gpus: 8, network_rate: 3200Gbps}
