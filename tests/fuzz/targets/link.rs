#![no_main]

use sealwire_fuzz::{link, plant};

libfuzzer_sys::fuzz_target!(init: plant(link::seeds()), |input: &[u8]| {
    link::run(input);
});
