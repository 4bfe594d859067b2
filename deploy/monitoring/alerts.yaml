# Prometheus alert rules for usher. They assume one fleet for each Prometheus: with more, add the
# label that tells fleets apart to each aggregation.
groups:
  - name: usher
    rules:
      - alert: UsherHasNoLeader
        expr: max(usher_leader) == 0 or absent(usher_leader)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No coordinator leads.
          description: Services keep running, but nothing can be applied, replaced or drained. A coordinator's log says why.

      - alert: UsherLeaderKeepsChanging
        expr: sum(increase(usher_elections_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: The lead has changed more than five times in 15 minutes.
          description: etcd or the coordinators are too slow for --lease-ttl.

      - alert: UsherStoreIsFull
        expr: sum(increase(usher_store_errors_total{kind="full"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The store refuses writes for lack of space.
          description: Services keep running, but nothing can change. Free space; on etcd, then disarm its alarm.

      - alert: UsherEtcdIsNotCompacted
        expr: max(usher_etcd_uncompacted) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: etcd keeps all its history, and will fill up.
          description: usher compacts only an etcd with no other keys. Start etcd with --auto-compaction-retention=1h.

      - alert: UsherStoreIsSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(usher_store_commit_duration_seconds_bucket[10m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One commit in ten takes more than half a second.
          description: Every step of a drain waits for a commit. Look at the store's disk and network.

      - alert: UsherPlanIsDegraded
        expr: max by (plan) (usher_plan_degraded) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.plan }} is Degraded."
          description: "`usher status {{ $labels.plan }}` says why."

      - alert: UsherServiceIsDown
        expr: max by (plan, service) (usher_service_available) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.plan }}/{{ $labels.service }} has no ready instance."
          description: "`usher status {{ $labels.plan }}` says what it waits for."

      - alert: UsherServiceKeepsCrashing
        # Each moment of readiness between two crashes would start the alert above afresh.
        expr: |
          avg_over_time((max by (plan, service) (usher_service_available))[5m:15s]) < 0.5
          and sum by (plan, service) (increase(usher_instance_restarts_total[5m])) > 3
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.plan }}/{{ $labels.service }} keeps crashing, and is down most of the time."
          description: "`usher logs {{ $labels.plan }}/{{ $labels.service }}` has its last words."

      - alert: UsherServiceIsDegraded
        expr: max by (plan, service) (usher_service_degraded) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.plan }}/{{ $labels.service }} is Degraded."
          description: "`usher status {{ $labels.plan }}` says why."

      - alert: UsherCanaryIsWaiting
        expr: max by (plan, service) (usher_canary_waiting) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A canary of {{ $labels.plan }}/{{ $labels.service }} has waited for 30 minutes.
          description: Run `usher promote {{ $labels.plan }}/{{ $labels.service }}`, or `usher cancel {{ $labels.plan }}`.

      - alert: UsherRequestsAreFailing
        expr: |
          sum by (plan, service) (rate(usher_proxy_errors_total[5m]))
            / sum by (plan, service) (rate(usher_proxy_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.plan }}/{{ $labels.service }} fail."
          description: The label `cause` of usher_proxy_errors_total says how.

      - alert: UsherRunFailed
        expr: max by (plan, service) (max_over_time(usher_failed_run_timestamp_seconds[10m])) > time() - 600
        labels: {severity: warning}
        annotations:
          summary: A run of {{ $labels.plan }} has failed{{ with $labels.service }} at {{ . }}{{ end }}.
          description: "`usher describe {{ $labels.plan }}` has the evidence."

      - alert: UsherDrainWasNotClean
        # The second half is for a service that was removed before it could be scraped.
        expr: |
          max by (plan, service, outcome) (max_over_time(usher_unclean_drain_timestamp_seconds[10m])) > time() - 600
          or on (outcome)
          sum by (outcome) (increase(usher_drain_duration_seconds_count{outcome=~"forced|cancelled"}[5m] offset 2m)) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            A drain of {{ if $labels.plan }}{{ $labels.plan }}/{{ $labels.service }}{{ else }}a service that has gone{{ end }}
            was {{ $labels.outcome }}.
          description: A forced drain may have cut requests off. `usher events` names the router and the reason.

      - alert: UsherNodeIsLost
        expr: max(usher_nodes{state="lost"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A node's lease has expired.
          description: "`usher node list` names it. If it is gone for good, use `usher node forget`."

      - alert: UsherMostNodesAreSilent
        expr: max(usher_mass_silence) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The leader hears fewer than half of the nodes.
          description: It suspects its own network, and replaces nothing until it hears them again.

      - alert: UsherRouterCannotConfirm
        expr: max by (plan, service) (usher_routers_down) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A router of {{ $labels.plan }}/{{ $labels.service }} is silent or faulty.
          description: Drains of the service wait for it, and are then cancelled. `usher router list` names it.

      - alert: UsherPeerIsCutOff
        expr: usher_connected == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no stream to the leader."
          description: It holds what it has and follows no changes. Its log says why.

      - alert: UsherProcessKeepsExiting
        expr: |
          sum by (plan, service) (increase(usher_instance_restarts_total[15m])) > 5
          and sum by (plan, service) (increase(usher_instance_restarts_total[3m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.plan }}/{{ $labels.service }} keeps being restarted."
          description: "`usher logs {{ $labels.plan }}/{{ $labels.service }} --previous` has its last words."

      - alert: UsherCertificateExpiresSoon
        expr: usher_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.instance }} expires within 14 days.
          description: Replace the files in its --tls-dir. It needs no restart.
