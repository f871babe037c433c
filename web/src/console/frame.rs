//! What surrounds every page.

use axum::response::Html;
use heddle_proto::text;
use maud::{DOCTYPE, Markup, html};

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Cluster,
    Nodes,
    Queues,
    Applications,
    Audit,
}

const SECTIONS: [(Section, &str, &str); 5] = [
    (Section::Cluster, "Cluster", "/"),
    (Section::Nodes, "Nodes", "/nodes"),
    (Section::Queues, "Queues", "/queues"),
    (Section::Applications, "Applications", "/applications"),
    (Section::Audit, "Audit", "/audit"),
];

const KEYS: [(&str, &str); 7] = [
    ("1 to 5", "Go to a section"),
    ("j, k", "Move to the next row, or the one before"),
    ("Enter", "Open it"),
    ("/", "Search"),
    ("p", "Pause updates, or resume them"),
    ("t", "Switch between light and dark"),
    ("?", "Show these keys"),
];

pub fn page(caller: &str, current: Section, title: &str, body: Markup) -> Html<String> {
    let header = html! {
        (sections(Some(current)))
        button #live type="button" data-state="live" title="Pause or resume updates (p)" { "live" }
        span #caller { (text::line(caller)) }
        button #theme type="button" { "Theme" }
        button type="button" popovertarget="keys" { "Keys" }
        form method="post" action="/sign-out" { button { "Sign out" } }
        dl #keys popover { @for (key, does) in KEYS { dt { kbd { (key) } } dd { (does) } } }
    };
    document(title, header, body)
}

pub fn problem(title: &str, message: &str) -> Html<String> {
    document(
        title,
        sections(None),
        html! { .notice { h1 { (title) } p { (text::line(message)) } } },
    )
}

pub fn sign_in() -> Html<String> {
    let body = html! {
        .notice {
            h1 { "Sign in" }
            p { "Run " kbd { "heddle ui" } " and open the link that it prints." }
            p #spent .bad hidden { "That link has been used, or is over five minutes old." }
            noscript { p .bad { "Signing in needs JavaScript." } }
        }
    };
    document("Sign in", html! {}, body)
}

fn sections(current: Option<Section>) -> Markup {
    html! {
        nav aria-label="Sections" {
            @for (section, name, path) in SECTIONS {
                a href=(path) aria-current=[(current == Some(section)).then_some("page")] { (name) }
            }
        }
    }
}

fn document(title: &str, header: Markup, body: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (text::line(title)) " · Heddle" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/console.css";
                script src="/console.js" {}
            }
            body {
                a .skip href="#main" { "Skip to the content" }
                header { a .brand href="/" { img src="/icon.svg" alt=""; "Heddle" } (header) }
                main #main { (body) }
            }
        }
    };
    Html(page.into_string())
}
