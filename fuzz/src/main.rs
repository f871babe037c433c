//! One target under libFuzzer. `cargo xtask fuzz` builds and runs it.
#![no_main]

use std::{env, fs, process, sync::LazyLock};

use heddle_fuzz::{TARGETS, Target};

/// The one that `HEDDLE_FUZZ` names. Without that, it lists them all.
static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("HEDDLE_FUZZ").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        process::exit((!name.is_empty()).into())
    })
});

/// Puts the seeds in the corpus, which is in the current directory.
fn sow() {
    for (number, seed) in (CHOSEN.seeds)().iter().enumerate() {
        fs::create_dir_all("corpus")
            .and_then(|()| fs::write(format!("corpus/seed-{number}"), seed))
            .expect("the corpus can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| {
    (CHOSEN.check)(input);
});
