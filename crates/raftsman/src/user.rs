//! `raftsman user`: who can log in.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use raftsman_rpc::admin::user_service_client::UserServiceClient;
use raftsman_rpc::admin::{
    CreateUserRequest, DeleteUserRequest, ListUsersRequest, MAX_MESSAGE_BYTES, SetPasswordRequest, User,
};
use raftsman_security::read_password;
use tonic::Code;

use crate::admin_client::{self, AdminClient, Channel, Refusal};
use crate::output::{Output, commas, table};

const CHECK: &str = "raftsman user list";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    admin: admin_client::Args,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create a user, who can log in by PLAIN and by both SCRAM mechanisms
    Create(NewLogin),
    /// List the users
    List,
    /// Give a user a new password. Connections that are logged in stay
    SetPassword {
        #[command(flatten)]
        login: NewLogin,
        /// Create the user if there is none
        #[arg(long)]
        create: bool,
    },
    /// Delete a user, and end its connections. Its ACLs stay
    Delete {
        /// Without `User:`
        name: String,
    },
}

#[derive(clap::Args)]
struct NewLogin {
    /// Without `User:`
    name: String,
    /// A file that holds the new password, or - for standard input [default: a prompt]
    #[arg(long, value_name = "FILE")]
    new_password_file: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (admin, output) = (&mut AdminClient::new(args.admin)?, args.output);
    let outcome = match args.command {
        Command::Create(login) => create(admin, output, &login.name, login.password()?).await,
        Command::List => list(admin, output).await,
        Command::SetPassword { login, create: may_create } => {
            let password = login.password()?;
            match set_password(admin, output, &login.name, password.clone()).await {
                Err(error) if may_create && Refusal::is(&error, Code::NotFound) => {
                    create(admin, output, &login.name, password).await
                }
                outcome => outcome,
            }
        }
        Command::Delete { name } => delete(admin, output, name).await,
    };
    outcome.map_err(|error| match error {
        _ if Refusal::is(&error, Code::NotFound) => anyhow!("{error}\n`{CHECK}` shows the users."),
        _ if Refusal::is(&error, Code::AlreadyExists) => anyhow!("{error}\n`raftsman user set-password` changes it."),
        _ => error,
    })
}

async fn create(admin: &mut AdminClient, output: Output, name: &str, password: String) -> anyhow::Result<()> {
    let request = CreateUserRequest { name: name.to_owned(), password };
    let created = admin.write(CHECK, async |channel| client(channel).create_user(request).await).await?;
    output.result(&created, |_| format!("Created user {name}."))
}

async fn list(admin: &mut AdminClient, output: Output) -> anyhow::Result<()> {
    let listed = admin.read(async |channel| client(channel).list_users(ListUsersRequest {}).await).await?;
    let row = |user: &User| [user.name.clone(), commas(&user.mechanisms)];
    output.result(&listed, |listed| table(["USER", "MECHANISMS"], listed.users.iter().map(row)))
}

async fn set_password(admin: &mut AdminClient, output: Output, name: &str, password: String) -> anyhow::Result<()> {
    let request = SetPasswordRequest { name: name.to_owned(), password };
    let set =
        admin.write("raftsman cluster watch", async |channel| client(channel).set_password(request).await).await?;
    output.result(&set, |_| format!("User {name} has a new password."))
}

async fn delete(admin: &mut AdminClient, output: Output, name: String) -> anyhow::Result<()> {
    let request = DeleteUserRequest { name: name.clone() };
    let deleted = admin.write(CHECK, async |channel| client(channel).delete_user(request).await).await?;
    output.result(&deleted, |_| format!("Deleted user {name}."))
}

impl NewLogin {
    fn password(&self) -> anyhow::Result<String> {
        if let Some(path) = &self.new_password_file {
            let source = if path == "-" { Path::new("/dev/stdin") } else { path };
            return read_password(source).with_context(|| format!("cannot use the password in {}", source.display()));
        }
        ensure!(
            io::stdin().is_terminal(),
            "there is no terminal to ask for the new password\nGive --new-password-file."
        );
        let ask = |prompt: &str| rpassword::prompt_password(prompt).context("cannot read the password");
        let password = ask(&format!("New password of {}: ", self.name))?;
        ensure!(ask("Once more: ")? == password, "the two passwords differ, so nothing was changed");
        Ok(password)
    }
}

fn client(channel: Channel) -> UserServiceClient<Channel> {
    UserServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}
