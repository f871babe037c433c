//! A real Prometheus reads both daemons, and the manual, alerts and dashboard agree with them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use heddle_tests::fixtures::{Prometheus, leave_the_network, sh};
use heddle_tests::{Cluster, Json, Setup, wait};
use nix::sys::signal::Signal;

const ALERTS: &str = include_str!("../../../../../configs/monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../../../../configs/monitoring/dashboard.json");

const TOKEN: &str = "-H \"Authorization: Bearer $(cat token)\"";
const CERTIFICATE: &str = "--cert client.pem --key client.key";

const INTRODUCTION: &str = "# Metrics

<!-- `cargo xtask snapshot` writes this page from what the daemons serve. -->

[Monitoring](../operate/monitoring.md#metrics-and-health) says how to turn them on. No label holds a
user's or a job's name. Counters start again when a scheduler begins to lead or an agent is replaced.
A standby gives only the two that begin with `heddle_scheduler`.
";

#[derive(Default)]
struct Metric<'a> {
    help: &'a str,
    kind: &'a str,
    labels: BTreeSet<&'a str>,
}

pub fn prometheus_scrapes_both_daemons() {
    leave_the_network();
    let prometheus = Prometheus::start(ALERTS);
    let [scheduler, node] = prometheus.settings();
    let cluster = Cluster::start(Setup { scheduler, node, ..Setup::default() });
    // The body, and then the status, which is 000 if there was no answer.
    let get = |address: &str, path: &str, flags: &str| {
        let curl = "curl -s --noproxy '*' --cacert ca.pem -w '%{http_code}'";
        sh(prometheus.dir(), &format!("{curl} {flags} https://{address}{path} || true")).out()
    };
    let daemons = [(Prometheus::SCHEDULER, TOKEN), (Prometheus::AGENT, CERTIFICATE)];
    for (address, flags) in daemons {
        wait::until("it to be ready", || get(address, "/readyz", flags).ends_with("200"));
        assert_eq!(get(address, "/healthz", flags), "alive\n200");
        assert!(get(address, "/", flags).ends_with("404"));
    }
    for path in ["/metrics", "/healthz", "/readyz"] {
        for flags in ["", "-H 'Authorization: Bearer 0123456789abcdef'"] {
            assert!(get(Prometheus::SCHEDULER, path, flags).ends_with("401"));
        }
        for flags in ["", "--cert stranger.pem --key stranger.key"] {
            assert_eq!(get(Prometheus::AGENT, path, flags), "000");
        }
    }

    cluster.share("in", vec![7; 1 << 20], 0o644);
    for _ in 0..2 {
        cluster.run("--visibility private --file in -- true").exited(0);
    }
    cluster.run("--mem 32M -- workload creep=48 hold").ran_out_of_memory();
    cluster.heddle("map --array 1-5 --slots 1 --mem 32M -- true").exits(0);
    let holder = cluster.spawn("--mem 3G -- workload ready hold").ready();
    let waiter = cluster.spawn("--mem 2G -- true");
    for expression in [
        "sum(up) == 2",
        "heddle_nodes{state='running'} == 1",
        "heddle_container_exits_total{node='node-1', cause='exited'} == 2",
        "heddle_container_exits_total{node='node-1', cause='memory_limit'} == 1",
        "heddle_container_failures_total{node='node-1'} == 1",
        "heddle_task_attempts_total{outcome='succeeded'} == 5",
        "heddle_task_attempts_total{outcome='output_lost'} == 0",
        "heddle_task_runs_total{container='reused'} == 4",
        "heddle_queue_memory_bytes{queue='default', kind='used'} == 3 * 2^30",
        "heddle_queue_memory_bytes{queue='default', kind='demand'} == 2 * 2^30",
        "heddle_queue_wait_seconds_count{queue='default'} == 5",
        "heddle_queue_longest_wait_seconds{queue='default'} > 0",
        "heddle_agent_cache_lookups_total{result='hit'} == 1",
        "heddle_agent_cache_lookups_total{result='miss'} == 1",
        "heddle_agent_launch_seconds_count{stage='localize'} == 2",
        "heddle_agent_launch_seconds_count{stage='start'} == 5",
        "heddle_agent_kill_reaction_seconds_count == 1",
        "heddle_agent_probe_events_dropped_total >= 0",
    ] {
        prometheus.await_sample(expression);
    }
    let scraped = daemons.map(|(address, flags)| get(address, "/metrics", flags));
    let scraped = scraped.map(|it| it.strip_suffix("200").unwrap().to_owned());
    let page = [INTRODUCTION, &table("The scheduler", &scraped[0]), &table("A node", &scraped[1])];
    heddle_compat::generated("docs/reference/metrics.md", &page.concat());
    check_what_is_shipped(&prometheus, &scraped.concat());
    holder.stop();
    waiter.finish().exited(0);

    cluster.signal(cluster.daemon("scheduler"), Signal::SIGTERM);
    wait::until("the node to miss its scheduler", || {
        get(Prometheus::AGENT, "/readyz", CERTIFICATE) == "no link to a scheduler\n503"
    });
    assert_eq!(get(Prometheus::AGENT, "/healthz", CERTIFICATE), "alive\n200");
    prometheus.await_sample("ALERTS{alertname='HeddleAgentDisconnected'}");
}

