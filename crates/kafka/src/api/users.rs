//! Users' SCRAM credentials. The client salts the password, which so never reaches a node.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse, DescribeUserScramCredentialsRequest,
    DescribeUserScramCredentialsResponse,
};
use raftsman_decisions::{AlterUser, Cause, Refusal, UserEdit};
use raftsman_metadata::{Credential, Scram};
use raftsman_security::credential_from_salted;

use crate::caller::Call;
use crate::translate::{distinct, repeats, status, text};

/// What one request asks for one user.
#[derive(Default)]
struct RequestedChanges<'a> {
    removals: Vec<i8>,
    additions: Vec<&'a ScramCredentialUpsertion>,
}

pub(super) async fn describe(
    call: &Call<'_>,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let image = call.cluster.controller.fresh_image().await;
    let (code, message) = status(&image);
    let response = DescribeUserScramCredentialsResponse::default().with_error_code(code).with_error_message(message);
    let Ok(image) = image else { return response };
    let mut names = Vec::from_iter(request.users.iter().flatten().map(|user| user.name.as_str()));
    if names.is_empty() {
        names.extend(image.users().map(|(name, _)| name.as_str()));
    }
    let check_once = repeats(&names, |name| *name);
    let results = distinct(names.clone(), |name| *name).into_iter().map(|name| {
        let result = DescribeUserScramCredentialsResult::default().with_user(text(name)).with_error_message(None);
        let (error, why) = match (check_once(&name), image.user(name)) {
            (Ok(()), Some(held)) => return result.with_credential_infos(held.iter().map(summarise).collect()),
            (Ok(()), None) => (ResponseError::ResourceNotFound, "there is no such user"),
            (Err(_), _) => (ResponseError::DuplicateResource, "it is named more than once in the request"),
        };
        result.with_error_code(error.code()).with_error_message(Some(text(why)))
    });
    response.with_results(results.collect())
}

fn summarise((scram, credential): (&Scram, &Credential)) -> CredentialInfo {
    CredentialInfo::default().with_mechanism(code_of(*scram)).with_iterations(credential.iterations.cast_signed())
}

pub(super) async fn alter(
    call: &Call<'_>,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let mut users = BTreeMap::<&str, RequestedChanges<'_>>::new();
    request.deletions.iter().for_each(|one| users.entry(&one.name).or_default().removals.push(one.mechanism));
    request.upsertions.iter().for_each(|one| users.entry(&one.name).or_default().additions.push(one));
    let operations = users.iter().map(|(name, asked)| {
        Ok(AlterUser { name: (*name).to_owned(), edit: asked.edit()?, superusers: call.authorizer.superusers() })
    });
    let outcomes = call.submit_each(operations.collect()).await;
    let results = users.keys().zip(outcomes).map(|(name, outcome)| {
        let (code, message) = status(&outcome);
        AlterUserScramCredentialsResult::default()
            .with_user(text(name))
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

impl RequestedChanges<'_> {
    fn edit(&self) -> Result<UserEdit, Refusal> {
        let codes = Vec::from_iter(self.removals.iter().copied().chain(self.additions.iter().map(|one| one.mechanism)));
        let is_mixed = !self.removals.is_empty() && !self.additions.is_empty();
        if is_mixed || distinct(codes.clone(), |code| *code).len() < codes.len() {
            return Err(Cause::UserExists.because("one request may set a user's credentials or delete them, each once"));
        }
        Ok(match self.additions.is_empty() {
            true => UserEdit::Remove(codes.into_iter().map(mechanism).collect::<Result<_, _>>()?),
            false => UserEdit::Merge(self.additions.iter().copied().map(credential).collect::<Result<_, _>>()?),
        })
    }
}

fn credential(given: &ScramCredentialUpsertion) -> Result<(Scram, Credential), Refusal> {
    let (scram, iterations) = (mechanism(given.mechanism)?, given.iterations.try_into().unwrap_or(0));
    let credential = credential_from_salted(scram, &given.salted_password, &given.salt, iterations);
    let misfit =
        || Cause::InvalidCredential.because(format!("the salted password is not as long as {} makes it", scram.name()));
    Ok((scram, credential.ok_or_else(misfit)?))
}

fn mechanism(code: i8) -> Result<Scram, Refusal> {
    let found = Scram::ALL.into_iter().find(|scram| code_of(*scram) == code);
    found.ok_or_else(|| Cause::UnknownMechanism.because(format!("{code} is not a SCRAM mechanism")))
}

fn code_of(scram: Scram) -> i8 {
    match scram {
        Scram::Sha256 => 1,
        Scram::Sha512 => 2,
    }
}
