//! The entry point of the `nightdesk` binary. The `cli` module parses and runs the command.

mod cli;

fn main() -> std::process::ExitCode {
    cli::run()
}
