# hocket job submit examples/jobs/experts.yaml, on the fabric of spare-spines.yaml
name: experts
hosts: "h[4-7,12-15]"
phases:
  - compute: 200ms
  - {collective: all_to_all, size: 4GB}
