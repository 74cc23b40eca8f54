//! The Kubernetes drill, which installs the Helm chart into three real kubelets. It needs root and a Docker engine:
//!
//! ```text
//! cargo build --workspace && target/debug/kubernetes-drill [NAME]...
//! ```
//!
//! It runs itself again in namespaces of its own. So Kubernetes has a network with no way out, and all of its processes
//! and mounts end with the drill.

mod machine;
mod outside;
mod release;
mod restarts;
mod values;

use std::env;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, ensure};

use self::machine::INSIDE;
use crate::docker::Engine;
use crate::{DID_NOT_RUN, wait};

type Part = (&'static str, fn(&Path) -> anyhow::Result<()>);

/// Each is given a directory for its files.
const PARTS: [Part; 4] = [
    ("values", values::lint_and_refuse),
    ("restarts", restarts::roll_evict_and_kill),
    ("secured", outside::through_node_ports),
    ("load-balancer", outside::through_a_load_balancer),
];

pub fn main() -> ExitCode {
    let inside = env::var_os(INSIDE);
    let prepared = chosen_parts().and_then(|parts| machine::check().map(|()| parts));
    let outcome = match (prepared, &inside) {
        (Ok(parts), Some(directory)) => run(&parts, Path::new(directory)),
        (prepared, _) => match prepared.and_then(|_| Engine::find()) {
            Ok(engine) => machine::run_inside(&engine),
            Err(error) => {
                eprintln!("The Kubernetes drill did not run: {error:#}");
                return ExitCode::from(DID_NOT_RUN);
            }
        },
    };
    outcome.map_or_else(
        |error| {
            eprintln!("The Kubernetes drill failed: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn chosen_parts() -> anyhow::Result<Vec<Part>> {
    let (wanted, known) = (Vec::from_iter(env::args().skip(1)), PARTS.map(|(name, _)| name));
    for name in &wanted {
        ensure!(known.contains(&name.as_str()), "it has no part {name:?}, only {}", known.join(", "));
    }
    Ok(PARTS.into_iter().filter(|(part, _)| wanted.is_empty() || wanted.iter().any(|name| name == part)).collect())
}

fn run(parts: &[Part], directory: &Path) -> anyhow::Result<()> {
    wait::give_up_on_signal()?;
    machine::start_kubernetes(directory)?;
    for (name, part) in parts {
        println!("{name}");
        let started = Instant::now();
        part(directory).inspect_err(|_| release::print_state(name)).context(*name)?;
        println!("  passed in {:.0?}", started.elapsed());
    }
    println!("The Kubernetes drill passed: {} of its {} parts ran.", parts.len(), PARTS.len());
    Ok(())
}
