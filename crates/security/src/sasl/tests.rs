//! Tests of SASL logins, with both sides in one process.

use raftsman_metadata::{Change, Scram};

use super::scram::{Challenge, ClientFirst};
use super::*;
use crate::salt_password;

const USER: &str = "a=n,n=2C é";
const PASSWORD: &str = "pa,ss=wörd";

fn image() -> Image {
    let mut image = Image::default();
    image.apply(&Change::PutUser(USER.into(), salt_password(PASSWORD)));
    image
}

async fn log_in(mechanism: Mechanism, user: &str, password: &str) -> Result<Principal, LoginError> {
    let (image, mut server, (mut message, mut client)) =
        (image(), Server::new(mechanism, Tokens::default()), Client::new(mechanism, user, password));
    loop {
        match server.handle(&message, &image).await? {
            ServerReply::Challenge(challenge, next) => {
                (server, (message, client)) = (next, client.handle(&challenge)?.unwrap())
            }
            ServerReply::Done(last, principal, _) => {
                assert!(client.handle(&last)?.is_none());
                return Ok(principal);
            }
        }
    }
}

#[tokio::test]
async fn only_the_right_password_of_a_known_user_gets_in() {
    for mechanism in Mechanism::WITH_PASSWORD {
        assert_eq!(log_in(mechanism, USER, PASSWORD).await, Ok(Principal::named(USER)));
        for (user, password) in [(USER, "other"), (USER, ""), ("nobody", PASSWORD), ("nobody", "")] {
            let known_user = (user == USER).then(|| user.into());
            assert_eq!(log_in(mechanism, user, password).await, Err(LoginError::Credentials { known_user }));
        }
    }
}

#[test]
fn a_repeated_nonce_gets_in_with_the_right_proof_and_no_other_nonce_does() {
    let image = image();
    for (password, nonce, expected) in [
        (PASSWORD, "ownother", Ok(())),
        (PASSWORD, "ownownother", Ok(())),
        ("wrong", "ownownother", Err(LoginError::of_credentials(&image, USER))),
        (PASSWORD, "own", Err(LoginError::Malformed)),
        (PASSWORD, "ownstale", Err(LoginError::Malformed)),
        (PASSWORD, "xownother", Err(LoginError::Malformed)),
    ] {
        let (first, client_first) = ClientFirst::new(Scram::Sha512, USER, password, "own".into());
        let (text, challenge) = Challenge::new(Scram::Sha512, &first, &image, "other").unwrap();
        let (last, due) = client_first.sign(&text, nonce).unwrap();
        assert_eq!(challenge.verify(&last, &image), expected.map(|()| (due, USER.into())), "{nonce}");
    }
}

#[test]
fn no_change_to_the_last_message_gets_in() {
    let (image, (first, client_first)) = (image(), ClientFirst::new(Scram::Sha256, USER, PASSWORD, "own".into()));
    let challenge = || Challenge::new(Scram::Sha256, &first, &image, "other").unwrap();
    let (last, _) = client_first.prove(&challenge().0).unwrap();
    for at in 0..last.len() {
        let other = if last[at..].starts_with('A') { "Q" } else { "A" };
        for changed in [last[..at].to_owned(), format!("{}{other}{}", &last[..at], &last[at + 1..])] {
            assert!(challenge().1.verify(&changed, &image).is_err(), "{changed}");
        }
    }
}

#[test]
fn an_unknown_user_is_challenged_as_a_known_one_is() {
    let image = image();
    let challenge = |user| Challenge::new(Scram::Sha256, &format!("n,,n={user},r=a"), &image, "b").unwrap().0;
    assert_eq!(challenge("nobody"), challenge("nobody"));
    assert_ne!(challenge("nobody"), challenge("other"));
    assert_eq!(challenge("nobody").len(), challenge("a=3Dn=2Cn=3D2C é").len());
}

#[tokio::test]
async fn a_bad_first_message_says_what_kind_of_fault_it_has() {
    let (scram, image) = (Mechanism::Scram(Scram::Sha256), image());
    for (mechanism, message, failure) in [
        (Mechanism::Plain, &b""[..], LoginError::Malformed),
        (Mechanism::Plain, b"\0a\0b\0c", LoginError::Malformed),
        (Mechanism::Plain, b"\0a\0\xff", LoginError::Malformed),
        (Mechanism::Plain, b"admin\0ann\0secret", LoginError::Impersonation),
        (scram, b"n,,", LoginError::Malformed),
        (scram, b"n,,n=ann,r=", LoginError::Malformed),
        (scram, b"p=tls-unique,,n=ann,r=x", LoginError::Malformed),
        (scram, b"n,a=admin,n=ann,r=x", LoginError::Impersonation),
    ] {
        assert_eq!(
            Server::new(mechanism, Tokens::default()).handle(message, &image).await.err(),
            Some(failure),
            "{message:?}"
        );
    }
}
