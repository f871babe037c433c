# For `promtool test rules`: of two subjects that are alike, only the one in trouble is named.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: heddle_scheduler_leader, values: 1x40 0x10}
      - {series: 'heddle_container_exits_total{node="good",cause="exited"}', values: 0+20x50}
      - {series: 'heddle_container_failures_total{node="good"}', values: 0+1x50}
      - {series: 'heddle_container_exits_total{node="bad",cause="crashed"}', values: 0+1x50}
      - {series: 'heddle_container_failures_total{node="bad"}', values: 0+1x50}
      - {series: 'heddle_container_exits_total{node="bad",cause="node_memory"}', values: _x30 1x20}
      - {series: 'heddle_container_exits_total{node="good",cause="node_memory"}', values: 1x50}
      - {series: 'heddle_queue_memory_bytes{queue="starved",kind="used"}', values: 1x50}
      - {series: 'heddle_queue_memory_bytes{queue="starved",kind="guarantee"}', values: 8x50}
      - {series: 'heddle_queue_memory_bytes{queue="starved",kind="demand"}', values: 4x50}
      - {series: 'heddle_queue_cpus{queue="starved",kind="used"}', values: 1x50}
      - {series: 'heddle_queue_cpus{queue="starved",kind="guarantee"}', values: 8x50}
      - {series: 'heddle_queue_memory_bytes{queue="busy",kind="used"}', values: 1x50}
      - {series: 'heddle_queue_memory_bytes{queue="busy",kind="guarantee"}', values: 8x50}
      - {series: 'heddle_queue_memory_bytes{queue="busy",kind="demand"}', values: 4x50}
      - {series: 'heddle_queue_cpus{queue="busy",kind="used"}', values: 8x50}
      - {series: 'heddle_queue_cpus{queue="busy",kind="guarantee"}', values: 8x50}
    promql_expr_test:
      - expr: count by (alertname, node, queue) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="HeddleNodeFailsContainers",node="bad"}', value: 1}
          - {labels: '{alertname="HeddleNodeOutOfMemory",node="bad"}', value: 1}
          - {labels: '{alertname="HeddleQueueBelowGuarantee",queue="starved"}', value: 1}
      - expr: count(ALERTS{alertstate="firing", alertname="HeddleNoLeader"})
        eval_time: 45m
        exp_samples: [{labels: "{}", value: 1}]
