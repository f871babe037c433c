//! A worker, whose every item is a list of steps. It follows `docs/reference/workers.md` alone.

use std::fs::File;
use std::io::{self, Read, Write};
use std::process::Command;
use std::{mem, thread};

use anyhow::{Context, Result};

use crate::{Args, mark, memory::Memory, take};

/// `marks` is the file for the step `mark`.
pub fn serve(memory: &mut Memory, marks: &str) -> Result<()> {
    let (mut from, mut to) = (File::open("/dev/fd/3")?, File::create("/dev/fd/4")?);
    send(&mut to, &["ready", "version", "1"])?;
    loop {
        let body = field(&mut from)?;
        let mut body = &body[..];
        let fields = std::iter::from_fn(|| field(&mut body).ok()).map(String::from_utf8);
        let fields = fields.collect::<Result<Vec<_>, _>>()?;
        let all = |name| fields[1..].chunks(2).filter(move |it| it[0] == name).map(|it| &*it[1]);
        if fields[0] == "exit" {
            eprintln!("told to exit: {}", all("reason").collect::<String>());
            return Ok(());
        }
        let (mut ok, mut cached) = ("1", "0");
        for step in all("item").next().context("no item")?.split(' ') {
            let (name, args) = step.split_once('=').unwrap_or((step, ""));
            let mut args = Args(args.split(','));
            match name {
                "fail" => ok = "0",
                "mark" => {
                    let first = |name| all(name).next().unwrap_or_default();
                    mark(marks, ["", first("index"), first("attempt")])?;
                }
                "cached" => cached = "1",
                "say" => to.write_all(args.text()?.as_bytes())?,
                "show" => println!("{}", all(args.text()?).collect::<Vec<_>>().join(" ")),
                "sh" => drop(
                    Command::new("sh").args(["-c", &args.0.collect::<Vec<_>>().join(" ")]).status(),
                ),
                "child" => drop(Command::new("sleep").arg("300").spawn()),
                "open" => (0..args.parse()?).for_each(|_: u32| mem::forget(File::open("/"))),
                "park" => (0..args.parse()?).for_each(|_: u32| drop(thread::spawn(thread::park))),
                _ => take(name, args, memory)?,
            }
        }
        io::stdout().flush()?;
        send(&mut to, &["done", "ok", ok, "cached", cached])?;
    }
}

/// A frame has the same shape as a field.
fn field(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn send(to: &mut File, fields: &[&str]) -> io::Result<()> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    to.write_all(&sized(&fields.iter().flat_map(|it| sized(it.as_bytes())).collect::<Vec<_>>()))
}
