//! Users' bytes as text that is safe to print.

use std::fmt::{self, Write};

/// Shows bytes as written, but for those that would steer a terminal, hide or reorder text, or are
/// not UTF-8. It hides no secret: see [`Rules::show_value`](crate::rules::Rules::show_value).
#[derive(Clone, Copy)]
pub struct Printable<'a>(pub &'a [u8]);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                if is_invisible(c) {
                    write!(f, "{}", c.escape_default())
                } else {
                    f.write_char(c)
                }?;
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

/// Combining marks and joiners are not among these: many scripts are spelled with them.
fn is_invisible(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{a0}' | '\u{ad}' | '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}')
        || matches!(c, '\u{2028}'..='\u{202f}' | '\u{2060}'..='\u{206f}' | '\u{feff}')
}
