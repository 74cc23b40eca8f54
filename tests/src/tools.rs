//! The programs that tests need. A test that lacks one fails, and never passes by returning early.

use std::process::Command;

/// Panics, naming the program, unless this trial run of it succeeds.
#[track_caller]
pub fn require(trial: &str) {
    let mut words = trial.split(' ');
    let program = words.next().unwrap();
    let problem = match Command::new(program).args(words).output() {
        Ok(run) if run.status.success() => return,
        Ok(run) => format!("{}: {}", run.status, String::from_utf8_lossy(&run.stderr).trim()),
        Err(error) => error.to_string(),
    };
    panic!("this test needs {program}, and `{trial}` failed: {problem}\ndocs/testing.md lists what the tests need.");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "this test needs raftsman-no-such-tool")]
    fn a_missing_program_is_named() {
        require("raftsman-no-such-tool --version");
    }

    #[test]
    #[should_panic(expected = "this test needs false")]
    fn a_program_that_does_not_work_is_named() {
        require("false");
    }
}
