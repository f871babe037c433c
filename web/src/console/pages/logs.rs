//! A container's logs, a piece at a time.

use axum::extract::Path;
use heddle_proto::{Bytes, ContainerId, text, v1};
use maud::html;

use crate::console::{
    frame::Section,
    parts::{self, ROWS, words},
    visit::{Asked, Result, Visit, parse},
};

const PIECE: u64 = 64 << 10;

pub async fn show(visit: Visit, Path(id): Path<String>) -> Result {
    let id: ContainerId = parse(&id)?;
    let request = v1::ListLogsRequest { target: id.to_string() };
    let files = visit.scheduler().list_logs(request).await?.into_inner().files;
    let name = |file: &v1::LogFile| String::from_utf8_lossy(&file.name).into_owned();
    let chosen = match visit.asked.get("name") {
        "" => files.iter().find(|file| file.size_bytes > 0).or(files.first()),
        wanted => files.iter().find(|file| name(file).trim() == wanted),
    };
    let size = chosen.map_or(0, |file| file.size_bytes);
    let asked_from = visit.asked.parsed("from")?;
    let from = asked_from.unwrap_or(size.saturating_sub(PIECE));
    let piece = match chosen {
        Some(file) if from < size => read(&visit, file, from).await?,
        _ => String::new(),
    };
    let body = html! {
        p .crumbs {
            a .id href={ "/applications/" (id.application) } { (id.application) }
            a .id href={ "/containers/" (id) } { (id) }
        }
        h1 { "Logs" }
        nav .tabs aria-label="Logs" { @for file in files.iter().take(ROWS) {
            a href=(Asked::default().with("name", name(file)))
                aria-current=[(chosen == Some(file)).then_some("page")] {
                (words(&name(file))) " " small { (Bytes(file.size_bytes)) }
            }
        } }
        @if files.len() > ROWS {
            p .lead { "There are more, which " kbd { "heddle logs --list" } " names." }
        }
        .card {
            @if piece.is_empty() { p .empty { "There is nothing here." } }
            @else { pre .log tabindex="0" data-follow[asked_from.is_none()] { (piece) } }
            (parts::pager(&visit.asked, "from", (from, PIECE), size))
        }
    };
    visit.page(Section::Applications, &format!("Logs of {id}"), body)
}

async fn read(visit: &Visit, file: &v1::LogFile, offset: u64) -> Result<String> {
    let (target, name) = (file.container.clone(), file.name.clone());
    let request = v1::ReadLogRequest { target, name, offset, limit: PIECE, follow: false };
    let mut chunks = visit.scheduler().read_log(request).await?.into_inner();
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.message().await? {
        bytes.extend(chunk.data);
    }
    let whole = String::from_utf8_lossy(&bytes).replace('\t', "    ");
    Ok(whole.lines().map(|line| text::line(line) + "\n").collect())
}
