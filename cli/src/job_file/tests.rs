use heddle_proto::{Resources, v1::EdgeKind};
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const MASTER: &str = "mem = '1G'\nshell = true\nenv = { A = 'x y' }\n\n[master]\nmem = '64M'\n\
                      shell = false\ncpus = 0.5\nkeep_containers = true\ncommand = ['./m', '-v']\n";
const GRAPH: &str = "name = 'job'\nmem = '128M'\ntasks = 8\nno_reuse = true\nenv = { A = 1, B = 2 }\n\
                     [[vertex]]\nname = 'sum'\ncommand = ['sum']\narray = '1-2'\nretries = 1\n\
                     tasks_per_container = 5\nenv = { B = 3 }\nslow_start = '100%'\nrack_fallback = false\n\
                     [[vertex]]\nname = 'count'\ncommand = ['count']\nspeculate = true\n\
                     [[edge]]\nfrom = 'count'\nto = 'sum'\nkind = 'scatter-gather'\n";

fn master(source: &str) -> Master {
    let JobFile::Master(master) = parse(source).unwrap() else { panic!("it is a graph") };
    *master
}

fn graph(source: &str) -> Result<Graph> {
    let JobFile::Graph(graph) = parse(source)? else { panic!("it has a master") };
    Ok(*graph)
}

fn as_saved_on_windows(source: &str) -> String {
    format!("\u{feff}{}", source.replace('\n', "\r\n"))
}

#[tokio::test]
async fn the_masters_keys_win_however_the_file_was_saved() {
    let shouted = MASTER.replace("master", "Master").replace("keep_", "KEEP-");
    for source in [MASTER.into(), as_saved_on_windows(MASTER), shouted] {
        let master = master(&source);
        let spec = master.work.request(master.command, true).await.unwrap().0.spec.unwrap();
        let size = Resources::from(spec.resources).to_string();
        assert_eq!(
            (&*size, spec.shell, master.keep_containers),
            ("64 MiB and 0.5 CPUs", false, true)
        );
        assert_eq!(
            (&spec.command[1][..], &spec.environment[0].value[..]),
            (&b"-v"[..], &b"x y"[..])
        );
    }
}

#[tokio::test]
async fn a_vertex_has_the_defaults_that_it_does_not_displace() {
    let shouted = GRAPH.replace("vertex", "Vertex").replace("scatter-", "SCATTER_");
    for source in [GRAPH.into(), as_saved_on_windows(GRAPH), shouted] {
        let Graph { vertices, edges, .. } = graph(&source).unwrap();
        assert_eq!((edges[0].from, edges[0].to, edges[0].kind), (0, 1, EdgeKind::ScatterGather));
        let mut seen = Vec::new();
        for Vertex { name, flags, .. } in vertices {
            let (it, tasks) = (flags.describe(&name), flags.source.tasks);
            let request = flags.work.request(flags.command, true).await.unwrap().0;
            let spec = request.spec.unwrap();
            let mut values: Vec<_> = spec.environment.iter().map(|it| it.value[0] - b'0').collect();
            values.sort_unstable();
            assert_eq!((&*request.name, spec.resources.unwrap().memory_bytes), ("job", 128 << 20));
            let own = (it.retries, it.tasks_per_container, it.speculate, it.slow_start);
            seen.push(format!("{name} {tasks:?} {own:?} {:?} {values:?}", it.rack_fallback));
        }
        let count = "count Some(8) (3, 1, true, None) None [1, 2]";
        assert_eq!(seen, [count, "sum None (1, 5, false, Some(1.0)) Some(false) [1, 3]"]);
    }
}

