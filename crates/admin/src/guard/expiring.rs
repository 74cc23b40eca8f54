//! Ends a gRPC stream when the token that opened it expires.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use axum::body::{Body, Bytes};
use axum::http::HeaderMap;
use http_body::Frame;
use tokio::time::{Sleep, sleep_until};
use tonic::Status;

/// A response's body. Its first message always gets through, so that a call which was let in can report its outcome.
pub(super) struct Expiring {
    /// `None` once the stream has been ended.
    body: Option<Body>,
    expiry: Pin<Box<Sleep>>,
    has_begun: bool,
}

impl Expiring {
    pub(super) fn until(expires: Instant, body: Body) -> Body {
        Body::new(Self { body: Some(body), expiry: Box::pin(sleep_until(expires.into())), has_begun: false })
    }
}

impl http_body::Body for Expiring {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let next = Pin::new(body).poll_frame(context);
        let goes_on = match &next {
            Poll::Ready(Some(Ok(frame))) => frame.is_data() && std::mem::replace(&mut self.has_begun, true),
            Poll::Ready(_) => false,
            Poll::Pending => true,
        };
        if !goes_on || self.expiry.as_mut().poll(context).is_pending() {
            return next;
        }
        self.body = None;
        let mut trailers = HeaderMap::new();
        let ended = Status::unauthenticated("the token has expired").add_header(&mut trailers);
        Poll::Ready(Some(ended.map(|()| Frame::trailers(trailers)).map_err(axum::Error::new)))
    }

    /// A refusal is sent as headers alone, which gRPC requires to end the stream.
    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::time::Duration;

    use futures_util::stream;

    use super::*;

    #[tokio::test]
    async fn past_the_expiry_a_reply_gets_through_and_a_stream_that_never_pauses_does_not() {
        let read = async |body| {
            let body = Expiring::until(Instant::now() - Duration::from_secs(1), body);
            axum::body::to_bytes(body, usize::MAX).await.unwrap()
        };
        assert_eq!(read(Body::from("reply")).await, "reply");
        let messages = stream::iter(["a", "b", "c"].map(Ok::<_, Infallible>));
        assert_eq!(read(Body::from_stream(messages)).await, "a");
    }
}
