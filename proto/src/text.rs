//! Keeps tenants' text as text, wherever it is shown.

/// `text` on one line, with every character that could move a cursor, change a colour or
/// reorder its neighbours spelled as an escape.
pub fn line(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// At most `limit` characters of `text`, with the last one `…` if any were left out.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.chars().nth(limit) {
        None => text.to_owned(),
        Some(_) => text.chars().take(limit.saturating_sub(1)).chain(['…']).collect(),
    }
}

/// A command's words as a record keeps them: valid UTF-8, and about `limit` characters in all.
pub fn words<W: AsRef<[u8]>>(command: impl IntoIterator<Item = W>, limit: usize) -> Vec<String> {
    let mut room = limit;
    let fit = |word: W| {
        let word = (room > 0).then(|| shorten(&String::from_utf8_lossy(word.as_ref()), room))?;
        room = room.saturating_sub(word.chars().count() + 1);
        Some(word)
    };
    command.into_iter().map_while(fit).collect()
}
