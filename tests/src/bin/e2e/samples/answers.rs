//! What a version answered, and whether this one still does.

use std::collections::BTreeMap;
use std::fs;

use heddle_tests::{Cluster, Json, host};
use serde_json::Value;

/// Each is a file in a cluster's home, of answers by their question.
#[derive(Clone, Copy, Debug)]
pub enum Answers {
    /// Every value must stay.
    Lasting,
    /// Values may change, but every field must stay, with its type.
    Passing,
}

impl Answers {
    pub fn note(self, cluster: &Cluster, questions: &str) {
        let answers: BTreeMap<_, _> =
            questions.lines().map(str::trim).map(|it| (it, ask(cluster, it))).collect();
        let file = cluster.home().join(format!("{self:?}.json"));
        fs::write(file, serde_json::to_vec_pretty(&answers).unwrap()).unwrap();
    }

    #[track_caller]
    pub fn check(self, cluster: &Cluster) {
        let noted = Json::parse(&host::read(cluster.home().join(format!("{self:?}.json"))));
        for (question, old) in noted.0.as_object().unwrap() {
            let new = ask(cluster, question);
            assert!(self.keeps(old, &new), "{question}\nanswered {old}\nand now {new}");
        }
        let keeps = |old: &str, new: &str| self.keeps(&Json::parse(old).0, &Json::parse(new).0);
        assert!(keeps(r#"[{"a":1}]"#, r#"[{"b":1},{"a":1,"b":1}]"#));
        assert!(!keeps(r#"[{"a":1}]"#, r#"[{"b":1}]"#) && !keeps(r#"{"a":1}"#, r#"{"a":"1"}"#));
    }

    fn keeps(self, old: &Value, new: &Value) -> bool {
        let is_passing = matches!(self, Self::Passing);
        match (old, new) {
            (Value::Object(old), Value::Object(new)) => {
                old.iter().all(|(key, old)| new.get(key).is_some_and(|new| self.keeps(old, new)))
            }
            // A list of phrases, such as what a node lacks, may be empty on another host.
            (Value::Array(old), Value::Array(new)) => old.iter().all(|old| {
                is_passing && old.is_string() || new.iter().any(|new| self.keeps(old, new))
            }),
            (Value::Null, _) | (_, Value::Null) if is_passing => true,
            _ if is_passing => std::mem::discriminant(old) == std::mem::discriminant(new),
            _ => old == new,
        }
    }
}

/// A question is a path on the web port, or else the arguments of `heddle`.
fn ask(cluster: &Cluster, question: &str) -> Value {
    let output = if question.starts_with('/') {
        let door = cluster.heddle("ui --token --json").json();
        let (url, token) = (door.text("/url"), door.text("/token"));
        cluster.exec(&format!("curl -fsS --noproxy * --oauth2-bearer {token} {url}{question}"))
    } else {
        cluster.heddle(question)
    };
    // The doctor's verdict depends on the host.
    let is_verdict = question.starts_with("doctor") && output.code == Some(1);
    let text = output.exits(is_verdict.into()).out();
    let values: Result<_, _> = serde_json::Deserializer::from_str(&text).into_iter().collect();
    // Of a page, only that it is there.
    let text = || text.split("<html").next().unwrap().into();
    values.map_or_else(|_| text(), Value::Array)
}
