//! The macro that declares a set of calls.

/// Declares a service: a trait for those that handle all of its requests, whose `provide` begins to answer them.
///
/// Each row gives a request, the type of its reply, the message and the field that carry the reply, and how long a
/// caller waits. The rows must cover the `oneof kind` of the service's message, whose module comes after `in`.
#[macro_export]
macro_rules! service {
    (
        $(#[$doc:meta])* $visibility:vis trait $service:ident = $kind:ident($call:ident in $module:ident) {
            $($request:ident -> $reply:ty as $message:ident $({ $field:ident })?, $timeout:expr;)+
        }
    ) => {
        $(#[$doc])*
        $visibility trait $service: $($crate::Handler<$request> +)+ Sized + Send + Sync + 'static {
            /// Answers this service's calls from now on, on the current runtime.
            fn provide(self: std::sync::Arc<Self>, peers: &$crate::Peers) {
                use $crate::expansion::{MalformedProto, Proto, ServiceKind, pb};
                peers.register(ServiceKind::$kind, move |call| match call {
                    pb::peer_call::Service::$kind(pb::$call { kind: Some(kind) }) => match kind {
                        $(pb::$module::Kind::$request(request) => {
                            let (handler, request) = (self.clone(), <$request>::from_proto(request)?);
                            Ok(Box::pin(async move {
                                let reply = $crate::Handler::handle(handler, request).await?;
                                Ok($crate::encode_reply!(&reply, $message $($field)?))
                            }))
                        })+
                    },
                    _ => Err(MalformedProto::unknown("call")),
                });
            }
        }

        impl<T: $($crate::Handler<$request> +)+ Send + Sync + 'static> $service for T {}

        $(impl $crate::PeerRequest for $request {
            type Reply = $reply;
            const TIMEOUT: std::time::Duration = $timeout;

            fn encode(&self) -> $crate::expansion::pb::peer_call::Service {
                use $crate::expansion::{Proto, pb};
                pb::peer_call::Service::$kind(pb::$call { kind: Some(pb::$module::Kind::$request(self.to_proto())) })
            }

            fn decode_reply(reply: $crate::expansion::Bytes) -> Result<$reply, $crate::expansion::MalformedProto> {
                $crate::decode_reply!(&reply, $message $($field)?)
            }
        })+
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! encode_reply {
    ($reply:expr, $message:ident) => {{
        let &() = $reply;
        $crate::expansion::encode(&$crate::expansion::pb::$message {})
    }};
    ($reply:expr, $message:ident $field:ident) => {
        $crate::expansion::encode(&$crate::expansion::pb::$message {
            $field: $crate::expansion::Proto::to_proto($reply),
        })
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! decode_reply {
    ($bytes:expr, $message:ident) => {
        $crate::expansion::decode($bytes).map(|$crate::expansion::pb::$message {}| ())
    };
    ($bytes:expr, $message:ident $field:ident) => {
        $crate::expansion::decode($bytes)
            .and_then(|$crate::expansion::pb::$message { $field }| $crate::expansion::Proto::from_proto($field))
    };
}
