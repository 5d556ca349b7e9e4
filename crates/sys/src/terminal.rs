//! The terminal that prompts use.

use std::fs::File;
use std::io::{self, Read};

use nix::sys::termios::{LocalFlags, SetArg, SpecialCharacterIndices, tcgetattr, tcsetattr};
use zeroize::Zeroizing;

/// Swallows whatever was pasted beyond the line that a prompt has read, so that the shell does not
/// run it. Returns whether there was any.
pub fn discard_pasted_lines() -> io::Result<bool> {
    let mut terminal = File::open("/dev/tty")?;
    let usual = tcgetattr(&terminal)?;
    let mut silent = usual.clone();
    silent.local_flags.remove(LocalFlags::ECHO | LocalFlags::ICANON);
    // A read ends after a tenth of a second of silence.
    silent.control_chars[SpecialCharacterIndices::VMIN as usize] = 0;
    silent.control_chars[SpecialCharacterIndices::VTIME as usize] = 1;
    tcsetattr(&terminal, SetArg::TCSANOW, &silent)?;
    let mut rest = Zeroizing::new(Vec::new());
    let read = terminal.read_to_end(&mut rest);
    tcsetattr(&terminal, SetArg::TCSANOW, &usual)?;
    read.map(|_| !rest.trim_ascii().is_empty())
}
