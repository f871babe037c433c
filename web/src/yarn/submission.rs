//! YARN's submission context, and the request that it stands for.

use std::collections::BTreeMap;

use heddle_proto::v1::{self, ResourceType, Visibility, submit_request::Kind};
use serde::Deserialize;

use super::{
    Error, Result, given,
    loose::{List, Map, Scalar, entries},
};

type Text = Scalar<String>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Submission {
    application_id: Text,
    application_name: Text,
    application_type: Text,
    application_tags: Option<Tags>,
    queue: Text,
    priority: Scalar<i32>,
    resource: Option<Resource>,
    max_app_attempts: Scalar<i32>,
    #[serde(rename = "unmanaged-AM")]
    unmanaged_am: Scalar<bool>,
    keep_containers_across_application_attempts: Scalar<bool>,
    am_container_node_label_expression: Text,
    app_node_label_expression: Text,
    am_container_spec: Option<Launch>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tags {
    tag: List<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Resource {
    memory: Scalar<u32>,
    v_cores: Scalar<u32>,
    resource_informations: Option<Countables>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Countables {
    resource_information: List<Countable>,
}

#[derive(Deserialize)]
struct Countable {
    name: String,
    value: Scalar<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Launch {
    commands: Option<Commands>,
    environment: Option<Map<Text>>,
    local_resources: Option<Map<File>>,
    application_acls: Option<Map<Text>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Commands {
    command: List<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    resource: Text,
    r#type: Text,
    visibility: Text,
    pattern: Text,
    size: Scalar<i64>,
    timestamp: Scalar<i64>,
}

impl Submission {
    /// The scheduler checks the rest.
    pub fn request(self) -> Result<v1::SubmitRequest> {
        let (launch, size) =
            (self.am_container_spec.unwrap_or_default(), self.resource.unwrap_or_default());
        let command = launch.commands.unwrap_or_default().command.0;
        let command: Vec<_> = command.into_iter().map(|word| word.0.into_bytes()).collect();
        if command.is_empty() && !self.unmanaged_am.0 {
            return Err(Error::bad(
                "there is nothing to run: set am-container-spec.commands.command",
            ));
        }
        let variable = |(name, value): (String, Text)| v1::Variable {
            name: name.into(),
            value: value.0.into(),
        };
        let spec = v1::ContainerSpec {
            command,
            shell: true,
            environment: entries(launch.environment).map(variable).collect(),
            local_resources: entries(launch.local_resources).map(file).collect::<Result<_>>()?,
            resources: Some(v1::Resources {
                memory_bytes: u64::from(size.memory.0) << 20,
                millicpus: u64::from(size.v_cores.0) * 1000,
            }),
            counts: counts(size.resource_informations.unwrap_or_default()),
            ..Default::default()
        };
        let acls: BTreeMap<_, _> = entries(launch.application_acls).collect();
        let acl = |name| acls.get(name).map(|it: &Text| acl(&it.0)).unwrap_or_default();
        let label = given(&self.am_container_node_label_expression.0);
        let label = label.unwrap_or(&self.app_node_label_expression.0).trim().into();
        let tags = self.application_tags.unwrap_or_default().tag.0;
        Ok(v1::SubmitRequest {
            // So that it runs once, however often it is sent.
            token: self.application_id.0.clone(),
            reserved_id: self.application_id.0,
            name: given(&self.application_name.0).unwrap_or("N/A").into(),
            r#type: given(&self.application_type.0).unwrap_or("YARN").into(),
            tags: tags.iter().filter_map(|tag| given(&tag.0)).map(str::to_lowercase).collect(),
            queue: self.queue.0,
            priority: self.priority.0,
            place: Some(v1::Place { label, ..Default::default() }),
            view_acl: acl("VIEW_APP"),
            modify_acl: acl("MODIFY_APP"),
            spec: Some(spec),
            kind: Some(Kind::Master(v1::MasterOptions {
                unmanaged: self.unmanaged_am.0,
                max_attempts: self.max_app_attempts.0.try_into().unwrap_or(0),
                keep_containers: self.keep_containers_across_application_attempts.0,
                registration_optional: true,
            })),
            ..Default::default()
        })
    }
}

fn file((name, file): (String, File)) -> Result<v1::LocalResource> {
    let word = |text: &Text| given(&text.0).unwrap_or("UNSPECIFIED").to_uppercase();
    let kind = ResourceType::from_str_name(&format!("RESOURCE_TYPE_{}", word(&file.r#type)));
    let visibility = Visibility::from_str_name(&format!("VISIBILITY_{}", word(&file.visibility)));
    let bad = |rule| Error::bad(format!("the resource {name}: its {rule}"));
    let positive = |number: i64| u64::try_from(number).ok().filter(|&number| number > 0);
    Ok(v1::LocalResource {
        r#type: kind.ok_or_else(|| bad("type is FILE, ARCHIVE or PATTERN"))?.into(),
        visibility: visibility
            .ok_or_else(|| bad("visibility is PUBLIC, PRIVATE or APPLICATION"))?
            .into(),
        url: file.resource.0,
        pattern: file.pattern.0,
        size_bytes: positive(file.size.0),
        modified_micros: positive(file.timestamp.0).map(|millis| millis.saturating_mul(1000)),
        name: name.into(),
        ..Default::default()
    })
}

fn counts(listed: Countables) -> BTreeMap<String, u64> {
    let listed = listed.resource_information.0.into_iter();
    let asked = listed.filter(|it| it.value.0 > 0 && !matches!(&*it.name, "memory-mb" | "vcores"));
    asked.map(|it| (it.name.trim_start_matches("yarn.io/").into(), it.value.0)).collect()
}

/// Hadoop writes users, a space, and groups, each joined by commas.
fn acl(text: &str) -> Vec<String> {
    if text.trim() == "*" {
        return vec!["*".into()];
    }
    let (users, groups) = text.split_once(' ').unwrap_or((text, ""));
    let names = |list: &str, mark: &str| -> Vec<_> {
        list.split(',').filter_map(|it| given(it.trim())).map(|it| format!("{mark}{it}")).collect()
    };
    [names(users, ""), names(groups, "@")].concat()
}
