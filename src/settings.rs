//! The settings. Each is a flag and a `HOOKMILL_*` variable.

use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use clap::{Args, ValueEnum, value_parser};
use hookmill_admin::Role;
use hookmill_http::{Budget, Limits};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Settings")]
pub struct Settings {
    /// The embedded back end's folder, readable by its owner only
    #[arg(long, env = "HOOKMILL_DATA_DIR", global = true, value_name = "DIR", default_value = "./hookmill-data")]
    pub data_dir: PathBuf,

    /// Where webhooks and the Event API are served
    #[arg(long, env = "HOOKMILL_LISTEN", global = true, value_name = "ADDRESS", default_value = "127.0.0.1:7070", value_parser = address)]
    pub listen: SocketAddr,

    /// The URL that senders use, which Twilio signs; by default, that of --listen
    #[arg(long, env = "HOOKMILL_PUBLIC_URL", global = true, value_name = "URL", value_parser = url)]
    public_url: Option<String>,

    /// Where the console, /metrics, /healthz and /readyz are served
    #[arg(long, env = "HOOKMILL_ADMIN_LISTEN", global = true, value_name = "ADDRESS", default_value = "127.0.0.1:7071", value_parser = address)]
    pub admin_listen: SocketAddr,

    /// A file with an admin's token for the console and the admin API, beside those of `token new`
    #[arg(long, env = "HOOKMILL_ADMIN_TOKEN_FILE", global = true, value_name = "FILE")]
    pub admin_token_file: Option<PathBuf>,

    /// The console's address as browsers see it, to which an OIDC provider sends them back; by default, as they ask for it
    #[arg(long, env = "HOOKMILL_ADMIN_URL", global = true, value_name = "URL", value_parser = url)]
    pub admin_url: Option<String>,

    /// Turns on signing in with OpenID Connect: the provider's issuer
    #[arg(long, env = "HOOKMILL_OIDC_ISSUER", global = true, value_name = "URL", requires_all = ["oidc_client_id", "oidc_role"])]
    pub oidc_issuer: Option<String>,

    /// The client's id at that provider
    #[arg(long, env = "HOOKMILL_OIDC_CLIENT_ID", global = true, value_name = "ID")]
    pub oidc_client_id: Option<String>,

    /// A file with the client's secret, unless it is a public client
    #[arg(long, env = "HOOKMILL_OIDC_CLIENT_SECRET_FILE", global = true, value_name = "FILE")]
    pub oidc_client_secret_file: Option<PathBuf>,

    /// The role of a group's members; may be repeated, or separated by commas. The highest counts
    #[arg(long, env = "HOOKMILL_OIDC_ROLE", global = true, value_name = "GROUP=ROLE", value_delimiter = ',', value_parser = group_role)]
    pub oidc_role: Vec<(String, Role)>,

    /// Run the command through the admin API of this server, with none of the back ends' credentials
    #[arg(long, env = "HOOKMILL_SERVER", global = true, value_name = "URL", value_parser = url)]
    pub server: Option<String>,

    /// A file with the token for --server
    #[arg(long, env = "HOOKMILL_TOKEN_FILE", global = true, value_name = "FILE")]
    pub token_file: Option<PathBuf>,

    /// Kafka brokers, separated by commas; with --scylla, this chooses the cluster back end
    #[arg(long, env = "HOOKMILL_KAFKA", global = true, value_name = "HOST:PORT")]
    kafka: Option<String>,

    /// A file of librdkafka properties, for SASL and TLS; one that weakens a promise is refused
    #[arg(long, env = "HOOKMILL_KAFKA_CONFIG", global = true, value_name = "FILE")]
    pub kafka_config: Option<PathBuf>,

    /// ScyllaDB or Cassandra nodes, separated by commas
    #[arg(long, env = "HOOKMILL_SCYLLA", global = true, value_name = "HOST:PORT")]
    scylla: Option<String>,

    /// The store's user
    #[arg(long, env = "HOOKMILL_SCYLLA_USER", global = true, value_name = "NAME")]
    pub scylla_user: Option<String>,

