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
        # The first three lines' kinds have alerts below. The others can stand on a healthy fabric.
        expr: >-
          hocket_incidents{
            kind!~"link_down|flapping_link|miswired_link|held_link|slow_link|congestion",
            kind!~"lossy_link|black_hole|switch_away|job_stalled",
            kind!~"hang|mismatch|crash|late_rank|host_pauses|slow_stage|uneven_batches",
            kind!~"slow_counters|switch_limited|foreign_rules|paths_moved|hosts_unusable",
            kind!~"profile_mismatch|peers_unknown|traffic_unseen|slots_missed|queue_pair_hashing"}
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
        expr: >-
          max by (link) (hocket_link_out_of_use{reason!~"drained|healed"})
          unless on (link) hocket_incidents{kind=~"lossy_link|black_hole"}
          unless on (link) max_over_time(hocket_incidents{kind="flapping_link"}[1m])
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.link }} is out of use, and nobody drained it."

      # A link has one alert, for the worst of its faults, and none once it is drained. Loss is
      # proven before it becomes an incident, so its alerts do not wait.
      - alert: HocketLinkIsBlackHole
        expr: >-
          max by (kind, component, link) (hocket_incidents{kind="black_hole"})
          unless on (link) hocket_link_out_of_use{reason="drained"}
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.component }} is up, and delivers nothing."
          description: &harmed >-
            Jobs harmed:
            {{ range $index, $job := printf "hocket_incident_jobs{kind=%q, component=%q}"
            $labels.kind $labels.component | query | sortByLabel "training_job" -}}
            {{ if $index }}, {{ end }}{{ $job.Labels.training_job }}
            {{- else }}none known{{ end }}. `hocket status` gives the evidence.
      - alert: HocketLinkIsLossy
        expr: >-
          max by (kind, component, link) (hocket_incidents{kind="lossy_link"})
          unless on (link) hocket_link_out_of_use{reason="drained"}
          unless on (component) hocket_incidents{kind="black_hole"}
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} loses packets."
          description: *harmed
      - alert: HocketLinkIsFlapping
        # The incident may give way to link_down during each flap.
        expr: >-
          max by (kind, component, link) (max_over_time(hocket_incidents{kind="flapping_link"}[1m]))
          unless on (link) hocket_link_out_of_use{reason="drained"}
          unless on (component) hocket_incidents{kind=~"black_hole|lossy_link"}
        for: 90s
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} keeps going down and coming back."
          description: *harmed
      - alert: HocketLinkIsSlow
        expr: >-
          max by (kind, component, link) (hocket_incidents{kind="slow_link"})
          unless on (link) hocket_link_out_of_use{reason!="healed"}
          unless on (component) hocket_incidents{kind=~"black_hole|lossy_link|flapping_link"}
        # Shorter than the five minutes after which a slow link is tried again.
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} runs below its rate."
          description: *harmed
      - alert: HocketLinkIsCongested
        expr: >-
          max by (kind, component, link) (hocket_incidents{kind="congestion"})
          unless on (link) hocket_link_out_of_use
          unless on (component)
          hocket_incidents{kind=~"black_hole|lossy_link|flapping_link|slow_link"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} is taken up by other traffic."
          description: *harmed

      - alert: HocketRankHasFailed
        expr: max by (kind, component) (hocket_incidents{kind=~"crash|mismatch"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.kind }} of {{ $labels.component }}."
          description: *harmed
      - alert: HocketRankHangs
        expr: max by (kind, component) (hocket_incidents{kind="hang"})
        # A rank that writes a checkpoint keeps the others waiting too.
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.component }} keeps the other ranks waiting."
          description: *harmed
      - alert: HocketRankIsSlow
        expr: >-
          max by (kind, component)
          (hocket_incidents{kind=~"late_rank|host_pauses|slow_stage|uneven_batches"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} slows its job: {{ $labels.kind }}."
          description: *harmed

      # These two are for jobs whose trouble no alert above explains.
      - alert: HocketJobIsStalled
        expr: >-
          hocket_job_stalled == 1
          unless on (training_job) hocket_incident_jobs{kind=~"black_hole|crash|mismatch|hang"}
        # Long enough for a checkpoint or an evaluation, in which a job reports no step.
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.training_job }} holds its GPUs and makes no progress."
      - alert: HocketJobIsSlow
        expr: >-
          hocket_job_iteration_seconds / hocket_job_ideal_seconds > 1.25
          unless on (training_job)
          hocket_incident_jobs{kind=~"black_hole|lossy_link|flapping_link|slow_link|congestion"}
          unless on (training_job)
          hocket_incident_jobs{kind=~"late_rank|host_pauses|slow_stage|uneven_batches"}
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
