# For `promtool test rules`.
rule_files: [../../../deploy/monitoring/alerts.yaml]
tests:
  - name: a healthy fleet with a standby raises nothing
    interval: 1m
    input_series:
      - {series: 'usher_leader{instance="a"}', values: 1+0x30}
      - {series: 'usher_leader{instance="b"}', values: 0+0x30}
      - {series: 'usher_run_duration_seconds_count{outcome="failed"}', values: 3+0x30}
      - {series: 'usher_drain_duration_seconds_count{outcome="clean"}', values: 0+1x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: the first failure of each kind is noticed
    interval: 1m
    input_series:
      - {series: 'usher_leader{instance="a"}', values: 1+0x25 0+0x5}
      - {series: 'usher_run_duration_seconds_count{outcome="failed"}', values: _x25 1+0x5}
      - {series: 'usher_drain_duration_seconds_count{outcome="forced"}', values: 0+0x25 1+0x5}
      - {series: 'usher_store_errors_total{kind="full"}', values: 0+0x25 1+0x5}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="UsherHasNoLeader"}', value: 1}
          - {labels: '{alertname="UsherRunFailed"}', value: 1}
          - {labels: '{alertname="UsherDrainWasNotClean"}', value: 1}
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
