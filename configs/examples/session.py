"""Several jobs that share one session's warm containers, in fair turns.

It needs the `heddle` package here, and nothing on the nodes: python3 session.py
"""

import heddle

# Task i of n takes every nth number.
COUNT = """
seq $((HEDDLE_TASK_INDEX + 1)) $HEDDLE_TASK_COUNT "$0" | factor |
    awk 'NF == 2' | wc -l > "$HEDDLE_OUTPUTS/add/0"
"""
ADD = """cat "$HEDDLE_INPUTS"/count/* | awk '{ sum += $1 } END { print sum }'"""


def primes(limit: int, session: str) -> heddle.Dag:
    dag = heddle.Dag(name=f"primes-{limit}", session=session, mem="32M", cpus=0.5)
    count = dag.vertex("count", ["sh", "-c", COUNT, str(limit)], tasks=8, slots=2)
    dag.edge(count, dag.vertex("add", ["sh", "-c", ADD]), "broadcast")
    return dag


with (
    heddle.Client() as client,
    client.session(
        min_held=2, task_queues="individual", dag_priority="concurrent"
    ) as session,
):
    limits = (1_000, 10_000, 100_000)
    jobs = [client.submit_dag(primes(limit, session.id)) for limit in limits]
    containers = set()
    for limit, job in zip(limits, jobs, strict=True):
        for result in job.results():
            containers.add(result.container)
            if result.vertex == "add":
                print(f"{int(result.stdout)} primes up to {limit}")
    print(f"27 tasks ran in {len(containers)} containers")