    /// A file with that user's password
    #[arg(long, env = "HOOKMILL_SCYLLA_PASSWORD_FILE", global = true, value_name = "FILE")]
    pub scylla_password_file: Option<PathBuf>,

    /// Turns TLS on: a PEM file of the authorities that sign the nodes' certificates
    #[arg(long, env = "HOOKMILL_SCYLLA_CA", global = true, value_name = "FILE")]
    pub scylla_ca: Option<PathBuf>,

    /// The local datacenter, where there are several
    #[arg(long, env = "HOOKMILL_SCYLLA_DATACENTER", global = true, value_name = "NAME")]
    pub scylla_datacenter: Option<String>,

    /// The local rack, whose nodes are asked first
    #[arg(long, env = "HOOKMILL_SCYLLA_RACK", global = true, value_name = "NAME")]
    pub scylla_rack: Option<String>,
    /// The keys that encrypt signing secrets: 32 bytes in base64, one a line; the first encrypts. Embedded makes its own
    #[arg(long, env = "HOOKMILL_SECRETS_KEY_FILE", global = true, value_name = "FILE")]
    pub secrets_key_file: Option<PathBuf>,

    /// The keyspace, and the prefix of topics and groups
    #[arg(long, env = "HOOKMILL_NAMESPACE", global = true, value_name = "NAME", default_value = "hookmill", value_parser = namespace)]
    pub namespace: String,

    /// Partitions of each topic, and so the most workers of a stage; 32 unless given, and fixed once the topics are made
    #[arg(long, env = "HOOKMILL_PARTITIONS", global = true, value_name = "N", value_parser = value_parser!(u16).range(1..=4096))]
    pub partitions: Option<u16>,

    /// Replicas of new topics and a new keyspace; by default as many as the cluster allows, up to 3
    #[arg(long, env = "HOOKMILL_REPLICATION", global = true, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub replication: Option<u16>,

    /// The largest body, counted after inflating; by default 25MiB, or as much as the topics can carry
    #[arg(long, env = "HOOKMILL_MAX_BODY", global = true, value_name = "SIZE", value_parser = body_size)]
    pub max_body: Option<usize>,

    /// How many bytes of bodies a gateway holds at once; past it, senders wait briefly and then get 503
    #[arg(long, env = "HOOKMILL_MAX_IN_FLIGHT", global = true, value_name = "SIZE", default_value = "128MiB", value_parser = size)]
    pub max_in_flight: usize,

    /// How many connections a gateway keeps open; past it, senders get 503
    #[arg(long, env = "HOOKMILL_MAX_CONNECTIONS", global = true, value_name = "N", default_value = "10000")]
    pub max_connections: usize,

    /// A folder in which a gateway keeps deliveries while it cannot reach Kafka
    #[arg(long, env = "HOOKMILL_SPOOL_DIR", global = true, value_name = "DIR")]
    pub spool_dir: Option<PathBuf>,

    /// How much the spool may hold; past it, senders get 503
    #[arg(long, env = "HOOKMILL_SPOOL_MAX", global = true, value_name = "SIZE", default_value = "1GiB", value_parser = size)]
    pub spool_max: usize,

    /// How long handled records stay on the topics, and so how far `rewind` reaches
    #[arg(long, env = "HOOKMILL_KEEP_PROCESSED", global = true, value_name = "DURATION", default_value = "24h", value_parser = humantime::parse_duration)]
    pub keep_processed: Duration,

    /// How long deliveries stay in the archive, where they can be seen and converted again; at least --keep-processed
    #[arg(long, env = "HOOKMILL_KEEP_DELIVERIES", global = true, value_name = "DURATION", default_value = "7d", value_parser = humantime::parse_duration)]
    pub keep_deliveries: Duration,
    /// How long events stay on their topic for another program's consumer group that has yet to read them
    #[arg(long, env = "HOOKMILL_KEEP_UNCONSUMED", global = true, value_name = "DURATION", default_value = "7d", value_parser = humantime::parse_duration)]
    pub keep_unconsumed: Duration,
    /// What a server logs: a level, or a filter such as `warn,hookmill_queue=debug`
    #[arg(long, env = "HOOKMILL_LOG", global = true, value_name = "FILTER", default_value = "info")]
    pub log: String,

