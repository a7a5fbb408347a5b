//! Where a log's bytes come from, and how they become text.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::ProgressBar;
use tempfile::TempPath;

use super::Encoding;
use crate::text::escaped;
use crate::{Error, record};

/// Logs shrink 10- to 50-fold. What expands this many times over is a decompression bomb.
const EXPANSION_MAX: u64 = 1000;
/// Up to here any expansion is harmless.
const EXPANSION_FREE_BYTES: u64 = 64 << 20;
/// Twice what `xz -9` needs. Zstandard's own limit on its window is the same.
const XZ_MEMORY_KIB_MAX: u32 = 128 << 10;

/// One log to read.
#[derive(Clone, Debug)]
pub struct Input {
    pub(super) name: String,
    origin: Origin,
}

#[derive(Clone, Debug)]
enum Origin {
    Path(PathBuf),
    StandardInput,
    Bytes(Arc<[u8]>),
    Copy(Arc<TempPath>),
}

impl Input {
    /// A file, the directory of a traffic record, or `-` for standard input.
    pub fn path(path: impl AsRef<Path>) -> Self {
        match path.as_ref() {
            path if path == Path::new("-") => {
                Self { name: "standard input".into(), origin: Origin::StandardInput }
            }
            path => Self {
                name: escaped(path.as_os_str().as_encoded_bytes()),
                origin: Origin::Path(path.into()),
            },
        }
    }

    /// A log that is already in memory; messages call it `name`.
    pub fn bytes(name: &str, bytes: impl AsRef<[u8]>) -> Self {
        Self { name: escaped(name.as_bytes()), origin: Origin::Bytes(bytes.as_ref().into()) }
    }

    pub(super) fn error(&self, cause: io::Error) -> Error {
        Error::Read { log: self.name.clone(), cause }
    }

    pub(super) fn is_standard_input(&self) -> bool {
        matches!(self.origin, Origin::StandardInput)
    }

    /// The files to read one after the other: a record's segments, or else only this one.
    pub(super) fn parts(&self) -> Result<Vec<Self>, Error> {
        match &self.origin {
            Origin::Path(path) if path.is_dir() => {
                let segments = record::segments_in(path).map_err(|cause| self.error(cause))?;
                if segments.is_empty() {
                    return Err(self.error(io::Error::other(
                        "no traffic record in this directory; name the log files",
                    )));
                }
                Ok(segments.iter().map(|segment| Self::path(&segment.path)).collect())
            }
            _ => Ok(vec![self.clone()]),
        }
    }

    /// The stored size, which a pipe does not have.
    pub(super) fn size(&self) -> Option<u64> {
        let size =
            |path: &Path| path.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
        match &self.origin {
            Origin::Path(path) => size(path),
            Origin::Copy(path) => size(path),
            Origin::Bytes(bytes) => Some(bytes.len() as u64),
            Origin::StandardInput => None,
        }
    }

    /// The same log in a form that can be read again: a pipe is copied to a private temporary file.
    pub(crate) fn repeatable(&self) -> Result<Self, Error> {
        if self.size().is_some() || matches!(&self.origin, Origin::Path(path) if path.is_dir()) {
            return Ok(self.clone());
        }
        let copy = || {
            let mut file = tempfile::NamedTempFile::new()?;
            io::copy(&mut self.stored()?, &mut file)?;
            Ok(Self { name: self.name.clone(), origin: Origin::Copy(file.into_temp_path().into()) })
        };
        copy().map_err(|cause| self.error(cause))
    }

    fn stored(&self) -> io::Result<Box<dyn Read>> {
        Ok(match &self.origin {
            Origin::Path(path) => Box::new(File::open(path)?),
            Origin::Copy(path) => Box::new(File::open(&**path)?),
            Origin::StandardInput => Box::new(io::stdin()),
            Origin::Bytes(bytes) => Box::new(Cursor::new(bytes.clone())),
        })
    }

    /// Whether this is a segment of a record, which may still be being written.
    pub(super) fn is_segment(&self) -> bool {
        matches!(&self.origin, Origin::Path(path) if record::is_segment(path))
    }

    /// The log's text. Its first bytes tell how it is compressed, whatever its name says.
    pub(super) fn text(
        &self,
        encoding: Option<Encoding>,
        progress: &ProgressBar,
    ) -> io::Result<Box<dyn Read>> {
        let consumed = Rc::new(Cell::new(0));
        let mut stored =
            Counted { inner: progress.wrap_read(self.stored()?), bytes: consumed.clone() };
        let mut magic = Vec::new();
        stored.by_ref().take(6).read_to_end(&mut magic)?;
        let stored = BufReader::with_capacity(32 << 10, Cursor::new(magic.clone()).chain(stored));
        let inner: Box<dyn Read> = match magic[..] {
            [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(stored)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Box::new(zstd::Decoder::with_buffer(stored)?)
            }
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => {
                Box::new(bzip2::bufread::MultiBzDecoder::new(stored))
            }
            [0xfd, b'7', b'z', b'X', b'Z', 0] => {
                Box::new(lzma_rust2::XzReader::new_mem_limit(stored, true, XZ_MEMORY_KIB_MAX))
            }
            [b'P', b'K', 3, 4, ..] => {
                return Err(io::Error::other(
                    "this is a zip archive or a workbook; unpack it, or save it as CSV",
                ));
            }
            _ => Box::new(stored),
        };
        let expanded = Expanded { inner, consumed, produced: 0 };
        // Decoding UTF-8 would hide bad bytes behind replacement characters.
        let encoding = encoding.map(|Encoding(it)| it).filter(|&it| it != encoding_rs::UTF_8);
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(encoding).bom_override(true).utf8_passthru(encoding.is_none());
        Ok(Box::new(decoder.strip_bom(true).build(expanded)))
    }
}

struct Counted<R> {
    inner: R,
    bytes: Rc<Cell<u64>>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|&read| self.bytes.update(|bytes| bytes + read as u64))
    }
}

/// Holds a decompressor to [`EXPANSION_MAX`].
struct Expanded {
    inner: Box<dyn Read>,
    consumed: Rc<Cell<u64>>,
    produced: u64,
}

impl Read for Expanded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.produced
            > EXPANSION_FREE_BYTES.max(self.consumed.get().saturating_mul(EXPANSION_MAX))
        {
            let cause = format!(
                "it expands more than {EXPANSION_MAX}-fold; if it is a log, decompress it first"
            );
            return Err(io::Error::other(cause));
        }
        match self.inner.read(buffer) {
            Ok(read) => {
                self.produced += read as u64;
                Ok(read)
            }
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(io::Error::new(error.kind(), "the compressed data is cut short"))
            }
            Err(error) => Err(error),
        }
    }
}