#[test]
fn a_fault_is_named_with_its_line() {
    let fault = |source: &str| format!("{:#}", parse(source).err().unwrap());
    for (source, said) in [
        ("[master]\nmemm = '1G'", "line 2: there is no key memm: did you mean mem?"),
        ("\nmem = 'lots'\n[master]", "line 2: mem: 'lots' is not a size"),
        ("[master]\nshell = 'yes'", "line 2: shell is true or false"),
        ("[master]\nmem = '1G'\nMEM = '2G'", "line 3: MEM is set twice"),
        ("[master]\nmem = ", "line 2"),
        ("[master]", "line 1: it needs a command"),
        ("\ncommand = ['a']", "line 2: nothing runs this command"),
        ("\n[[vertices]]", "line 2: write [[vertex]]"),
        ("vertex = 3", "line 1: write [[vertex]]"),
    ] {
        assert!(fault(source).starts_with(said), "{source:?}: {}", fault(source));
    }
    let vertex = "[[vertex]]\nname = 'a'\ncommand = ['a']\n";
    let edge = |from, to| format!("[[edge]]\nfrom = '{from}'\nto = '{to}'\nkind = 'order'\n");
    let two = |rest: String| format!("{}{rest}", vertex.replace("'a'", "'b'"));
    for (rest, said) in [
        ("taks = 2".into(), "line 4: there is no key taks: did you mean tasks?"),
        ("tasks = -1".into(), "line 4: tasks: "),
        ("tasks = [1, 2]".into(), "line 4: tasks takes one value"),
        ("retries = -1".into(), "line 4: retries: "),
        ("queue = 'q'".into(), "line 4: queue is the whole job's"),
        ("tasks = 1\narray = '1-2'".into(), "line 1: vertex a: array cannot go with tasks"),
        ("slow_start = 2".into(), "line 4: slow_start: '2' is not a share"),
        ("slow_start = 0.5\nfull_start = 0.2".into(), "line 5: full_start cannot be less"),
        ("[[vertex]]".into(), "line 4: a vertex needs a name"),
        ("[[vertex]]\nname = '../b'".into(), "line 5: '../b' cannot name a vertex"),
        ("[[vertex]]\nname = 'b'".into(), "line 4: vertex b needs a command"),
        (vertex.replace("'a'", "'A'"), "line 4: the name A is taken, by the vertex on line 1"),
        ("[master]".into(), "line 4: a job has its own master or has vertices"),
        ("[[edge]]\nfrom = 'a'".into(), "line 4: it needs to and kind"),
        ("[[edge]]\nkind = 'all'".into(), "line 5: kind is one of order, one-to-one, broadcast"),
        (edge("a", "c"), "line 6: there is no vertex 'c' among [a]"),
        (edge("a", "a"), "line 4: this edge closes a cycle: a -> a"),
        (two(edge("a", "b") + &edge("b", "a")), "line 11: this edge closes a cycle: a -> b -> a"),
        (two(edge("a", "b").repeat(2)), "line 11: an edge already joins a to b"),
        (vertex.repeat(1000), "line 3001: that is one vertex too many"),
    ] {
        let fault = fault(&format!("{vertex}{rest}"));
        assert!(fault.starts_with(said), "{said}: {fault}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn any_words_reach_the_command_unchanged(words in prop::collection::vec("[-a=,é{} \"\n]{0,6}", 1..4)) {
        let source = format!("[master]\ncommand = {}", toml::Value::from(words.clone()));
        prop_assert_eq!(master(&source).command, words.iter().map(OsString::from).collect::<Vec<_>>());
    }

    #[test]
    fn producers_come_first_unless_there_is_a_cycle(pairs in prop::collection::btree_set((0..5, 0..5), 0..6)) {
        let vertices: String = (0..5).map(|n| format!("[[vertex]]\nname = {n}\n")).collect();
        let edge = |(from, to): &(i32, i32)| format!("[[edge]]\nfrom = {from}\nto = {to}\nkind = 'order'\n");
        let read = graph(&format!("command = 'x'\n{vertices}{}", pairs.iter().map(edge).collect::<String>()));
        // Only in a cycle is every edge fed by another.
        let mut fed = pairs.clone();
        for _ in &pairs {
            fed = fed.iter().copied().filter(|edge| fed.iter().any(|other| other.1 == edge.0)).collect();
        }
        prop_assert_eq!(read.is_ok(), fed.is_empty());
        if let Ok(Graph { vertices, edges, .. }) = read {
            let number = |end: usize| vertices[end].name.parse::<i32>().unwrap();
            prop_assert!(edges.iter().all(|edge| edge.from < edge.to));
            prop_assert!(edges.iter().map(|edge| (number(edge.from), number(edge.to))).eq(pairs));
        }
    }
}
