//! Calls the gRPC admin API on whichever node of a list is fit to answer.

mod channel;
mod probe;
mod status;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{anyhow, bail};
use raftsman_metadata::Address;
use raftsman_rpc::admin::WARNING_HEADER;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::metadata::MetadataMap;
use tonic::transport::Endpoint;
use tonic::{Code, Response, Status};

use self::channel::Authorization;
pub(crate) use self::channel::Channel;
use self::probe::{Node, ProbeError, probe};
pub(crate) use self::status::Refusal;
use self::status::{cause, outcome_is_unknown, within};
use crate::client_security::{Credentials, LoginArgs, TlsArgs, Transport, cannot_connect};
use crate::{arguments, output};

/// The admin addresses of `raftsman dev`.
pub(crate) const DEV_ADDRESSES: &str = "127.0.0.1:9644,127.0.0.1:9645,127.0.0.1:9646";
/// How long a node has to answer before the next is asked too. A working one needs a few milliseconds.
const HEAD_START: Duration = Duration::from_millis(250);
/// A call may take longer than a node waits for an election, so that the node's own error arrives first.
const CALL_TIMEOUT: Duration = Duration::from_secs(45);
/// A long call has no timeout, so only pings tell of a node that is gone. They must outlast a busy node's pause.
const LONG_CALL_SILENCE: Duration = Duration::from_secs(30);

/// Where the admin API is, and how to get in.
#[derive(Default, clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// Admin addresses of one or more nodes
    #[arg(long, global = true, env = "RAFTSMAN_ADMIN", value_name = "HOST:PORT,...", value_delimiter = ',')]
    #[arg(value_parser = arguments::address, default_value = DEV_ADDRESSES)]
    admin: Vec<String>,
    #[command(flatten)]
    tls: TlsArgs,
    #[command(flatten)]
    login: LoginArgs,
}

pub(crate) struct AdminClient {
    /// The nodes to try, in the user's order.
    addresses: Vec<String>,
    /// The addresses that have failed the present call, and how.
    failures: BTreeMap<String, String>,
    chosen: Option<Node>,
    /// The warning that came with the last read, if its node saw no quorum.
    staleness: Option<String>,
    warned_of: BTreeSet<String>,
    transport: Transport,
    authorization: Authorization,
}

impl AdminClient {
    pub(crate) fn new(args: Args) -> anyhow::Result<Self> {
        let (transport, file) = args.tls.open()?;
        Self::with_access(args.admin, transport, args.login.read(&file, None)?)
    }

    pub(crate) fn with_access(
        addresses: Vec<String>,
        transport: Transport,
        credentials: Option<Credentials>,
    ) -> anyhow::Result<Self> {
        let authorization = Authorization::new(credentials)?;
        Ok(Self {
            addresses,
            failures: BTreeMap::new(),
            chosen: None,
            staleness: None,
            warned_of: BTreeSet::new(),
            transport,
            authorization,
        })
    }

    /// Adds a node to turn to after those that the user gave.
    pub(crate) fn fall_back_on(&mut self, address: String) {
        if !self.addresses.contains(&address) {
            self.addresses.push(address);
        }
    }

    /// Makes a call that changes nothing, on one node after another until one answers.
    pub(crate) async fn read<T>(
        &mut self,
        call: impl AsyncFn(Channel) -> Result<Response<T>, Status>,
    ) -> anyhow::Result<T> {
        // Earlier failures are forgotten, since a command that runs for long may see every node restart.
        self.failures.clear();
        loop {
            let node = self.node().await?;
            match within(CALL_TIMEOUT, call(node.channel)).await {
                Ok(response) => {
                    self.note_staleness(response.metadata());
                    return Ok(response.into_inner());
                }
                Err(status) if outcome_is_unknown(&status) => self.give_up_on(&node.address, &status),
                Err(status) => {
                    self.note_staleness(status.metadata());
                    return Err(self.refusal(&status));
                }
            }
        }
    }

    /// Why the last read may be out of date, if it may. The user has been warned of it once.
    pub(crate) fn staleness(&self) -> Option<&str> {
        self.staleness.as_deref()
    }

    pub(crate) fn warn_once(&mut self, warning: &str) {
        if self.warned_of.insert(warning.into()) {
            output::warn(warning);
        }
    }

