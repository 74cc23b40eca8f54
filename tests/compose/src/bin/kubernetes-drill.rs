fn main() -> std::process::ExitCode {
    raftsman_compose_drill::kubernetes::main()
}
