//! yarn-site.xml, tez-site.xml and container-executor.cfg.

use heddle_import::{File::*, Status::*};

use super::{import, properties, sample};

#[test]
fn what_is_unset_has_yarns_default() {
    import(&["<configuration/>"])
        .has(Agent, "memory = '8G'\ncpus = 8\nlogs = { aggregate = false, keep = '3h' }")
        .has(
            Scheduler,
            "node_timeout = '10m'
             masters = { max_attempts = 2, master_timeout = '15m', grant_timeout = '10m' }
             sizes = { calculator = 'memory', maximum = { memory = '8G', cpus = 4 } }
             sizes = { minimum.memory = '1G', step.memory = '1G' }
             queues.default = { guarantee = '100%', order = 'fifo', user_limit_factor = 1.0 }
             queues = { default.masters_share = '10%', root.masters_share = '100%' }",
        );
}

#[test]
fn a_site_is_converted_and_says_where_each_line_came_from() {
    let outcome = import(&[sample("yarn-site.xml")]);
    outcome
        .has(Agent, "memory = '56G'\nlocal_dirs = ['/srv/café/yarn', '/srv/b']")
        .has(
            Scheduler,
            "administrators = ['@ops']\ndepot.logs.keep = '2d'\npreemption.enabled = true",
        )
        .lists("local-dirs", Converted, "${user.name} is taken to be yarn")
        .lists("hostname", NotNeeded, "heddle init")
        .lists("aux-services", Unsupported, "shuffle");
    let comment = "# yarn.scheduler.minimum-allocation-mb (0:5)\nmemory = \"512M\"";
    assert!(outcome.0.files[0].1.contains(comment));
}

#[test]
fn a_nodes_settings_depend_on_one_another() {
    let site = properties(
        "nm.resource.detect-hardware-capabilities=true
         nm.resource.memory-mb=-1
         nm.resource.cpu-vcores=6
         nm.resource.memory.enforced=false
         nm.resource-type.Licence=4
         nm.resource-plugins.gpu.allowed-gpu-devices=0:0,1:3
         nm.disk-health-checker.disk-utilization-watermark-low-per-disk-percentage=95.5
         nm.health-checker.scripts=disk,net
         nm.health-checker.disk.path=/opt/check
         nm.health-checker.disk.opts=-q  -n 2
         yarn.admin.acl=*",
    );
    import(&[site])
        .has(
            Agent,
            "memory = 'unset'\ncpus = 6\ncontainers.virtual_memory_check = true
             resources = { licence.count = 4, gpu.devices = ['/dev/nvidia0', '/dev/nvidia3'] }
             health = { resume_disk_percent = 90, script = '/opt/check', script_args = ['-q', '-n', '2'] }",
        )
        .has(Scheduler, "administrators = 'unset'")
        .lists("scripts", Unsupported, "only the first")
        .lists("admin.acl", Unsupported, "as anyone");
}

#[test]
fn tez_sets_reuse_and_nothing_of_yarns() {
    import(&[sample("tez-site.xml")]).lists("sort.mb", Unsupported, "sort").has(
        Scheduler,
        "reuse = { any_fallback = true, idle_min = '30s', idle_max = '30s', session_timeout = '15m' }
         sizes = 'unset'",
    );
    let zero = "tez.am.container.idle.release-timeout-min.millis=0";
    import(&[properties(zero)]).has(Scheduler, "reuse.idle_expiry = false");
    let classic = format!("{zero}\ntez.am.yarn.scheduler.class=a.b.YarnTaskSchedulerService");
    import(&[properties(&classic)])
        .has(Scheduler, "reuse = { idle_min = '0s', idle_expiry = 'unset' }");
}

#[test]
fn tez_sets_how_graphs_run_or_is_told_the_job_files_key() {
    let tez = properties(
        "tez.am.maxtaskfailures.per.node=5
         tez.am.preemption.max.wait-time-ms=20000
         tez.shuffle-vertex-manager.min-src-fraction=0.250f
         tez.shuffle-vertex-manager.max-src-fraction=0.9
         tez.am.task.max.failed.attempts=0.4
         tez.shuffle.port=13563",
    );
    import(&[&tez])
        .has(Scheduler, "reuse = { node_failures = 5, preempt_anyway_after = '20s' }")
        .lists("min-src-fraction", NotNeeded, "slow_start")
        .lists("max-src-fraction", Unsupported, "full_start")
        .lists("failed.attempts", Unsupported, "attempts")
        .lists("port", NotNeeded, "[shuffle]");
    import(&[tez, properties("tez.am.node-blacklisting.enabled=false")])
        .has(Scheduler, "reuse.node_failures = 0")
        .lists("per.node", NotNeeded, "changes nothing");
    import(&[sample("tez-site.xml")])
        .has(Scheduler, "reuse = { node_failures = 10, preempt_anyway_after = '1m' }");
}

#[test]
fn the_web_port_is_not_lost_silently() {
    let site = "yarn.resourcemanager.webapp.address=head:8088\nnm.aux-services=tez_shuffle";
    import(&[properties(site)]).lists("webapp.address", Unsupported, "[web]").lists(
        "aux-services",
        NotNeeded,
        "its own shuffle",
    );
}

#[test]
fn the_executor_takes_the_first_of_two() {
    let outcome = import(&[sample("container-executor.cfg")]);
    outcome.has(Executor, "min_uid = 500\nbanned_users = ['hdfs', 'guest']");
    let expected = [NotNeeded, Converted, NotNeeded, Converted, NotNeeded, Unsupported];
    assert_eq!((outcome.statuses(), outcome.0.files.len()), (expected.into(), 1));
}