fn check_what_is_shipped(prometheus: &Prometheus, scraped: &str) {
    fs::write(prometheus.dir().join("scraped"), scraped).unwrap();
    fs::write(prometheus.dir().join("test.yml"), include_str!("alerts.test.yml")).unwrap();
    sh(
        prometheus.dir(),
        "promtool check metrics <scraped; promtool check rules alerts.yml; promtool test rules test.yml",
    );

    let served = served(scraped);
    for text in [ALERTS, DASHBOARD] {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let names: Vec<_> = words.filter(|word| word.starts_with("heddle_")).collect();
        assert!(names.len() > 10);
        names.iter().for_each(|name| assert!(served.contains_key(family(name)), "{name}"));
    }
    for target in Json::parse(DASHBOARD).list("/panels").iter().flat_map(|it| it.list("/targets")) {
        let expression = target.text("/expr").replace("$__rate_interval", "5m");
        prometheus.await_sample(&expression.replace("$queue", ".*"));
    }
}

fn family(series: &str) -> &str {
    ["_bucket", "_sum", "_count"].iter().find_map(|end| series.strip_suffix(end)).unwrap_or(series)
}

fn served(scraped: &str) -> BTreeMap<&str, Metric<'_>> {
    let mut all = BTreeMap::<_, Metric>::new();
    for line in scraped.lines() {
        let comment = |word| line.strip_prefix(word)?.split_once(' ');
        if let Some((name, help)) = comment("# HELP ") {
            all.entry(name).or_default().help = help;
        } else if let Some((name, kind)) = comment("# TYPE ") {
            all.entry(name).or_default().kind = kind;
        } else if let Some((series, labels)) = line.split_once('{') {
            let labels = labels.split(',').filter_map(|pair| Some(pair.split_once('=')?.0));
            let known = &mut all.get_mut(family(series)).unwrap().labels;
            known.extend(labels.filter(|&label| label != "le"));
        }
    }
    all
}

fn table(daemon: &str, scraped: &str) -> String {
    let rows = served(scraped).into_iter().map(|(name, Metric { help, kind, labels })| {
        let labels: Vec<_> = labels.iter().map(|label| format!("`{label}`")).collect();
        format!("| `{name}` | {kind} | {} | {help} |\n", labels.join(", "))
    });
    let rows: String = rows.collect();
    format!("\n## {daemon}\n\n| Metric | Type | Labels | Is |\n|---|---|---|---|\n{rows}")
}
