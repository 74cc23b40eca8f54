//! The compose drill. It needs a Docker engine, so `cargo test` leaves it out:
//!
//! ```text
//! cargo build --workspace && target/debug/compose-drill [--secured] [NAME]...
//! ```
//!
//! It makes an image of the `raftsman` beside it, and has its own project, image and ports, so it can run next to a
//! cluster that `docker compose up` started.

mod admin;
mod cluster;
mod docker;
mod drills;
mod group;
mod traffic;
mod wait;

use std::env;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, ensure};

use crate::cluster::{COMBINED, Cluster, SECURED};
use crate::docker::Engine;
use crate::drills::{DRILLS, Drill};

/// The exit status that tells "did not run" from a failure, and above all from a pass.
const DID_NOT_RUN: u8 = 2;

fn main() -> ExitCode {
    let prepared = chosen_drills().and_then(|drills| Ok((drills, Engine::find()?)));
    let (drills, engine) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => {
            eprintln!("The compose drill did not run: {error:#}");
            return ExitCode::from(DID_NOT_RUN);
        }
    };
    match run(&drills, &engine) {
        Ok(()) => {
            println!("The compose drill passed: {} of its {} parts ran.", drills.len(), DRILLS.len());
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("The compose drill failed: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// The drills that the arguments name. With `--secured`, those of `docker-compose.yml` run on `deploy/secured.yml`.
fn chosen_drills() -> anyhow::Result<Vec<Drill>> {
    let (secured, wanted): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|word| word == "--secured");
    let mut drills = DRILLS.to_vec();
    if !secured.is_empty() {
        drills.retain(|drill| drill.layout == COMBINED);
        drills.iter_mut().for_each(|drill| drill.layout = SECURED);
    }
    let known: Vec<&str> = drills.iter().map(|drill| drill.name).collect();
    for name in &wanted {
        ensure!(known.contains(&name.as_str()), "it has no part {name:?}, only {}", known.join(", "));
    }
    drills.retain(|drill| wanted.is_empty() || wanted.iter().any(|name| name == drill.name));
    Ok(drills)
}

fn run(drills: &[Drill], engine: &Engine) -> anyhow::Result<()> {
    wait::give_up_on_signal()?;
    let _image = engine.build_image(&env::current_exe()?.with_file_name("raftsman"))?;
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
