//! A bucket's address.

use std::fmt;
use std::str::FromStr;

use object_store::path::Path;
use url::Url;

/// `s3://bucket/prefix` or `file:///path`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BucketUrl {
    /// The name of the S3 bucket, or `None` for the file system.
    pub s3_bucket: Option<String>,
    pub(crate) prefix: Path,
}

/// None of these quotes the URL, which may hold a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidUrl {
    #[error("a bucket's URL is s3://bucket/prefix or file:///absolute/path")]
    Form,
    #[error(
        "a bucket's URL takes no user, password, port, `?` or `#`; give AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and \
         AWS_SECRET_ACCESS_KEY to the nodes as variables"
    )]
    Extras,
}

impl FromStr for BucketUrl {
    type Err = InvalidUrl;

    fn from_str(text: &str) -> Result<Self, InvalidUrl> {
        // The parser would take `file:data` for an absolute path.
        let url = Url::parse(text).ok().filter(|_| text.contains("://")).ok_or(InvalidUrl::Form)?;
        let extras =
            [Some(url.username()).filter(|user| !user.is_empty()), url.password(), url.query(), url.fragment()];
        if extras.iter().any(Option::is_some) || url.port().is_some() {
            return Err(InvalidUrl::Extras);
        }
        let prefix = Path::from_url_path(url.path()).map_err(|_| InvalidUrl::Form)?;
        match (url.scheme(), url.host_str()) {
            ("s3", Some(bucket)) => Ok(Self { s3_bucket: Some(bucket.to_owned()), prefix }),
            ("file", None) if !prefix.is_root() => Ok(Self { s3_bucket: None, prefix }),
            _ => Err(InvalidUrl::Form),
        }
    }
}

impl fmt::Display for BucketUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = self.s3_bucket.as_ref().map_or("file:///".to_owned(), |bucket| format!("s3://{bucket}/"));
        let mut url = Url::parse(&start).map_err(|_| fmt::Error)?;
        url.path_segments_mut().map_err(|()| fmt::Error)?.pop_if_empty().extend(self.prefix.parts());
        url.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_one_spelling_or_is_refused() {
        let cases = [
            ("s3://logs/prod/eu/", Ok("s3://logs/prod/eu")),
            (" S3://logs ", Ok("s3://logs/")),
            ("file:///mnt/my backups/100%25", Ok("file:///mnt/my%20backups/100%25")),
            ("file://localhost/mnt", Ok("file:///mnt")),
            ("file://mnt/backups", Err(InvalidUrl::Form)),
            ("file:backups", Err(InvalidUrl::Form)),
            ("file:///", Err(InvalidUrl::Form)),
            ("/mnt/backups", Err(InvalidUrl::Form)),
            ("https://logs.example.com/prod", Err(InvalidUrl::Form)),
            ("s3://key:secret@logs/prod", Err(InvalidUrl::Extras)),
            ("s3://logs/prod?region=eu", Err(InvalidUrl::Extras)),
        ];
        for (text, expected) in cases {
            assert_eq!(text.parse().map(|url: BucketUrl| url.to_string()), expected.map(str::to_owned), "{text}");
        }
    }
}
