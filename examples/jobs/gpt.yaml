# hocket job submit examples/jobs/gpt.yaml, on the fabric of spare-spines.yaml
name: gpt
hosts: "h[0-3,8-11,16-19,24-27]"
phases:
  - compute: 300ms
  - {collective: all_reduce, size: 8GB}
