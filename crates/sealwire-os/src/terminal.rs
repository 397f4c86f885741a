//! The terminal of the person who ran this process.

use std::fs::File;
use std::io;

/// Opens it for reading, wherever standard input comes from. Fails if there is none.
pub fn open() -> io::Result<File> {
    File::open("/dev/tty")
}
