//! The two schedulers' queues.

use heddle_import::{File::Scheduler, Status::*};

use super::{import, properties, sample};

#[test]
fn capacities_become_guarantees_and_weights() {
    import(&["yarn-site.xml", "capacity-scheduler.xml"].map(sample)).has(
        Scheduler,
        "queues.root = { submit = [], administer = ['@ops'], max_applications = 10000 }
         queues.lab = { guarantee = '75%', weight = 75.0, ceiling = '87.5%', masters_share = '100%' }
         queues.lab = { submit = ['nobody', '@lab'], user_limit_factor = 'unset' }
         queues.'lab.night' = { guarantee = '75%', user_limit_factor = 'unset', max_applications = 5625 }
         queues.'lab.day' = { guarantee = '25%', order = 'fair', user_limit_factor = 1.0 }
         queues.retired.draining = true
         mappings = [{ who = ['nobody'], queue = 'lab.day' }, { who = ['@lab'], queue = 'lab.night' }]",
    );
}

#[test]
fn amounts_are_kept_and_what_has_no_queue_is_listed() {
    let queues = properties(
        "cs.root.queues=a,b,größe
         cs.root.a.capacity=[memory=10Gi,vcores=4,yarn.io/gpu=1]
         cs.root.a.maximum-capacity=[memory=20480,vcores=0]
         cs.root.b.capacity=[memory=2048]
         cs.root.b.queues=ana
         cs.root.b.ana.capacity=100
         cs.root.gone.capacity=5
         cs.queue-mappings=u:%user:%user,u:bo:gone
         cs.queue-mappings-override.enable=true",
    );
    import(&[queues])
        .has(
            Scheduler,
            "queues.a = { guarantee = { memory = '10G', cpus = 4, gpu = 1 }, weight = 10.0 }
             queues.a.ceiling = { memory = '20G', cpus = 'unset' }
             mappings = [{ who = ['*'], queue = 'b.{user}', force = true }, { who = ['*'], queue = '{user}', force = true }]",
        )
        .lists("root.queues", Unsupported, "rename it")
        .lists("gone.capacity", Unsupported, "no queue")
        .lists("queue-mappings", Unsupported, "rule 2");
}

#[test]
fn acls_bind_just_where_they_did() {
    let queues = sample("capacity-scheduler.xml");
    import(&["<configuration/>", &queues])
        .has(Scheduler, "queues = { root.submit = 'unset', lab.submit = 'unset' }")
        .lists("acl_submit_applications", NotNeeded, "yarn.acl.enable");
    import(&[&queues]).has(Scheduler, "queues.root.submit = []");
    import(&[properties("yarn.acl.enable=${unknown}"), queues])
        .has(Scheduler, "queues.root.submit = []");
    import(&[properties("cs.root.default.acl_submit_applications=ana")])
        .has(Scheduler, "queues.root.submit = ['*']");
    import(&[properties("cs.root.acl_submit_applications=${unknown}")])
        .has(Scheduler, "queues.root.submit = []");
}

#[test]
fn fair_queues_keep_their_shares_of_the_cluster() {
    import(&[sample("fair-scheduler.xml")])
        .has(
            Scheduler,
            "sizes.calculator = 'dominant'\nplacement = { node_delay = '0s', rack_delay = '0s' }
             queues.root.max_running_per_user = 5
             queues.lab = { weight = 3.0, ceiling = '50%', guarantee = { memory = '3G', cpus = 3 } }
             queues.'lab.night' = { ceiling = '50%', order = 'fifo', masters_share = '50%' }
             queues.'lab.day' = { order = 'drf', masters_share = '100%', user_limit_factor = 'unset' }
             queues = { misc.order = 'drf', default = 'unset' }
             mappings = [{ who = ['*'], queue = '{group}.{user}', force = true }, { who = ['*'], queue = 'misc' }]",
        )
        .lists("schedulingMode", Converted, "older name")
        .lists("[ana].maxRunningApps", Unsupported, "same limit");
}

#[test]
fn the_site_chooses_the_scheduler() {
    let (capacity, fair) = (sample("capacity-scheduler.xml"), sample("fair-scheduler.xml"));
    import(&[&capacity, &fair]).lists("weight", NotNeeded, "runs the Capacity Scheduler");
    let site = properties(
        "yarn.resourcemanager.scheduler.class=a.b.fair.FairScheduler
         yarn.scheduler.increment-allocation-mb=128
         yarn.scheduler.fair.preemption=true",
    );
    import(&[site, capacity, fair])
        .has(
            Scheduler,
            "sizes.step.memory = '128M'\nqueues.retired = 'unset'\npreemption.enabled = false",
        )
        .lists("fair.preemption", Converted, "never preempts")
        .lists("retired.state", NotNeeded, "runs the Fair Scheduler");
}