    fn note_staleness(&mut self, headers: &MetadataMap) {
        let warning = headers.get(WARNING_HEADER).and_then(|warning| warning.to_str().ok());
        match (warning, std::mem::replace(&mut self.staleness, warning.map(Into::into))) {
            (Some(warning), _) => {
                self.warn_once(warning);
                // Another node may still see the quorum, unless this one was chosen for want of such a node.
                self.chosen.take_if(|node| node.has_quorum);
            }
            (None, Some(past)) => _ = self.warned_of.remove(&past),
            (None, None) => {}
        }
    }

    /// Makes a change, on one node only: a call that got no answer may have taken effect all the same.
    /// `check` is the command that shows whether it did.
    pub(crate) async fn write<T>(
        &mut self,
        check: &str,
        call: impl AsyncFnOnce(Channel) -> Result<Response<T>, Status>,
    ) -> anyhow::Result<T> {
        let node = self.node().await?;
        within(CALL_TIMEOUT, call(node.channel)).await.map(Response::into_inner).map_err(|status| {
            if !outcome_is_unknown(&status) {
                return self.refusal(&status);
            }
            anyhow!(
                "{}: {}\nThe change may still take effect. Run `raftsman cluster status` to see which nodes are up, \
                 and `{check}` before you try again.",
                node.address,
                cause(&status)
            )
        })
    }

    /// Chooses a node for a call that takes any time, and is made once. The call has a connection of its own, and
    /// leaves this client free for others. `advice` follows the error if the call is broken off.
    pub(crate) async fn long_call<T, F: AsyncFnOnce(Channel) -> Result<Response<T>, Status>>(
        &mut self,
        advice: String,
        call: F,
    ) -> anyhow::Result<impl Future<Output = anyhow::Result<T>> + use<T, F>> {
        let address: Address = self.node().await?.address.parse()?;
        let pinging = |endpoint: Endpoint| {
            endpoint.http2_keep_alive_interval(LONG_CALL_SILENCE).keep_alive_timeout(LONG_CALL_SILENCE)
        };
        let channel = Channel::new(self.transport.connector.channel(&address, pinging), self.authorization.clone());
        let login_hint = self.authorization.hint();
        Ok(async move {
            call(channel).await.map(Response::into_inner).map_err(|status| match outcome_is_unknown(&status) {
                true => anyhow!("{address}: {}\n{advice}", cause(&status)),
                false => Refusal::new(&status, login_hint).into(),
            })
        })
    }

    async fn node(&mut self) -> anyhow::Result<Node> {
        let node = match self.chosen.take() {
            Some(node) => node,
            None => self.choose().await?,
        };
        Ok(self.chosen.insert(node).clone())
    }

    /// The first node that answers and sees a quorum, or failing that, the first that answers.
    async fn choose(&mut self) -> anyhow::Result<Node> {
        let candidates = self.addresses.iter().filter(|address| !self.failures.contains_key(*address));
        let mut unasked = candidates.cloned().collect::<Vec<_>>().into_iter();
        let mut probes = JoinSet::new();
        let (mut without_quorum, mut tls_error) = (None, None);
        loop {
            if let Some(address) = unasked.next() {
                let (transport, authorization) = (self.transport.clone(), self.authorization.clone());
                probes.spawn(async move { (probe(&address, transport, authorization).await, address) });
            }
            let Ok(finished) = timeout(HEAD_START, probes.join_next()).await else { continue };
            match finished.transpose()? {
                Some((Ok(node), _)) if node.has_quorum => return Ok(node),
                Some((Ok(node), _)) => without_quorum = without_quorum.or(Some(node)),
                Some((Err(ProbeError::Failed(status)), _)) if status.code() == Code::Unauthenticated => {
                    return Err(self.refusal(&status));
                }
                Some((Err(ProbeError::Failed(status)), address)) => self.give_up_on(&address, &status),
                Some((Err(ProbeError::Tls(problem)), address)) => {
                    tls_error = tls_error.or(Some(cannot_connect(address, problem)))
                }
                None => break,
            }
        }
        let Some(node) = without_quorum else {
            tls_error.map_or(Ok(()), Err)?;
            bail!(
                "no node answered on the admin API\n  {}\nStart a cluster with `raftsman dev`, or give its admin \
                 addresses in --admin or RAFTSMAN_ADMIN.",
                self.failures.iter().map(|(address, why)| format!("{address}: {why}")).collect::<Vec<_>>().join("\n  ")
            );
        };
        Ok(node)
    }

    fn give_up_on(&mut self, address: &str, status: &Status) {
        self.chosen = None;
        self.failures.insert(address.into(), cause(status));
    }

    fn refusal(&self, status: &Status) -> anyhow::Error {
        Refusal::new(status, self.authorization.hint()).into()
    }
}
