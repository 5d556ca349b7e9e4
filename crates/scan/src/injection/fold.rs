//! Makes alike the characters that read alike: cases, accents, fonts, look-alikes from other
//! scripts and digits used as letters. The vocabulary is folded the same way, so it works in any script.

use unicode_normalization::char::{decompose_compatible, is_combining_mark};

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// A letter of the Latin alphabet, from 0 for `a`.
    Latin(u8),
    /// A letter of another alphabet.
    Letter(char),
    /// A character of a script in which a word may begin anywhere.
    Syllable(char),
    /// An accent, which is passed over.
    Mark,
    Space,
    /// Ends a clause.
    Pause,
    /// Ends a sentence if a space follows.
    Stop,
}

/// Each Latin letter, followed by what is read as it. `l`, `I` and `1` cannot be told apart.
const ALIKE: &str = "a4@аαɑᴀ bвβʙь cсϲᴄ dԁᴅđ e3еεᴇє fꜰ gɡɢ hнһʜ il1іιıɪʟӏł jјᴊ kкκᴋ mмμᴍ \
    nηɴոп o0оοᴏøօ pрρᴘ qԛ rʀг s5$ѕꜱß t7тτᴛ uυᴜս vνᴠѵ wԝωᴡ xхχ yуγʏ";

pub fn unit(c: char) -> Unit {
    match c {
        _ if is_combining_mark(c) => return Unit::Mark,
        '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' => {
            return Unit::Syllable(c);
        }
        // Letters in filled circles and squares, and the letters of flags.
        '\u{1f150}'..='\u{1f169}' | '\u{1f170}'..='\u{1f189}' => {
            return unit(char::from(b'a' + (c as u8 - 0x50) % 32));
        }
        '\u{1f1e6}'..='\u{1f1ff}' => return unit(char::from(b'a' + (c as u8 - 0xe6))),
        _ => {}
    }
    let mut base = None;
    decompose_compatible(c, |part| _ = base.get_or_insert(part));
    let base = base.unwrap_or(c).to_lowercase().next().unwrap_or(c);
    let alike = ALIKE.find(base).and_then(|at| ALIKE[..at + base.len_utf8()].rsplit(' ').next());
    match alike.and_then(|alike| alike.chars().next()).unwrap_or(base) {
        letter @ 'a'..='z' => Unit::Latin(letter as u8 - b'a'),
        '.' | '!' | '?' | '。' | '।' | '؟' => Unit::Stop,
        letter if letter.is_alphanumeric() => Unit::Letter(letter),
        ' ' | '\t' | '\r' | '-' | '_' | '\'' | '’' | '/' | '+' => Unit::Space,
        _ => Unit::Pause,
    }
}
