//! The terminal, for as long as `heddle top` has it. However that ends, it is put back.

use std::{io, thread};

use anyhow::{Context, Result};
use crossterm::{
    cursor::{Hide, MoveTo, Show},
    event::{self, Event, KeyCode, KeyEvent, KeyModifiers},
    queue,
    style::{Attribute, Color, Print, SetAttribute, SetForegroundColor},
    terminal::{
        self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen,
        LeaveAlternateScreen,
    },
};
use rustix::{
    process::{self, getpid, kill_current_process_group, kill_process},
    stdio::stdout,
};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::mpsc,
};

use super::screen::{Key, Line, Look, Size};
use crate::console;

/// For a terminal that does not know its own.
const USUAL_SIZE: (u16, u16) = (80, 24);

pub enum Input {
    Key(Key),
    Redraw,
    Quit,
}

pub struct Terminal {
    events: mpsc::Receiver<io::Result<Event>>,
    /// Left alone, each would end the process with the terminal still raw.
    ends: [Signal; 4],
    pause: Signal,
}

impl Terminal {
    pub fn enter() -> Result<Self> {
        let [hangup, interrupt, quit, terminate, pause] =
            [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGTSTP]
                .map(|number| signal(SignalKind::from_raw(number)));
        let (sender, events) = mpsc::channel(16);
        let terminal =
            Self { events, ends: [hangup?, interrupt?, quit?, terminate?], pause: pause? };
        take().context("cannot take over the terminal")?;
        thread::Builder::new()
            .spawn(move || while sender.blocking_send(event::read()).is_ok() {})?;
        Ok(terminal)
    }

    pub async fn input(&mut self) -> Result<Input> {
        let [hangup, interrupt, quit, terminate] = &mut self.ends;
        let event = tokio::select! {
            Some(event) = self.events.recv() => event.context("cannot read the terminal")?,
            _ = self.pause.recv() => {
                give_back();
                kill_process(getpid(), process::Signal::STOP)?;
                return take().map(|()| Input::Redraw);
            }
            _ = hangup.recv() => return Ok(Input::Quit),
            _ = interrupt.recv() => return Ok(Input::Quit),
            _ = quit.recv() => return Ok(Input::Quit),
            _ = terminate.recv() => return Ok(Input::Quit),
        };
        let Event::Key(KeyEvent { code, modifiers, .. }) = event else { return Ok(Input::Redraw) };
        let is_control = modifiers.contains(KeyModifiers::CONTROL);
        Ok(Input::Key(match code {
            KeyCode::Char('c') if is_control => return Ok(Input::Quit),
            KeyCode::Char('z') if is_control => {
                // What the terminal would have done, were it not raw.
                kill_current_process_group(process::Signal::TSTP)?;
                return Ok(Input::Redraw);
            }
            KeyCode::Char(letter) if !is_control => Key::Letter(letter.to_ascii_lowercase()),
            KeyCode::Up => Key::Up,
            KeyCode::Down => Key::Down,
            KeyCode::PageUp => Key::PageUp,
            KeyCode::PageDown => Key::PageDown,
            KeyCode::Home => Key::Home,
            KeyCode::End => Key::End,
            KeyCode::Tab => Key::Tab,
            KeyCode::BackTab => Key::BackTab,
            KeyCode::Enter => Key::Enter,
            KeyCode::Esc => Key::Escape,
            _ => return Ok(Input::Redraw),
        }))
    }

    /// In one write, so that nothing flickers.
    pub fn draw(&self, frame: impl FnOnce(Size) -> Vec<Line>) -> Result<()> {
        let size = terminal::size().ok().filter(|&(columns, rows)| columns > 0 && rows > 0);
        let (columns, rows) = size.unwrap_or(USUAL_SIZE);
        let mut bytes = Vec::new();
        for (row, (look, text)) in
            (0..).zip(frame(Size { columns: columns.into(), rows: rows.into() }))
        {
            queue!(bytes, MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            match look {
                Look::Plain => Ok(()),
                Look::Title => queue!(bytes, SetAttribute(Attribute::Bold)),
                Look::Header => queue!(bytes, SetAttribute(Attribute::Dim)),
                Look::Selected => queue!(bytes, SetAttribute(Attribute::Reverse)),
                Look::Warning => queue!(bytes, SetForegroundColor(Color::DarkRed)),
            }?;
            queue!(bytes, Print(text), SetAttribute(Attribute::Reset))?;
        }
        console::write(stdout(), &bytes)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        give_back();
    }
}

/// With wrapping off, wide characters cannot push one line into the next.
fn take() -> Result<()> {
    terminal::enable_raw_mode()?;
    let mut bytes = Vec::new();
    queue!(bytes, EnterAlternateScreen, DisableLineWrap, Hide)?;
    console::write(stdout(), &bytes)
}

fn give_back() {
    let mut bytes = Vec::new();
    let _ = queue!(bytes, Show, EnableLineWrap, LeaveAlternateScreen);
    let _ = console::write(stdout(), &bytes);
    let _ = terminal::disable_raw_mode();
}
