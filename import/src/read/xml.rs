//! XML as a tree of elements that know their lines, with what they include already in place.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use roxmltree::{Document, Node, ParsingOptions};
use url::Url;

use super::{Files, at_most};
use crate::{Error, Place};

/// Of elements, through all includes.
const MAX_DEPTH: usize = 64;
const MAX_ELEMENTS: usize = 500_000;
const MAX_ATTRIBUTES: usize = 100;
const MAX_NAMESPACES: usize = 2000;
const MAX_ENTITIES: usize = 100;
const MAX_EXPANSION: usize = 4 << 20;
/// How many others the parser lets one reference to an entity lead to.
const NESTED_REFERENCES: usize = 256;

pub struct Element {
    pub name: String,
    pub attributes: Vec<(String, String)>,
    /// Its own, joined across comments and CDATA.
    pub text: String,
    pub children: Vec<Element>,
    pub place: Place,
}

impl Element {
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(own, _)| own == name).map(|(_, value)| &**value)
    }

    /// Why it means nothing where it stands.
    pub fn why_stray(&self) -> &'static str {
        match &*self.name {
            "include" => "only whole local files are included: import a copy of it instead",
            _ => "Hadoop knows no such element here",
        }
    }
}

pub fn parse(path: &Path, text: &str, files: &mut Files) -> Result<Element, Error> {
    Loader { files, open: Vec::new() }.document(path, text, 0)
}

struct Loader<'a> {
    files: &'a mut Files,
    /// The files that are being read, outermost first.
    open: Vec<PathBuf>,
}

struct Lines {
    file: Arc<Path>,
    /// Those before the text that is parsed.
    blank: usize,
    ends: Vec<usize>,
}

impl Lines {
    fn place(&self, node: Node) -> Place {
        let line = self.blank + self.ends.partition_point(|&end| end < node.range().start) + 1;
        Place { file: self.file.clone(), line }
    }
}

impl Loader<'_> {
    fn document(&mut self, path: &Path, whole: &str, depth: usize) -> Result<Element, Error> {
        let text = whole.trim_start();
        let blank = whole[..whole.len() - text.len()].matches('\n').count();
        check_cost(path, text)?;
        // With no resolver, an external entity is as unknown as one that was never declared.
        let nodes_limit = 4 * MAX_ELEMENTS as u32;
        let options = ParsingOptions { allow_dtd: true, nodes_limit, entity_resolver: None };
        let document = Document::parse_with_options(text, options).map_err(|error| {
            let problem = match error {
                roxmltree::Error::UnknownEntityReference(..) => {
                    format!("{error} (external entities are never read: use xi:include)")
                }
                _ => error.to_string(),
            };
            Error::Malformed { path: path.into(), problem }
        })?;
        let ends = text.match_indices('\n').map(|(end, _)| end).collect();
        let lines = Lines { file: path.into(), blank, ends };
        self.open.push(path.canonicalize().unwrap_or_else(|_| path.into()));
        let root = self.element(document.root_element(), &lines, depth);
        self.open.pop();
        root
    }

    fn element(&mut self, node: Node, lines: &Lines, depth: usize) -> Result<Element, Error> {
        self.files.elements += 1;
        at_most(MAX_ELEMENTS, "elements", self.files.elements, &lines.file)?;
        at_most(MAX_DEPTH, "levels of elements and includes", depth, &lines.file)?;
        let mut children = Vec::new();
        for child in node.children().filter(Node::is_element) {
            match child.tag_name().name() {
                "include" => children.extend(self.include(child, lines, depth + 1)?),
                _ => children.push(self.element(child, lines, depth + 1)?),
            }
        }
        Ok(Element {
            name: node.tag_name().name().into(),
            attributes: node.attributes().map(|it| (it.name().into(), it.value().into())).collect(),
            text: node.children().filter(Node::is_text).filter_map(|it| it.text()).collect(),
            children,
            place: lines.place(node),
        })
    }

    /// What stands in for an `xi:include`. One that is not followed stays, so that it is listed.
    fn include(&mut self, node: Node, lines: &Lines, depth: usize) -> Result<Vec<Element>, Error> {
        let is_whole = !node.has_attribute("xpointer") && node.attribute("parse") != Some("text");
        let href = node.attribute("href").filter(|_| is_whole);
        let path = href.and_then(|href| local(href.trim(), &lines.file));
        let fail = |path, problem: &str| {
            Err(Error::Include { place: lines.place(node), path, problem: problem.into() })
        };
        let mut elements = Vec::new();
        let fallback = node.children().find(|child| child.tag_name().name() == "fallback");
        match path.map(|path| (path.canonicalize(), path)) {
            Some((Ok(real), path)) if self.open.contains(&real) => {
                return fail(path, "that would be a cycle");
            }
            Some((Ok(real), path)) if !real.is_file() => return fail(path, "it is no plain file"),
            Some((Ok(_), path)) => {
                let text = self.files.text(&path)?;
                return Ok(vec![self.document(&path, &text, depth)?]);
            }
            Some((Err(error), path)) if fallback.is_none() => {
                return fail(path, &error.to_string());
            }
            Some(_) => {}
            None => elements.push(Element {
                name: "include".into(),
                attributes: Vec::new(),
                text: String::new(),
                children: Vec::new(),
                place: lines.place(node),
            }),
        }
        if let Some(fallback) = fallback {
            elements.extend(self.element(fallback, lines, depth)?.children);
        }
        Ok(elements)
    }
}

/// The file that `href` names, unless it is elsewhere.
fn local(href: &str, from: &Path) -> Option<PathBuf> {
    match Url::parse(href) {
        Ok(url) => url.to_file_path().ok().filter(|_| url.scheme() == "file"),
        Err(_) if href.contains("://") => None,
        Err(_) => Some(from.parent()?.join(href)),
    }
}

/// Refuses what would take the parser far more time or memory than its size suggests. The parser
/// bounds how deep entities go, but not how often a long one is used.
fn check_cost(path: &Path, text: &str) -> Result<(), Error> {
    let quotes = ['"', '\''];
    let attributes = |tag: &str| {
        tag.split('=').skip(1).filter(|after| after.trim_start().starts_with(quotes)).count()
    };
    let widest = text.split('<').filter(|tag| !tag.starts_with('!')).map(attributes).max();
    at_most(MAX_ATTRIBUTES, "attributes in an element", widest.unwrap_or(0), path)?;
    at_most(MAX_NAMESPACES, "namespaces", text.matches("xmlns").count(), path)?;

    at_most(MAX_ENTITIES, "entities", text.matches("<!ENTITY").count(), path)?;
    let costs = text.match_indices("<!ENTITY").filter_map(|(start, _)| {
        let (quote, rest) =
            text[start..].trim_start_matches(|c| !quotes.contains(&c)).split_at_checked(1)?;
        let value = rest.split(quote).next()?;
        Some((value.len(), if value.contains('&') { NESTED_REFERENCES } else { 1 }))
    });
    let (longest, fan) = costs.fold((0, 1), |most, it| (most.0.max(it.0), most.1.max(it.1)));
    let worst = (longest * fan).saturating_mul(text.matches('&').count());
    at_most(MAX_EXPANSION, "bytes that its entities could expand to", worst, path)
}
