#![no_main]

use sealwire_fuzz::{mcp, plant};

libfuzzer_sys::fuzz_target!(init: plant(mcp::seeds()), |input: &[u8]| {
    mcp::run(input);
});
