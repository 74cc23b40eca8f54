//! A few seeds, as a quick check. `.ci/run` runs more.

use std::process::Command;

fn simulate(args: &[&str]) -> String {
    let output =
        Command::new(env!("CARGO_BIN_EXE_raftsman-simulation")).args(args).env_remove("RUST_LOG").output().unwrap();
    let (stdout, stderr) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(output.status.success(), "{stdout}{stderr}");
    stdout
}

#[test]
fn one_seed_gives_one_trace_and_another_seed_another() {
    let traces = ["1", "2", "3"].map(|seed| [(); 2].map(|()| simulate(&["--seed", seed, "--trace"])));
    for [first, second] in &traces {
        assert!(first.contains("FAULT"));
        assert_eq!(first.lines().zip(second.lines()).find(|(one, other)| one != other), None);
    }
    assert_ne!(traces[0][0], traces[1][0]);
}

#[test]
fn backups_are_restored_and_one_seed_gives_one_trace() {
    let traces = [(); 2].map(|()| simulate(&["--seed", "8", "--trace"]));
    assert!(traces[0].contains("restores checked"));
    assert_eq!(traces[0].lines().zip(traces[1].lines()).find(|(one, other)| one != other), None);
}

#[test]
fn mirrors_are_promoted_and_one_seed_gives_one_trace() {
    let traces = ["9", "19", "29", "29"].map(|seed| simulate(&["--seed", seed, "--trace"]));
    assert!(traces.iter().all(|trace| trace.contains("writes after a promotion")));
    assert_eq!(traces[2].lines().zip(traces[3].lines()).find(|(one, other)| one != other), None);
}
