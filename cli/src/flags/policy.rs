//! The flags that say how a session keeps its containers, and shares them among its jobs.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use heddle_proto::{
    Span,
    v1::{self, DagPriority, Recycling, TaskQueues, VertexPriority},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Policy {
    /// How many used containers it keeps while it has no work
    #[arg(long, value_name = "N", allow_hyphen_values = true, default_value_t = 0)]
    min_held: u32,
    /// End it after this long without a job [default: the scheduler's, normally 5m]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    idle_timeout: Option<Span>,
    /// One queue for all tasks, or one for each job or group, served in fair turns
    #[arg(long, value_name = "HOW", ignore_case = true, default_value = "common")]
    #[arg(value_parser = either([("common", TaskQueues::Common), ("individual", TaskQueues::Individual)]))]
    task_queues: TaskQueues,
    /// Rank jobs by their arrival, or all alike
    #[arg(long, value_name = "HOW", ignore_case = true, default_value = "fifo")]
    #[arg(value_parser = either([("fifo", DagPriority::Fifo), ("concurrent", DagPriority::Concurrent)]))]
    dag_priority: DagPriority,
    /// Rank vertices by their `stage` or depth, or by depth as a share of their job's
    #[arg(long, value_name = "HOW", ignore_case = true, default_value = "intact")]
    #[arg(value_parser = either([("intact", VertexPriority::Intact), ("normalize", VertexPriority::Normalize)]))]
    vertex_priority: VertexPriority,
    /// Let tasks whose producers have all finished go first, even against rank
    #[arg(long)]
    ready_first: bool,
    /// Try waiting tasks without their location hints at this interval. With 0, no container idles
    /// while a task waits [default: the scheduler's locality delay and fallbacks]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    locality_delay: Option<Span>,
    /// Pass containers to and from your other sessions that do: to the oldest, or in equal shares
    /// [default: keep them]
    #[arg(long, value_name = "HOW", ignore_case = true)]
    #[arg(value_parser = either([("fifo", Recycling::Fifo), ("fair", Recycling::Fair)]))]
    recycle: Option<Recycling>,
}

fn either<T: Copy + Send + Sync + 'static>(
    [(first, one), (second, other)]: [(&'static str, T); 2],
) -> impl TypedValueParser<Value = T> {
    let choose = move |given: String| if given.eq_ignore_ascii_case(first) { one } else { other };
    PossibleValuesParser::new([first, second]).map(choose)
}

impl From<Policy> for v1::SessionOptions {
    fn from(policy: Policy) -> Self {
        Self {
            min_held: policy.min_held,
            timeout_micros: policy.idle_timeout.map(Span::as_micros),
            task_queues: policy.task_queues.into(),
            dag_priority: policy.dag_priority.into(),
            vertex_priority: policy.vertex_priority.into(),
            ready_first: policy.ready_first,
            delay_micros: policy.locality_delay.map(Span::as_micros),
            recycling: policy.recycle.unwrap_or_default().into(),
        }
    }
}
