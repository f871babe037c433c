//! All that Heddle reads by the names of its fields: settings, job files, REST bodies, stored
//! entries, and what an older keeper or executor says.
//!
//! It is found in the source, so that a field counts even if no sample holds it.

use heddle_compat::{Facts, surface};
use quote::ToTokens;
use syn::{Attribute, Fields, Item, Meta, Token, punctuated::Punctuated};

/// Files whose types pass between processes of one build, or are not Heddle's to keep.
const FREE_FILES: [&str; 3] = ["ipc/walk.rs", "agent/src/lifeline.rs", "webhdfs.rs"];
/// Types of the agent's that never leave one build.
const FREE_TYPES: [&str; 8] =
    ["CacheLink", "CgroupId", "Charter", "Confinement", "Files", "Launch", "Request", "Warm"];
/// Options of `serde` and `strum` that do not change what can be read.
const HARMLESS: [&str; 7] =
    ["bound", "expecting", "parse_err", "skip_serializing_if", "to_string", "default", "rename="];

fn text(tokens: &impl ToTokens) -> String {
    tokens.to_token_stream().to_string().replace(' ', "")
}

fn options(attributes: &[Attribute], names: &[&str]) -> Vec<String> {
    let wanted = attributes.iter().filter(|it| names.iter().any(|name| it.path().is_ident(name)));
    let parse = Punctuated::<Meta, Token![,]>::parse_terminated;
    wanted.flat_map(|it| it.parse_args_with(parse).unwrap()).map(|it| text(&it)).collect()
}

fn has(attributes: &[Attribute], option: &str) -> bool {
    options(attributes, &["serde"]).iter().any(|it| it.split('=').next() == Some(option))
}

fn name(attributes: &[Attribute], own: String) -> String {
    let options = options(attributes, &["serde"]);
    let renamed = options.iter().find_map(|it| it.strip_prefix("rename="));
    renamed.map_or(own, |name| name.trim_matches('"').into())
}

/// An offer that changes with the way in which the subject is written.
fn add(subject: &str, kind: &str, attributes: &[Attribute], facts: &mut Facts) {
    let mut words = options(attributes, &["serde", "strum"]);
    let (is_strict, aliases) = (has(attributes, "deny_unknown_fields"), words.clone());
    facts.extend(is_strict.then(|| format!("{subject}{kind} ! no unknown field")));
    words.retain(|word| {
        !HARMLESS.iter().chain(&["alias", "deny_unknown_fields"]).any(|it| word.starts_with(it))
    });
    let aliases = aliases.iter().filter_map(|it| it.strip_prefix("alias="));
    facts.extend(aliases.map(|alias| format!("{subject} is also {alias}")));
    facts.extend((!words.is_empty()).then(|| format!("{subject} as {}", words.join(", "))));
    facts.extend((!words.is_empty()).then(|| format!("{subject}{kind} ! {}", words.join(", "))));
    facts.insert(format!("{subject}{kind}"));
}

fn add_fields(owner: &str, fields: &Fields, all_optional: bool, facts: &mut Facts) {
    for (index, field) in fields.iter().enumerate().filter(|(_, it)| !has(&it.attrs, "skip")) {
        let name = name(&field.attrs, field.ident.as_ref().map_or(index.to_string(), text));
        let kind = text(&field.ty);
        add(&format!("{owner}.{name}"), &format!(": {kind}"), &field.attrs, facts);
        let is_optional = all_optional
            || has(&field.attrs, "default")
            || field.ident.is_some() && kind.starts_with("Option<");
        facts.extend((!is_optional).then(|| format!("{owner} ! {name}")));
    }
}

fn facts(path: &str, source: &str) -> Facts {
    let (mut facts, folder) = (Facts::new(), path.split('/').next().unwrap());
    let readers: &[&str] = match path.contains("job_file") {
        true => &["Args", "Parser", "ValueEnum"],
        false => &["Deserialize", "EnumString"],
    };
    for item in syn::parse_file(source).unwrap().items {
        let (attributes, ident) = match &item {
            Item::Struct(it) => (&it.attrs, &it.ident),
            Item::Enum(it) => (&it.attrs, &it.ident),
            _ => continue,
        };
        let derives = options(attributes, &["derive"]);
        if !derives.iter().any(|it| readers.iter().any(|reader| it.ends_with(reader)))
            || path.starts_with("agent/src/ipc") && FREE_TYPES.iter().any(|it| ident == it)
        {
            continue;
        }
        let owner = format!("{folder} {ident}");
        add(&owner, "", attributes, &mut facts);
        let all_optional = has(attributes, "default") || path.contains("job_file");
        if let Item::Struct(it) = &item {
            add_fields(&owner, &it.fields, all_optional, &mut facts);
        } else if let Item::Enum(it) = &item {
            for variant in &it.variants {
                let owner = format!("{owner}::{}", name(&variant.attrs, text(&variant.ident)));
                add(&owner, "", &variant.attrs, &mut facts);
                add_fields(&owner, &variant.fields, false, &mut facts);
            }
        }
    }
    facts
}

#[test]
fn every_form_is_kept() {
    let mut files =
        super::sources(&["agent/src", "cli/src", "proto/src", "scheduler/src", "web/src/yarn"]);
    files.retain(|(path, _)| !FREE_FILES.iter().any(|free| path.ends_with(free)));
    surface("forms", &files.iter().flat_map(|(path, source)| facts(path, source)).collect());
}

#[test]
fn a_breach_of_a_form_is_found() {
    let original = "#[derive(Deserialize)] struct Plan { size: u64, note: Option<String> }
        #[derive(Deserialize)] enum Order { Spare, Warn(i32) }";
    let edits = [
        ("size: u64,", "size: u64, more: Option<u8>, #[serde(default)] most: u8,", None),
        ("size: u64", "#[serde(rename = \"size\")] length: u64", None),
        ("Spare,", "Spare, Stop { now: bool },", None),
        ("size: u64,", "size: u64, more: u8,", Some("Plan ! more")),
        ("note", "remark", Some("Plan.note")),
        ("u64", "String", Some("Plan.size")),
        ("size: u64", "#[serde(with = \"hex\")] size: u64", Some("Plan.size")),
        ("Spare,", "", Some("Order::Spare")),
        ("(i32)", "(i32, Option<u8>)", Some("Order::Warn ! 1")),
        ("enum", "#[serde(rename_all = \"snake_case\")] enum", Some("rename_all")),
        ("struct", "#[serde(deny_unknown_fields)] struct", Some("no unknown field")),
    ];
    super::try_edits(original, |source| facts("agent/src/plan.rs", source), &edits);
}
