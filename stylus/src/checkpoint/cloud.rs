//! Clients of S3, Google Cloud Storage and Azure, set up from the environment.

use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use url::Url;

/// A request fails after this much silence. Its whole time is limited less, for large files on slow links.
const TIMEOUTS: [(ClientConfigKey, &str); 2] =
    [(ClientConfigKey::ReadTimeout, "30s"), (ClientConfigKey::Timeout, "10m")];
/// Enough for a passing fault. An outage is ridden out by trying the whole upload again, with a newer checkpoint.
const RETRIES: usize = 3;
const RETRY_FOR: Duration = Duration::from_secs(15);

// The library panics on a value that cannot go into a URL or a header, so these are checked first.
const ENDPOINTS: [&str; 6] = [
    "AWS_ENDPOINT",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "GOOGLE_BASE_URL",
    "AZURE_ENDPOINT",
    "AZURE_STORAGE_ENDPOINT",
];
const IN_HOSTS: [&str; 3] = ["AWS_REGION", "AWS_DEFAULT_REGION", "AZURE_STORAGE_ACCOUNT_NAME"];
const IN_HEADERS: [&str; 5] =
    ["AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN", "AWS_TOKEN", "GOOGLE_BEARER_TOKEN", "AZURE_STORAGE_TOKEN"];

#[derive(Clone, Copy, Debug)]
pub(super) enum Cloud {
    S3,
    Google,
    Azure,
}

impl Cloud {
    pub(super) fn of(scheme: &str) -> Option<Self> {
        [Self::S3, Self::Google, Self::Azure].into_iter().find(|cloud| cloud.to_string() == scheme)
    }

    /// How the names of its variables begin.
    pub(super) fn prefix(self) -> &'static str {
        match self {
            Self::S3 => "AWS_",
            Self::Google => "GOOGLE_",
            Self::Azure => "AZURE_",
        }
    }

    /// Its variables that are set.
    pub(super) fn variables(self) -> Vec<(String, String)> {
        let text = env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        text.filter(|(name, _)| name.starts_with(self.prefix())).collect()
    }

    /// Says which variable cannot work, and why, without its value.
    pub(super) fn check(self, variables: &[(String, String)]) -> Result<(), String> {
        let allow_http = format!("{}ALLOW_HTTP", self.prefix());
        let is_http_allowed = variables.iter().any(|(name, _)| *name == allow_http);
        for (name, value) in variables {
            let is_in = |names: &[&str]| names.contains(&name.as_str());
            let is_one_word = value.bytes().all(|byte| byte.is_ascii_graphic());
            if is_in(&IN_HEADERS) && !is_one_word {
                return Err(format!("{name} holds a space, a line break or a character that is not ASCII"));
            }
            if is_in(&IN_HOSTS) && !value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
                return Err(format!("{name} holds more than letters, digits, `-`, `_` and `.`"));
            }
            if is_in(&ENDPOINTS) && !(is_one_word && is_endpoint(value)) {
                return Err(format!("{name} must be like https://HOST:PORT, with no credentials and no query"));
            }
            if is_in(&ENDPOINTS) && value.starts_with("http:") && !is_http_allowed {
                return Err(format!("{name} is not encrypted; set {allow_http}=true to accept that"));
            }
        }
        Ok(())
    }

    /// Sends nothing yet. Without credentials in the environment, it will ask the machine's metadata service.
    pub(super) fn client(self, bucket: &str) -> object_store::Result<Arc<dyn ObjectStore>> {
        // It fails only if there is a provider already.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc is slow to compile")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let retry = RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_FOR, ..RetryConfig::default() };
        let is_unset =
            |key: &ClientConfigKey| env::var_os(self.prefix().to_owned() + &key.as_ref().to_uppercase()).is_none();
        let timeouts = TIMEOUTS.into_iter().filter(|(key, _)| is_unset(key));
        Ok(match self {
            Self::S3 => {
                let builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
                Arc::new(
                    timeouts
                        .fold(builder, |it, (key, to)| it.with_config(AmazonS3ConfigKey::Client(key), to))
                        .build()?,
                )
            }
            Self::Google => {
                let builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).with_retry(retry);
                Arc::new(
                    timeouts.fold(builder, |it, (key, to)| it.with_config(GoogleConfigKey::Client(key), to)).build()?,
                )
            }
            Self::Azure => {
                let builder = MicrosoftAzureBuilder::from_env().with_container_name(bucket).with_retry(retry);
                Arc::new(
                    timeouts.fold(builder, |it, (key, to)| it.with_config(AzureConfigKey::Client(key), to)).build()?,
                )
            }
        })
    }
}

fn is_endpoint(text: &str) -> bool {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/[]".contains(&byte));
    let has_host = |rest: &str| !rest.starts_with('/') && Url::parse(text).is_ok();
    is_plain && text.strip_prefix("https://").or(text.strip_prefix("http://")).is_some_and(has_host)
}

/// Its scheme.
impl fmt::Display for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::S3 => "s3",
            Self::Google => "gs",
            Self::Azure => "az",
        })
    }
}
