//! Each target on its seeds, on a few mutations of them, and on what fuzzing has found.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::{link, mcp, storage, text, wire};

/// Returns how many of the seeds got past the parser.
fn exercise(name: &str, seeds: &[Vec<u8>], run: fn(&[u8]) -> bool) -> usize {
    let found = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/found")).unwrap();
    for path in found.map(|file| file.unwrap().path()) {
        if path.file_name().unwrap().to_string_lossy().starts_with(name) {
            println!("{}", path.display());
            run(&std::fs::read(path).unwrap());
        }
    }
    let mut random = SmallRng::seed_from_u64(1);
    for seed in seeds.iter().cycle().take(seeds.len().max(400)) {
        let mut input = seed.clone();
        input[random.random_range(..seed.len())] ^= 1 << random.random_range(..8_u8);
        run(&input);
    }
    seeds.iter().filter(|seed| run(seed)).count()
}

#[test]
fn wire_inputs_get_past_the_seal() {
    let seeds = wire::seeds();
    assert!(exercise("wire", &seeds, wire::run) > 100);
    // The planner's grant gets another word as its nonce, and the worker's grant and the envelope follow it.
    let mut changed = seeds.into_iter().find(|seed| seed.len() < 400 && wire::run(seed)).unwrap();
    let nonce = changed.windows(3).position(|bytes| bytes == [0x50, 0xfe, 14]).unwrap() + 2;
    changed[nonce] -= 1;
    assert!(wire::run(&changed));
}

#[test]
fn storage_inputs_get_past_the_checksums() {
    exercise("storage", &storage::seeds(), storage::run);
    // A bit of the first entry's time, with and without new checksums, and with no index.
    assert!(storage::run(&[5, 3, 9, 0, 1]));
    assert!(!storage::run(&[4, 3, 9, 0, 1]));
}

#[test]
fn text_seeds_are_all_valid() {
    let seeds = text::seeds();
    assert_eq!(exercise("text", &seeds, text::run), seeds.len());
}

#[test]
fn link_seeds_are_all_valid() {
    let seeds = link::seeds();
    assert_eq!(exercise("link", &seeds, link::run), seeds.len());
}

#[test]
fn mcp_seeds_are_all_valid() {
    let seeds = mcp::seeds();
    assert_eq!(exercise("mcp", &seeds, mcp::run), seeds.len());
}
