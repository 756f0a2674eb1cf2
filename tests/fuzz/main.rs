//! The target that `FUZZ_TARGET` names, under libFuzzer. With `FUZZ_SEEDS` it only writes every target's seeds there.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, io, process};

use stylus_tests::fuzz::{Meter, TARGETS, Target};

#[global_allocator]
static METER: Meter = Meter;
static TARGET: LazyLock<&Target> = LazyLock::new(|| Target::named(&env::var("FUZZ_TARGET").unwrap_or_default()));

fn write_seeds(corpus: &Path) -> io::Result<()> {
    for target in &TARGETS {
        let folder = corpus.join(target.name);
        fs::create_dir_all(&folder)?;
        (0..)
            .zip((target.seeds)())
            .try_for_each(|(number, seed)| fs::write(folder.join(format!("seed-{number}")), seed))?;
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(
    init: if let Some(corpus) = env::var_os("FUZZ_SEEDS") {
        write_seeds(corpus.as_ref()).expect("cannot write the seeds");
        process::exit(0);
    },
    |input: &[u8]| {
        TARGET.check(input);
    }
);
