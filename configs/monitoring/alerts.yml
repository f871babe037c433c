# Prometheus alert rules for one Heddle cluster. See docs/operate/monitoring.md.
groups:
  - name: heddle-cluster
    rules:
      - alert: HeddleNoLeader
        expr: absent(heddle_scheduler_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No scheduler leads. Containers run on, but nothing new starts.
          action: See `heddle status`, the schedulers' logs and, with failover, etcd.
      - alert: HeddleDaemonDown
        expr: up{job=~"heddle.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gives no metrics."
          action: See the daemon's log.
      - alert: HeddleNodesOutOfService
        expr: heddle_nodes{state=~"disconnected|lost|unhealthy|quarantined"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Nodes that are {{ $labels.state }}: {{ $value }}."
          action: See `heddle nodes`.
      - alert: HeddleNodeFailsContainers
        # Ten or more, and most of the node's own, while most succeed in the cluster as a whole.
        expr: |
          sum by (node) (increase(heddle_container_failures_total[30m])) >= 10
          and
            sum by (node) (increase(heddle_container_failures_total[30m]))
            > 0.5 * sum by (node) (increase(heddle_container_exits_total[30m]))
          and on ()
            sum(increase(heddle_container_failures_total[30m]))
            < 0.25 * sum(increase(heddle_container_exits_total[30m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Most containers fail on {{ $labels.node }}, unlike elsewhere."
          action: "See `heddle audit list --failed --since 1h --node {{ $labels.node }}`."
      - alert: HeddleNodeOutOfMemory
        # A series begins with its first exit, which `increase` alone would miss.
        expr: |
          increase(heddle_container_exits_total{cause="node_memory"}[15m]) > 0
          or (
            heddle_container_exits_total{cause="node_memory"}
            unless heddle_container_exits_total{cause="node_memory"} offset 15m
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} ran out of memory, and a container within its limit died."
          action: Find what else fills the node, or raise its reserve.
      - alert: HeddleQueueBelowGuarantee
        expr: |
          heddle_queue_memory_bytes{kind="used", queue!="root"}
            < ignoring (kind) 0.5 * heddle_queue_memory_bytes{kind="guarantee"}
          and ignoring (kind) heddle_queue_cpus{kind="used"}
            <= ignoring (kind) 0.5 * heddle_queue_cpus{kind="guarantee"}
          and ignoring (kind) heddle_queue_memory_bytes{kind="demand"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} waits for room with less than half of its guarantee."
          action: "`heddle ps --queue {{ $labels.queue }}` says what each application waits for."
      - alert: HeddleLongWait
        expr: heddle_queue_longest_wait_seconds > 3600
        labels: {severity: info}
        annotations:
          summary: "An application in {{ $labels.queue }} has waited for {{ $value | humanizeDuration }}."
          action: "See `heddle ps --state accepted --queue {{ $labels.queue }}`."

  - name: heddle-nodes
    rules:
      - alert: HeddleAgentDisconnected
        expr: heddle_agent_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no link to a scheduler."
          action: The agent's log says why.
      - alert: HeddleSlowKills
        expr: |
          histogram_quantile(0.9, rate(heddle_agent_kill_reaction_seconds_bucket[30m])) > 0.1
          and on (instance) heddle_agent_probes == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes {{ $value | humanizeDuration }} to act on a memory limit."
          action: Look for a starved CPU, and see `heddle doctor`.
      - alert: HeddleProbeEventsDropped
        expr: |
          increase(heddle_agent_probe_events_dropped_total[15m]) > 0
          or increase(heddle_agent_incomplete_records_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The probes on {{ $labels.instance }} lose events."
          action: Limits still hold, but records may lack a sender or a peak. Look for a starved CPU.
      - alert: HeddleSlowLaunches
        expr: |
          histogram_quantile(0.9, rate(heddle_agent_launch_seconds_bucket{stage!="localize"}[15m])) > 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.stage }} stage of launches is slow on {{ $labels.instance }}."
          action: Look at the node's disks and its name service.
