//! Text cut into lines, in a buffer of bounded size.

use std::io::{self, Read};

/// Far above the 8 KiB that web servers allow a request line. A longer line is skipped.
pub(super) const LINE_BYTES_MAX: usize = 1 << 20;
/// What runs this long without a line end is not a log, and reading on would only waste time.
const UNBROKEN_BYTES_MAX: usize = 16 << 20;
/// Small enough to stay in the processor's cache between the read and the parse.
const CHUNK_BYTES: usize = 128 << 10;

pub(super) enum Line<'a> {
    Text(&'a [u8]),
    TooLong,
}

/// Lines that end in LF, CRLF or CR.
pub(super) struct Lines {
    text: Box<dyn Read>,
    buffer: Vec<u8>,
    /// `buffer[start..end]` is read but not yet handed out.
    start: usize,
    end: usize,
    after_cr: bool,
    at_end: bool,
    /// An error met while looking ahead, which waits for the lines before it.
    failure: Option<io::Error>,
}

impl Lines {
    pub fn new(text: Box<dyn Read>) -> Self {
        Self {
            text,
            buffer: vec![0; CHUNK_BYTES],
            start: 0,
            end: 0,
            after_cr: false,
            at_end: false,
            failure: None,
        }
    }

    /// The start of the text, before any line is taken.
    pub fn head(&mut self) -> &[u8] {
        while self.end < CHUNK_BYTES && !self.at_end && self.failure.is_none() {
            self.failure = self.refill().err();
        }
        &self.buffer[..self.end]
    }

    #[inline]
    pub fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        let (mut searched, mut discarded) = (0, 0);
        let line = loop {
            let from = self.start + searched;
            if let Some(found) = memchr::memchr2(b'\n', b'\r', &self.buffer[from..self.end]) {
                let line = self.start..from + found;
                let is_cr = self.buffer[line.end] == b'\r';
                self.start = line.end + 1;
                if std::mem::replace(&mut self.after_cr, is_cr)
                    && !is_cr
                    && line.len() + discarded == 0
                {
                    continue;
                }
                break line;
            }
            searched = self.end - self.start;
            if self.at_end {
                if searched + discarded == 0 {
                    return Ok(None);
                }
                break std::mem::replace(&mut self.start, self.end)..self.end;
            }
            if searched > LINE_BYTES_MAX {
                discarded += std::mem::take(&mut searched);
                self.start = self.end;
                if discarded > UNBROKEN_BYTES_MAX {
                    let cause = format!(
                        "no line ends within {} MiB; this is not a log",
                        UNBROKEN_BYTES_MAX >> 20
                    );
                    return Err(io::Error::other(cause));
                }
            }
            self.refill()?;
        };
        Ok(Some(if line.len() + discarded > LINE_BYTES_MAX {
            Line::TooLong
        } else {
            Line::Text(&self.buffer[line])
        }))
    }

    fn refill(&mut self) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.end == self.buffer.len() {
            self.buffer.resize(self.end + CHUNK_BYTES, 0);
        }
        match self.text.read(&mut self.buffer[self.end..]) {
            Ok(0) => self.at_end = true,
            Ok(read) => self.end += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