    /// The form of log lines; by default text on a terminal and JSON elsewhere
    #[arg(long, env = "HOOKMILL_LOG_FORMAT", global = true, value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
}

impl Settings {
    /// Returns the base URL that senders call, without a trailing slash.
    pub fn public_url(&self) -> String {
        self.public_url.clone().unwrap_or_else(|| format!("http://{}", self.listen))
    }

    /// Returns the configured limit on a body's size, which may later be lowered to fit the topics.
    pub fn max_body_bytes(&self) -> usize {
        self.max_body.unwrap_or(25 << 20)
    }

    pub fn budget(&self) -> Arc<Budget> {
        Budget::new(&Limits { max_body_bytes: self.max_body_bytes(), max_bytes_in_flight: self.max_in_flight }).into()
    }

    pub fn listening_on(&self, listen: SocketAddr) -> Self {
        Self { listen, ..self.clone() }
    }

    /// The brokers and the nodes, or None for the embedded back end.
    pub fn cluster(&self) -> anyhow::Result<Option<(Vec<String>, Vec<String>)>> {
        let hosts = |list: &Option<String>| -> Vec<String> {
            list.iter()
                .flat_map(|list| list.split(','))
                .map(str::trim)
                .filter(|host| !host.is_empty())
                .map(String::from)
                .collect()
        };
        let (brokers, nodes) = (hosts(&self.kafka), hosts(&self.scylla));
        ensure!(
            brokers.is_empty() == nodes.is_empty(),
            "--kafka and --scylla come together: give both, or neither for the embedded back end"
        );
        Ok((!brokers.is_empty()).then_some((brokers, nodes)))
    }
}

/// A file's text, in UTF-8 or as its byte order mark says. `-` is standard input.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let read = if path == "-" {
        std::io::stdin().read_to_end(&mut bytes)
    } else {
        File::open(path).and_then(|mut file| file.read_to_end(&mut bytes))
    };
    read.with_context(|| path.display().to_string())?;
    let (text, encoding, is_invalid) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_invalid, "{} is not valid {}", path.display(), encoding.name());
    Ok(text.into_owned())
}

/// A password, token or signing secret: a file's text, less the space around it.
pub fn read_secret(path: &Path) -> anyhow::Result<String> {
    let secret = read_text(path)?.trim().to_owned();
    ensure!(!secret.is_empty(), "{} is empty", path.display());
    Ok(secret)
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let mut found = std::net::ToSocketAddrs::to_socket_addrs(text)
        .map_err(|error| format!("{error}; expected such as 127.0.0.1:7070"))?;
    found.next().ok_or_else(|| "the name has no address".into())
}

fn url(text: &str) -> Result<String, &'static str> {
    let rest = text.strip_prefix("https://").or(text.strip_prefix("http://")).unwrap_or_default();
    let is_valid = !rest.is_empty() && rest.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#<>'\"".contains(&byte));
    is_valid.then(|| text.trim_end_matches('/').to_owned()).ok_or("expected such as https://hooks.example.com")
}

fn group_role(text: &str) -> Result<(String, Role), String> {
    let (group, role) = text.rsplit_once('=').ok_or("expected such as platform=admin")?;
    Ok((group.trim().into(), role.trim().parse()?))
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let is_valid =
        (1..=48).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_valid.then(|| text.to_owned()).ok_or("a keyspace's name is 1 to 48 letters, digits and underscores")
}

fn size(text: &str) -> Result<usize, String> {
    Ok(text.parse::<ByteSize>()?.as_u64() as usize)
}

/// An event may be twice its body's size, and Kafka takes no request over 100 MiB unless it is set to.
fn body_size(text: &str) -> Result<usize, String> {
    Some(size(text)?).filter(|bytes| (1..=48 << 20).contains(bytes)).ok_or_else(|| "expected 1B to 48MiB".into())
}
