//! Why each setting that was not converted is not needed, or is unsupported.

use std::collections::HashSet;

use self::Fate::*;
use super::{Conversion, Scheduler};
use crate::{
    Status,
    ledger::{Entry, Key, Scope},
    substitute, values,
};

#[derive(Clone, Copy)]
enum Fate {
    Needless,
    Lacking,
    /// Lacking, unless its value is this word or number, which asks for nothing more.
    Unless(&'static str),
}

const OFF: Fate = Unless("false");

/// A fate, its reason, and the keys that have it, in which `*` is anything. The first match counts.
#[rustfmt::skip]
const FATES: &[(Fate, &str, &str)] = &[
    (Unless("LinuxContainerExecutor"), "work always runs as its submitter", "nm.container-executor.class"),
    (OFF, "work always runs as its submitter", "lce.nonsecure-mode.limit-users"),
    (Needless, "work always runs as its submitter", "lce.nonsecure-mode.*"),
    (Needless, "Heddle's executor is no setuid program", "lce.group lce.path cfg.yarn.nodemanager.* cfg.feature.mount-cgroup.enabled"),
    (Needless, "Heddle makes its own cgroups, on v2", "lce.cgroups.* lce.resources-handler.class nm.resource.memory.cgroups.* nm.resource.cpu.enabled"),
    (Unless("default"), "Heddle runs no container images", "nm.runtime.linux.allowed-runtimes nm.runtime.linux.type"),
    (OFF, "Heddle runs no container images", "nm.runtime.linux.* cfg.[docker]* cfg.[runc]* cfg.docker.* cfg.feature.docker.* cfg.feature.runc.*"),
    (OFF, "list devices under `resources` in agent.toml", "nm.resource-plugins* cfg.[gpu]* cfg.[fpga]* cfg.[devices]*"),
    (OFF, "Heddle shapes neither traffic nor disks", "cfg.feature.tc.enabled nm.resource.network.* nm.resource.disk.*"),
    (OFF, "Heddle has no shell into a container", "cfg.feature.terminal.enabled"),

    (OFF, "set up [failover], which uses etcd", "rm.ha.enabled"),
    (Needless, "Heddle's failover uses etcd", "rm.ha.* rm.zk-* hadoop.zk.* rm.cluster-id yarn.client.failover-*"),
    (Unless("true"), "Heddle always recovers running work", "rm.recovery.enabled nm.recovery.enabled rm.work-preserving-recovery.enabled"),
    (Needless, "Heddle always recovers running work, from its state_dir", "nm.recovery.* rm.work-preserving-recovery.* rm.store.class rm.*state-store.*"),
    (Lacking, "Heddle has no Kerberos: see `heddle credential`", "*.keytab* *.principal* *kerberos* *spnego*"),
    (Unless("simple"), "Heddle has no Kerberos: see `heddle credential`", "hadoop.security.authentication"),
    (OFF, "Heddle renews no Hadoop tokens, and has no proxy users", "*.delegation* *proxyuser* *proxy-user*"),
    (Needless, "Heddle has an authority of its own, and TLS between machines", "yarn.http.policy ssl.* hadoop.ssl.* hadoop.rpc.protection *master-key-rolling*"),
    (OFF, "history is in `heddle ps --all` and the audit", "yarn.timeline-service.enabled *system-metrics-publisher.enabled tez.yarn.ats.enabled"),
    (Needless, "history is in `heddle ps --all` and the audit", "yarn.timeline-service.* *system-metrics-publisher.* tez.history.* tez.tez-ui.* tez.yarn.ats.*"),
    (OFF, "Heddle has no YARN services", "yarn.webapp.api-service.enable yarn.service.* hadoop.registry.*"),
    (Lacking, "set `listen` under [web], or the REST API and the console are not served", "rm.webapp.address* rm.webapp.https.address*"),
    (OFF, "set up [metrics], in scheduler.toml and in agent.toml", "hadoop.prometheus.endpoint.enabled"),
    (Needless, "`heddle init` and `heddle join` set the addresses", "rm.hostname* rm.*address* rm.bind-host nm.hostname nm.*address nm.bind-host"),
    (Needless, "Heddle has its own console: see `heddle ui`", "yarn.webapp.* rm.webapp.* nm.webapp.* yarn.web-proxy.* yarn.log.server.*"),
    (Lacking, "use `heddle invite`, `heddle revoke` and `heddle nodes drain`", "rm.nodes.* rm.nodemanager-graceful-decommission-timeout-secs"),
    (Lacking, "give each node its `rack` in agent.toml", "net.topology.*"),

    (Unless("tez_shuffle"), "Heddle runs no auxiliary services: its own shuffle serves only its DAGs", "nm.aux-services"),
    (Needless, "Heddle has its own shuffle: see [shuffle] in agent.toml", "nm.aux-services.tez_shuffle.* tez.shuffle.* tez.am.shuffle.auxiliary-service.id tez.runtime.shuffle.* mapreduce.shuffle.*"),
    (Lacking, "Heddle runs no auxiliary services", "nm.aux-services.*"),
    (Needless, "logs go to the scheduler's depot, or its shared_dir", "nm.remote-app-log-dir* yarn.log-aggregation* nm.log-aggregation.*"),
    (Lacking, "there is one limit, for all of a container's logs", "nm.container-log-monitor.dir-size-limit-bytes"),
    (Lacking, "give variables to the job, or to the agent and its env_whitelist", "nm.admin-env* nm.force.path"),
    (OFF, "Heddle has neither elastic memory nor opportunistic containers", "nm.elastic-memory-control.* *opportunistic*"),
    (OFF, "Heddle counts logical CPUs, less its reserve", "nm.resource.count-logical-processors-as-cores nm.resource.pcores-vcores-multiplier"),
    (Needless, "Heddle watches memory from the kernel", "nm.container-monitor.* nm.resource-monitor.* nm.container-metrics.*"),
    (Needless, "the cache keeps itself in order", "nm.localizer.* nm.local-cache.*"),
    (Needless, "Heddle acts on events, not in rounds", "*heartbeat* *-interval-ms *.interval-ms cs.schedule-asynchronously.* fair.assignmultiple fair.*max.assign fair.continuous-scheduling-* tez.task.get-task.*"),
    (Needless, "it tunes Hadoop's own daemons", "*thread-count rm.connect.* rm.nodemanager-connect-retries nm.process-kill-wait.ms yarn.client.* yarn.ipc.* yarn.dispatcher.* ipc.* *.fail-fast"),
    (Needless, "a job brings its own files and classpath", "yarn.application.classpath tez.lib.uris* tez.aux.uris tez.use.cluster.hadoop-libs tez.cluster.additional.classpath* tez.staging-dir"),

    (OFF, "Heddle preempts only between queues", "*intra-queue-preemption*"),
    (Needless, "Heddle preempts just what one waiting container needs", "rm.monitor.capacity.preemption.* rm.scheduler.monitor.policies"),
    (Lacking, "Heddle preempts for guarantees, however busy the cluster", "fair.preemption.* alloc.*airSharePreemptionThreshold"),
    (Needless, "labels are always on, and each node has its own", "yarn.node-labels.* nm.node-labels.provider"),
    (Lacking, "a queue has one guarantee, over all labels", "cs.*.accessible-node-labels.*"),
    (Lacking, "each job names its --label", "cs.*.default-node-label-expression"),
    (Unless("*"), "any user may give any priority", "cs.*.acl_application_max_priority"),
    (OFF, "each job gives its own --priority, and queues have none", "yarn.cluster.max-application-priority cs.*priority cs.workflow-priority-mappings*"),
    (Lacking, "one maximum size holds for all queues", "cs.*.maximum-allocation* alloc.*.maxContainerAllocation"),
    (OFF, "Heddle makes no queues on demand: list those that you need", "cs.*.auto-create-child-queue.* cs.*.auto-queue-creation-v2.* cs.*.leaf-queue-template.* alloc.*.maxChildResources"),
    (Unless("legacy"), "write these rules as [[mappings]]", "cs.mapping-rule-*"),
    (Lacking, "all users have the same limits and weight", "cs.*.user-settings.* cs.user.* alloc.user[*"),
    (OFF, "Heddle takes no bookings", "rm.reservation-system.* cs.*.reservable alloc.reservation-*"),
    (OFF, "an application's size gives it no weight", "fair.sizebasedweight cs.*.enable-size-based-weight"),
    (Unless("true"), "a reservation always takes room that comes sooner", "cs.reservations-continue-look-all-nodes"),
    (Needless, "rules on tags always work", "rm.placement-constraints.*"),
    (Needless, "give that file to the import as well", "fair.allocation.file"),
    (Unless("utilization"), "the queue furthest below its guarantee is served first", "cs.*.ordering-policy"),

    (Unless("0"), "give it to `heddle session start` as --min-held", "tez.am.session.min.held-containers"),
    (Lacking, "each job gives its own --mem and --cpus", "tez.task.resource.*"),
    (Lacking, "each job gives its own --queue", "tez.queue.name"),
    (Unless("4"), "a job file gives `retries`, which allow 4 attempts by default", "tez.am.task.max.failed.attempts"),
    (Unless("0"), "only attempts that fail are counted", "tez.am.task.max.attempts"),
    (Unless("300000"), "a job file gives `silence`, which is 5m by default", "tez.task.timeout-ms"),
    (Unless("true"), "a retry always goes first, and to any node", "tez.am.task.reschedule.*"),
    (OFF, "a job file turns on `speculate`, whose rules are fixed", "tez.*specul*"),
    (Unless("0.25"), "a job file gives `slow_start`, which is 0.25 by default", "tez.*shuffle-vertex-manager.min-src-fraction"),
    (Unless("0.75"), "a job file gives `full_start`, which is 0.75 by default", "tez.*shuffle-vertex-manager.max-src-fraction"),
    (Unless("10"), "each round makes room for a tenth of the tasks that wait", "tez.am.preemption.percentage"),
    (Unless("33"), "a job avoids at most a third of the nodes", "tez.am.node-blacklisting.ignore-threshold-node-percent"),
    (Lacking, "each job gives its own command and --env", "tez.task.launch.* tez.container.max.java.heap.fraction"),
    (Lacking, "see [quarantine], which judges a node by all users' work", "rm.am-scheduling.*"),
    (Needless, "the scheduler runs jobs itself, with no Tez master", "tez.am.resource.* tez.am.java.opts tez.am.launch.* tez.am.env tez.am.log.level tez.am.max.app.attempts tez.session.client.*"),
    (Lacking, "Heddle does not split, sort or compress a task's data", "tez.runtime.* tez.*grouping.* tez.*shuffle*"),
    (Needless, "it is for another part of Hadoop", "dfs.* fs.* io.* hadoop.* mapreduce.* mapred.* yarn.app.mapreduce.* hive.* ha.*"),

    (Lacking, "it is of no queue that was imported, or Heddle has nothing like it", "cs.root.* alloc.root.*"),
];

/// Spares the settings of the scheduler that is not in use.
pub fn explain_unused(c: &mut Conversion, scheduler: Scheduler) {
    let (name, keys) = match scheduler {
        Scheduler::Capacity => {
            ("Capacity", "fair.* alloc.* yarn.resource-types.*.increment-allocation")
        }
        Scheduler::Fair => ("Fair", "cs.* rm.monitor.capacity.* rm.scheduler.monitor.*"),
    };
    let patterns = patterns(keys);
    for entry in c.ledger.entries.iter_mut().filter(|entry| entry.status.is_none()) {
        if patterns.iter().any(|pattern| matches(pattern, &entry.key)) {
            entry.judge(Status::NotNeeded, &format!("YARN runs the {name} Scheduler"));
        }
    }
}

/// Gives every setting a status, and a reason unless it was converted.
pub fn explain(c: &mut Conversion) {
    let fates: Vec<_> =
        FATES.iter().map(|&(fate, why, keys)| (fate, why, patterns(keys))).collect();
    let properties = c.ledger.entries.iter().filter(|it| it.key.scope == Scope::Properties);
    let references = properties.flat_map(|entry| substitute::references(&entry.value));
    let variables: HashSet<_> = references.map(|(_, name)| Key::property(name)).collect();
    for entry in &mut c.ledger.entries {
        match entry.status {
            Some(Status::NotNeeded) if entry.notes.is_empty() => {
                entry.note("with this value and the other settings, it changes nothing");
            }
            Some(_) => {}
            None => {
                let is_its = |patterns: &[Key]| patterns.iter().any(|it| matches(it, &entry.key));
                let meant = c.sought.get(&entry.key.folded()).filter(|&key| *key != entry.key);
                if let Some(Key { name, .. }) = meant {
                    let why = format!("Hadoop ignores it, as letter case counts: write {name}");
                    entry.judge(Status::Unsupported, &why);
                } else if let Some(&(fate, why, _)) = fates.iter().find(|it| is_its(&it.2)) {
                    entry.judge(fate.status(entry), why);
                } else if variables.contains(&entry.key) {
                    entry.judge(Status::NotNeeded, "other settings use it, as ${...}");
                } else {
                    entry.judge(Status::Unsupported, "Heddle has nothing like it");
                }
            }
        }
    }
}

impl Fate {
    fn status(self, entry: &Entry) -> Status {
        let says = |word: &str| match word.parse() {
            Ok(number) => values::number_in(number..=number)(&entry.value).is_ok(),
            Err(_) => values::one_of(&[(word, ())])(&entry.value).is_ok(),
        };
        match self {
            Needless => Status::NotNeeded,
            Unless(word) if says(word) => Status::NotNeeded,
            Lacking | Unless(_) => Status::Unsupported,
        }
    }
}

fn patterns(keys: &str) -> Vec<Key> {
    keys.split(' ').map(Key::short).collect()
}

fn matches(pattern: &Key, key: &Key) -> bool {
    let fit = || {
        let mut pieces = pattern.name.split('*');
        let rest = key.name.strip_prefix(pieces.next()?)?;
        let Some(last) = pieces.next_back() else { return rest.is_empty().then_some("") };
        pieces.try_fold(rest.strip_suffix(last)?, |rest, piece| Some(rest.split_once(piece)?.1))
    };
    pattern.scope == key.scope && fit().is_some()
}
