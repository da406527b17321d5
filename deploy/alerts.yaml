# Prometheus alert rules, for a scrape job named `hocket` that covers one fabric's replicas.
groups:
  - name: hocket
    rules:
      - alert: HocketHasNoLeader
        expr: absent(hocket_leader == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No controller leads. Traffic flows, but a downlink that dies stays unrepaired.
      - alert: HocketReplicaIsDown
        expr: up{job="hocket"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
      - alert: HocketPlanIsNotInstalled
        # Where Hocket writes no rules, there is nothing for the switches to confirm.
        expr: hocket_installed == 0 and hocket_installs_rules == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The switches have not confirmed the plan. `hocket status` says what it waits for.
      - alert: HocketIncident
        # The first two lines' kinds have alerts below. The others can stand on a healthy fabric.
        expr: >-
          hocket_incidents{
            kind!~"link_down|flapping_link|miswired_link|held_link|slow_link|congestion",
            kind!~"switch_away|job_stalled",
            kind!~"slow_counters|switch_limited|foreign_rules|paths_moved|hosts_unusable",
            kind!~"profile_mismatch|peers_unknown|traffic_unseen|slots_missed"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} of {{ $labels.component }}. `hocket status` says more."
      - alert: HocketSwitchIsAway
        expr: hocket_switch_connected == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.switch }} is not connected. It forwards as it was left."
      - alert: HocketLinkIsOutOfUse
        # Without the reason, which changes as a link flaps and would restart the wait.
        expr: max by (link) (hocket_link_out_of_use{reason!="drained"})
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.link }} is out of use, and nobody drained it."
      - alert: HocketLinkIsSlow
        expr: hocket_link_usable_bytes_per_second / hocket_link_rate_bytes_per_second < 0.8
        # Shorter than the five minutes after which a slow link is tried again.
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.link }} has {{ $value | humanizePercentage }} of its rate for jobs."
      - alert: HocketJobIsStalled
        expr: hocket_job_stalled == 1
        # Long enough for a checkpoint or an evaluation, in which a job reports no step.
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.training_job }} holds its GPUs and makes no progress."
      - alert: HocketJobIsSlow
        expr: hocket_job_iteration_seconds / hocket_job_ideal_seconds > 1.25
        for: 15m
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $labels.training_job }} takes {{ $value | printf "%.2f" }} times its ideal.
            `hocket explain` says why.
      - alert: HocketIsShortOfDescriptors
        expr: process_open_fds{job="hocket"} / process_max_fds{job="hocket"} > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will soon refuse agents. Raise LimitNOFILE."
