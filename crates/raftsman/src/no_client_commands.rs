//! What a build without librdkafka has in place of `produce`, `consume` and `bench`.

use std::ffi::OsString;

use anyhow::bail;

/// Any arguments are taken, `--help` too, so that every use gets the same explanation.
#[derive(clap::Args)]
#[command(disable_help_flag = true, after_help = EXPLANATION)]
pub(crate) struct Args {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    _ignored: Vec<OsString>,
}

const EXPLANATION: &str = "this build was made with --no-default-features, which leaves out `produce`, `consume` and \
                           `bench`\nThe default build has them: `cargo build --release`. Any Kafka client works too.";

pub(crate) fn run(_: Args) -> anyhow::Result<()> {
    bail!(EXPLANATION)
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, Command, FromArgMatches};

    use super::*;

    #[test]
    fn any_arguments_get_the_explanation() {
        for line in ["produce", "produce --help", "produce t --count 3 -X acks=1", "produce -n 3 t"] {
            let matches = Args::augment_args(Command::default()).try_get_matches_from(line.split(' ')).unwrap();
            let error = run(Args::from_arg_matches(&matches).unwrap()).unwrap_err();
            assert!(error.to_string().contains("The default build has them"), "{line}");
        }
    }
}
