#![no_main]

use raftsman_parsers::recovery::{check, seeds};

libfuzzer_sys::fuzz_target!(init: raftsman_fuzz::sow(&seeds()), |input: &[u8]| check(input));
