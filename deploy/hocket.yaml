# Any flag of `hocket serve` can stand here. Relative paths start from this file's folder.
#   hocket serve --config hocket.yaml --check
version: 1
fabric: fabric.yaml
store: /var/lib/hocket/hocket.db
log_format: json

# Watch and report, and touch no switch. docs/deploying/rollout.md has the steps to steering.
# If Hocket's rules already forward in your switches, keep `openflow`: nothing else repairs them.
forwarding: observe

# Where the switches' counters are collected.
# prometheus: http://127.0.0.1:9090

# The engineered rules that each switch has room for, and the memory of each planning process.
# rule_budget: 4000
# planning_memory: 1.5GB

listen: 127.0.0.1:6650
openflow: 127.0.0.1:6653
http: 127.0.0.1:6680

# Real switches and agents need other addresses above, and those need all four of these.
# Let only root and the group `hocket` read the key and the token.
# tls_cert: tls/controller.pem
# tls_key: tls/controller.key
# switch_ca: tls/switch-ca.pem
# token_file: token
