# Two hours of jobs that arrive at random, and queue for 64 GPUs on a 2:1 fabric.
fabric: {kind: leaf-spine, leaves: 8, spines: 4, hosts_per_leaf: 8, link_rate: 100Gbps}
rescale: 30s
arrivals:
  load: 0.9
  duration: 2h
  seed: 1
  mix:
    - name: ddp
      sizes: [4, 8, 16]
      share: 3
      lasts: 40min
      phases: [compute: 300ms, {collective: all_reduce, size: 2GB}]
    - name: experts
      sizes: [16, 32]
      lasts: 1h
      phases: [compute: 400ms, {collective: all_to_all, size: 1GB}]
