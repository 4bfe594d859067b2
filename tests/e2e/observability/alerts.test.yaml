# For `promtool test rules`.
rule_files: [../../../deploy/monitoring/alerts.yaml]
tests:
  - name: a healthy fleet with a standby raises nothing
    interval: 1m
    input_series:
      - {series: 'usher_leader{instance="a"}', values: 1+0x30}
      - {series: 'usher_leader{instance="b"}', values: 0+0x30}
      - {series: 'usher_drain_duration_seconds_count{outcome="clean"}', values: 0+1x30}
      - {series: 'usher_failed_run_timestamp_seconds{plan="shop",service="web"}', values: 60+0x30}
      - {series: 'usher_unclean_drain_timestamp_seconds{plan="shop",service="web",outcome="forced"}', values: 60+0x30}
      - {series: 'usher_plan_degraded{plan="shop"}', values: 0+0x30}
      - {series: 'usher_service_available{plan="shop",service="web"}', values: 1+0x30}
      - {series: 'usher_service_degraded{plan="shop",service="web"}', values: 0+0x30}
      - {series: 'usher_canary_waiting{plan="shop",service="web"}', values: 0+0x30}
      - {series: 'usher_routers_down{plan="shop",service="web"}', values: 0+0x30}
      - {series: 'usher_instance_restarts_total{plan="shop",service="web"}', values: 40+0x25 41+0x5}
      - {series: 'usher_proxy_requests_total{plan="shop",service="web"}', values: 0+100x30}
      - {series: 'usher_proxy_errors_total{plan="shop",service="web",cause="bad_answer"}', values: 0+4x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: a lost leader and the first full store are noticed
    interval: 1m
    input_series:
      - {series: 'usher_leader{instance="a"}', values: 1+0x25 0+0x5}
      - {series: 'usher_store_errors_total{kind="full"}', values: 0+0x25 1+0x5}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="UsherHasNoLeader"}', value: 1}
          - {labels: '{alertname="UsherStoreIsFull"}', value: 1}

  - name: an etcd that nobody compacts is noticed, once an hourly compaction would have come
    interval: 1m
    input_series:
      - {series: 'usher_leader{instance="a"}', values: 1+0x130}
      - {series: 'usher_etcd_uncompacted{instance="a"}', values: 1+0x130}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 70m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 130m
        exp_samples:
          - {labels: '{alertname="UsherEtcdIsNotCompacted"}', value: 1}

  - name: each alert about a service names it, and not the healthy one beside it
    interval: 1m
    input_series:
      - {series: 'usher_plan_degraded{plan="shop"}', values: 1+0x31}
      - {series: 'usher_plan_degraded{plan="blog"}', values: 0+0x31}
      - {series: 'usher_service_available{plan="shop",service="web"}', values: 0+0x31}
      - {series: 'usher_service_available{plan="shop",service="db"}', values: 1+0x31}
      - {series: 'usher_service_degraded{plan="shop",service="web"}', values: 1+0x31}
      - {series: 'usher_service_degraded{plan="shop",service="db"}', values: 0+0x31}
      - {series: 'usher_canary_waiting{plan="shop",service="web"}', values: 1+0x31}
      - {series: 'usher_canary_waiting{plan="shop",service="db"}', values: 0+0x31}
      - {series: 'usher_routers_down{plan="shop",service="web"}', values: 1+0x31}
      - {series: 'usher_routers_down{plan="shop",service="db"}', values: 0+0x31}
      - {series: 'usher_instance_restarts_total{plan="shop",service="web"}', values: 0+2x31}
      - {series: 'usher_instance_restarts_total{plan="shop",service="db"}', values: 0+0x31}
      - {series: 'usher_proxy_requests_total{plan="shop",service="web",router="a"}', values: 0+100x31}
      - {series: 'usher_proxy_requests_total{plan="shop",service="web",router="b"}', values: 0+100x31}
      - {series: 'usher_proxy_errors_total{plan="shop",service="web",router="a",cause="bad_answer"}', values: 0+30x31}
      - {series: 'usher_proxy_errors_total{plan="shop",service="web",router="b",cause="unreachable"}', values: 0+20x31}
      - {series: 'usher_proxy_requests_total{plan="shop",service="db",router="c"}', values: 0+0x31}
      - {series: 'usher_proxy_errors_total{plan="shop",service="db",router="c",cause="full"}', values: 0+0x31}
    alert_rule_test:
      - alertname: UsherPlanIsDegraded
        eval_time: 6m
        exp_alerts:
          - exp_labels: {plan: shop, severity: warning}
            exp_annotations:
              summary: shop is Degraded.
              description: "`usher status shop` says why."
      - alertname: UsherServiceIsDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {plan: shop, service: web, severity: critical}
            exp_annotations:
              summary: shop/web has no ready instance.
              description: "`usher status shop` says what it waits for."
      - alertname: UsherServiceIsDegraded
        eval_time: 6m
        exp_alerts:
          - exp_labels: {plan: shop, service: web, severity: warning}
            exp_annotations:
              summary: shop/web is Degraded.
              description: "`usher status shop` says why."
      - {alertname: UsherCanaryIsWaiting, eval_time: 29m, exp_alerts: []}
      - alertname: UsherCanaryIsWaiting
        eval_time: 31m
        exp_alerts:
          - exp_labels: {plan: shop, service: web, severity: warning}
            exp_annotations:
              summary: A canary of shop/web has waited for 30 minutes.
              description: Run `usher promote shop/web`, or `usher cancel shop`.
      - alertname: UsherRequestsAreFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {plan: shop, service: web, severity: critical}
            exp_annotations:
              summary: 25% of the requests to shop/web fail.
              description: The label `cause` of usher_proxy_errors_total says how.
      - alertname: UsherRouterCannotConfirm
        eval_time: 3m
        exp_alerts:
          - exp_labels: {plan: shop, service: web, severity: warning}
            exp_annotations:
              summary: A router of shop/web is silent or faulty.
              description: Drains of the service wait for it, and are then cancelled. `usher router list` names it.
      - alertname: UsherProcessKeepsExiting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {plan: shop, service: web, severity: warning}
            exp_annotations:
              summary: shop/web keeps being restarted.
              description: "`usher logs shop/web --previous` has its last words."

  - name: a failed run is named for ten minutes, and not again by the next leader
    interval: 1m
    input_series:
      - {series: 'usher_failed_run_timestamp_seconds{plan="shop",service="migrate",instance="a"}', values: _x5 290+0x15 stale}
      - {series: 'usher_failed_run_timestamp_seconds{plan="shop",service="migrate",instance="b"}', values: _x21 290+0x9}
      - {series: 'usher_failed_run_timestamp_seconds{plan="blog",instance="a"}', values: _x5 290 stale}
    alert_rule_test:
      - alertname: UsherRunFailed
        eval_time: 14m
        exp_alerts:
          - exp_labels: {plan: shop, service: migrate, severity: warning}
            exp_annotations:
              summary: A run of shop has failed at migrate.
              description: "`usher describe shop` has the evidence."
          - exp_labels: {plan: blog, severity: warning}
            exp_annotations:
              summary: A run of blog has failed.
              description: "`usher describe blog` has the evidence."
      - {alertname: UsherRunFailed, eval_time: 15m, exp_alerts: []}
      - {alertname: UsherRunFailed, eval_time: 22m, exp_alerts: []}

  - name: a drain that was not clean raises one alert, with a name unless its service has gone
    interval: 1m
    input_series:
      - {series: 'usher_drain_duration_seconds_count{outcome="forced"}', values: 0+0x4 1+0x25}
      - {series: 'usher_unclean_drain_timestamp_seconds{plan="shop",service="web",outcome="forced"}', values: _x6 299+0x24}
      - {series: 'usher_drain_duration_seconds_count{outcome="cancelled"}', values: 0+0x19 1+0x10}
    alert_rule_test:
      - {alertname: UsherDrainWasNotClean, eval_time: 5m, exp_alerts: []}
      - alertname: UsherDrainWasNotClean
        eval_time: 8m
        exp_alerts:
          - exp_labels: {plan: shop, service: web, outcome: forced, severity: warning}
            exp_annotations:
              summary: A drain of shop/web was forced.
              description: A forced drain may have cut requests off. `usher events` names the router and the reason.
      - {alertname: UsherDrainWasNotClean, eval_time: 15m, exp_alerts: []}
      - alertname: UsherDrainWasNotClean
        eval_time: 23m
        exp_alerts:
          - exp_labels: {outcome: cancelled, severity: warning}
            exp_annotations:
              summary: A drain of a service that has gone was cancelled.
              description: A forced drain may have cut requests off. `usher events` names the router and the reason.

  - name: a crash loop pages though it is ready now and then, and is forgotten soon after it ends
    interval: 1m
    input_series:
      - {series: 'usher_service_available{plan="shop",service="web"}', values: 0 1 0 0 1 0 0 1+0x9}
      - {series: 'usher_instance_restarts_total{plan="shop",service="web"}', values: 0+3x6 18+0x9}
    alert_rule_test:
      - {alertname: UsherServiceIsDown, eval_time: 6m, exp_alerts: []}
      - alertname: UsherServiceKeepsCrashing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {plan: shop, service: web, severity: critical}
            exp_annotations:
              summary: shop/web keeps crashing, and is down most of the time.
              description: "`usher logs shop/web` has its last words."
      - {alertname: UsherServiceKeepsCrashing, eval_time: 11m, exp_alerts: []}
      - {alertname: UsherProcessKeepsExiting, eval_time: 11m, exp_alerts: []}
