//! Asking the controller for changes in a client's name, and within its quota of them.

use raftsman_decisions::{Cause, Refusal};
use raftsman_metadata::{Action, Author};
use raftsman_peer::operations::RemoteOperation;

use crate::caller::Call;

type Outcome<O> = Result<<O as raftsman_decisions::Operation>::Reply, Refusal>;

impl Call<'_> {
    pub(crate) fn author(&self) -> Author {
        Author { principal: self.identity.principal.as_str().to_owned(), host: self.identity.host.to_canonical() }
    }

    pub(crate) async fn submit<O: RemoteOperation>(&self, operation: O) -> Outcome<O> {
        self.cluster.submit_for(Some(self.author()), operation).await
    }

    /// Submits operations one after another. Once one finds no quorum, the rest fail without a wait of their own.
    pub(crate) async fn submit_each<O: RemoteOperation>(&self, operations: Vec<Result<O, Refusal>>) -> Vec<Outcome<O>> {
        one_by_one(operations, |operation| self.submit(operation)).await
    }

    /// As [`Self::submit_each`], for operations that each create or delete a number of partitions (KIP-599). A client
    /// that is over its quota is refused if it knows that error, which it does from version `first_strict`.
    pub(crate) async fn submit_mutations<O: RemoteOperation>(
        &self,
        first_strict: i16,
        operations: Vec<Result<O, Refusal>>,
        partitions: impl Fn(&O) -> usize + Sync,
    ) -> Vec<Outcome<O>> {
        let (is_strict, quotas, partitions) = (self.version >= first_strict, &self.quotas, &partitions);
        one_by_one(operations, |operation| async move {
            let cost = partitions(&operation);
            if is_strict && cost > 0 && quotas.refuses_mutations() {
                return Err(Cause::Throttled.because("the client is over its controller_mutation_rate"));
            }
            let reply = self.submit(operation).await?;
            if is_strict {
                quotas.owe_for_mutations(cost)
            } else {
                quotas.pay_for_mutations(cost)
            }
            Ok(reply)
        })
        .await
    }

    /// Adds what this broker has done for the caller to the audit trail.
    pub(crate) async fn audit(&self, actions: Vec<Action>) {
        self.cluster.controller.audit(&self.author(), actions).await;
    }
}

async fn one_by_one<O, R, F: Future<Output = Result<R, Refusal>>>(
    operations: Vec<Result<O, Refusal>>,
    submit: impl Fn(O) -> F,
) -> Vec<Result<R, Refusal>> {
    let (mut outcomes, mut no_quorum) = (Vec::new(), None);
    for operation in operations {
        let outcome = match (operation, no_quorum.clone()) {
            (Err(refusal), _) | (_, Some(refusal)) => Err(refusal),
            (Ok(operation), None) => submit(operation).await,
        };
        no_quorum =
            no_quorum.or_else(|| outcome.as_ref().err().filter(|refusal| refusal.cause == Cause::Unavailable).cloned());
        outcomes.push(outcome);
    }
    outcomes
}
