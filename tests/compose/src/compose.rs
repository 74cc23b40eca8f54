//! The compose drill. It needs a Docker engine, so `cargo test` leaves it out:
//!
//! ```text
//! cargo build --workspace && target/debug/compose-drill [--secured] [NAME]...
//! ```
//!
//! It makes an image of the `raftsman` beside it, and has its own project, image and ports, so it can run next to a
//! cluster that `docker compose up` started.

use std::env;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, ensure};

use crate::cluster::{COMBINED, Cluster, SECURED};
use crate::docker::Engine;
use crate::drills::{DRILLS, Drill};
use crate::{DID_NOT_RUN, single, wait};

pub fn main() -> ExitCode {
    let prepared = chosen_drills().and_then(|chosen| Ok((chosen, Engine::find()?)));
    let ((drills, has_single), engine) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => {
            eprintln!("The compose drill did not run: {error:#}");
            return ExitCode::from(DID_NOT_RUN);
        }
    };
    match run(&drills, has_single, &engine) {
        Ok(()) => {
            let ran = drills.len() + usize::from(has_single);
            println!("The compose drill passed: {ran} of its {} parts ran.", DRILLS.len() + 1);
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("The compose drill failed: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// The drills that the arguments name, and whether they name that of a single container. With `--secured`, those of
/// `docker-compose.yml` run on `deploy/secured.yml`.
fn chosen_drills() -> anyhow::Result<(Vec<Drill>, bool)> {
    let (secured, wanted): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|word| word == "--secured");
    let mut drills = DRILLS.to_vec();
    if !secured.is_empty() {
        drills.retain(|drill| drill.layout == COMBINED);
        drills.iter_mut().for_each(|drill| drill.layout = SECURED);
    }
    let known: Vec<&str> =
        drills.iter().map(|drill| drill.name).chain(secured.is_empty().then_some(single::NAME)).collect();
    for name in &wanted {
        ensure!(known.contains(&name.as_str()), "it has no part {name:?}, only {}", known.join(", "));
    }
    let is_wanted = |part: &str| wanted.is_empty() || wanted.iter().any(|name| name == part);
    drills.retain(|drill| is_wanted(drill.name));
    Ok((drills, secured.is_empty() && is_wanted(single::NAME)))
}

fn run(drills: &[Drill], has_single: bool, engine: &Engine) -> anyhow::Result<()> {
    wait::give_up_on_signal()?;
    let _image = engine.build_image(&env::current_exe()?.with_file_name("raftsman"))?;
    if has_single {
        println!("{}", single::NAME);
        single::run().context(single::NAME)?;
    }
    for drill in drills {
        println!("{}", drill.name);
        let started = Instant::now();
        let cluster = Cluster::new(engine, drill.layout)?;
        let outcome = cluster.up().and_then(|()| (drill.run)(&cluster));
        outcome.inspect_err(|_| cluster.print_logs()).context(drill.name)?;
        println!("  passed in {:.0?}", started.elapsed());
    }
    Ok(())
}
