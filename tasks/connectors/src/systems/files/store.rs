//! File access for a connection: local disk, S3 or WebHDFS.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::time::Duration;

use futures_util::TryStreamExt;
use landfall_connections::Target;
use opendal::layers::{RetryLayer, TimeoutLayer};
use opendal::services::{Fs, S3, Webhdfs};
use opendal::{ErrorKind, Operator};
use percent_encoding::percent_decode_str;
use regex::Regex;
use tokio::sync::OnceCell;

use crate::context::random;
use crate::{InspectionError, Result};

/// S3 allows 10,000 parts, which limits a file to 156 GiB.
const UPLOAD_PART_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct FileStore {
    /// Rooted at the bucket or file system. HDFS has one operator per NameNode.
    operators: Vec<Operator>,
    active: OnceCell<Operator>,
    /// The connection's folder, with a `/` at both ends.
    root: String,
    /// The prefix of Hadoop URLs, such as `s3a://bucket`.
    hadoop_prefix: String,
    /// Whether paths must stay within the connection's folder.
    is_confined: bool,
    is_local: bool,
    is_hdfs: bool,
}

/// An upload in progress.
pub struct Upload {
    operator: Operator,
    writer: opendal::Writer,
    path: String,
    /// The temporary path, if the store has no atomic uploads.
    partial: Option<String>,
    /// The bytes written so far, if the final size must be verified.
    bytes_to_verify: Option<u64>,
}

impl FileStore {
    pub fn open(target: &Target) -> Result<Self> {
        opendal::install_default();
        let is_local = target.scheme() == "file";
        let (operators, root, hadoop_prefix) = if is_local {
            let path = target.url.trim().trim_start_matches("file:").trim_start_matches("//");
            let root = target.base.join(path).to_string_lossy().into_owned();
            (vec![Operator::new(Fs::default().root("/"))], root, "file://".to_owned())
        } else if target.scheme() == "s3" {
            let address = target.address()?;
            let bucket = address.host_str().unwrap_or_default();
            (vec![Operator::new(s3(target, bucket)?)], root_of(target)?, format!("s3a://{bucket}"))
        } else {
            let nodes = name_nodes(target);
            let operators = nodes.iter().map(|node| Ok(Operator::new(webhdfs(node)?)));
            (operators.collect::<Result<_>>()?, root_of(&nodes[0])?, "hdfs://".to_owned())
        };
        let with_retries = |operator: opendal::Result<Operator>| match operator {
            Ok(operator) => Ok(operator
                .layer(TimeoutLayer::new().with_io_timeout(Duration::from_secs(300)))
                .layer(RetryLayer::new().with_min_delay(Duration::from_millis(200)))),
            Err(error) => Err(format!("cannot use `{}`: {}", target.name, error_message(&error))),
        };
        let operators = operators.into_iter().map(with_retries).collect::<Result<_>>()?;
        let root = root.trim_end_matches('/').to_owned() + "/";
        let (is_confined, is_hdfs) = (!target.name.is_empty(), hadoop_prefix == "hdfs://");
        let active = OnceCell::new();
        Ok(Self { operators, active, root, hadoop_prefix, is_confined, is_local, is_hdfs })
    }

    /// Returns the operator of the first active NameNode, or else of the last one.
    async fn operator(&self) -> &Operator {
        let find = async || {
            let (last, others) = self.operators.split_last().expect("a URL has a host");
            for operator in others {
                match operator.stat(&self.root).await {
                    Err(error) if is_standby(&error) || error.kind() == ErrorKind::Unexpected => {}
                    _ => return operator.clone(),
                }
            }
            last.clone()
        };
        self.active.get_or_init(find).await
    }

    /// Returns the absolute path within the store.
    fn resolve(&self, path: &str) -> Result<String> {
        let path = path.trim();
        if self.is_confined && path.split('/').any(|part| part == "..") {
            return Err(format!("`{path}` is outside its connection's folder"));
        }
        let root = if path.starts_with('/') && !self.is_confined { "" } else { &self.root };
        let mut parts = Vec::new();
        for part in root.split('/').chain(path.split('/')) {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()),
                part => parts.push(part),
            }
        }
        Ok(format!("/{}", parts.join("/")))
    }

    /// Returns the URL by which Hive refers to a path.
    pub fn hadoop_address(&self, path: &str) -> Result<String> {
        Ok(self.hadoop_prefix.clone() + &self.resolve(path)?)
    }

    /// Returns the sorted files that a path matches: itself, a `*` or `?` pattern in its last part,
    /// or a folder's contents. Names starting with `.` or `_` must be given explicitly.
    pub async fn find(&self, path: &str) -> Result<Vec<String>> {
        let path = path.trim();
        let (mut folder, mut pattern) = path.split_at(path.rfind('/').map_or(0, |at| at + 1));
        if !pattern.contains(['*', '?']) {
            match self.operator().await.stat(&self.resolve(path)?).await {
                Ok(found) if found.is_file() => return Ok(vec![path.to_owned()]),
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(read_error(path, &error));
                }
                _ => (folder, pattern) = (path, "*"),
            }
        }
        let matcher = regex::escape(pattern).replace(r"\*", ".*").replace(r"\?", ".");
        let matcher = Regex::new(&format!("^{matcher}$")).map_err(|error| error.to_string())?;
        let entries = self.operator().await.list(&(self.resolve(folder)? + "/")).await;
        let entries = entries.map_err(|error| read_error(path, &error))?;
        let names =
            entries.iter().filter(|entry| !entry.metadata().is_dir()).map(|entry| entry.name());
        let is_shown =
            |name: &str| !name.starts_with(['.', '_']) || pattern.starts_with(['.', '_']);
        let names = names.filter(|name| is_shown(name) && matcher.is_match(name));
        let mut paths: Vec<_> =
            names.map(|name| Path::new(folder).join(name).to_string_lossy().into_owned()).collect();
        paths.sort();
        Ok(paths)
    }

    pub async fn check_access(&self) -> Result<(), InspectionError> {
        let first = async { self.operator().await.lister(&self.root).await?.try_next().await };
        first.await.map(drop).map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied if !is_standby(&error) => {
                InspectionError::LoginRefused(error_message(&error))
            }
            _ => InspectionError::Unreachable(error_message(&error)),
        })
    }

    /// Opens a local file, or downloads a remote one to a temporary file.
    pub async fn fetch(&self, path: &str) -> Result<File> {
        let (whole, failed) = (self.resolve(path)?, |error| format!("cannot read {path}: {error}"));
        if self.is_local {
            return File::open(whole).map_err(failed);
        }
        let mut file = tempfile::tempfile().map_err(failed)?;
        let chunks =
            async { self.operator().await.reader(&whole).await?.into_bytes_stream(..).await };
        let mut chunks = chunks.await.map_err(|error| read_error(path, &error))?;
        while let Some(chunk) = chunks.try_next().await.map_err(failed)? {
            file.write_all(&chunk).map_err(failed)?;
        }
        file.rewind().map(|()| file).map_err(failed)
    }

    /// Starts an upload, overwriting the partial file of an earlier attempt with the same `token`.
    pub async fn create(&self, path: &str, token: &str) -> Result<Upload> {
        let path = self.resolve(path)?;
        let (folder, name) = path.rsplit_once('/').unwrap_or_default();
        let partial = self.is_local.then(|| format!("{folder}/.{name}.{token}.partial"));
        // A file of several parts is renamed into place, which HDFS does only if the folder exists.
        if self.is_hdfs && !folder.is_empty() {
            let made = self.operator().await.create_dir(&format!("{folder}/")).await;
            made.map_err(|error| write_error(&path, &error))?;
        }
        let writer = self.operator().await.writer_with(partial.as_ref().unwrap_or(&path));
        // HttpFS refuses data of any other type.
        let writer =
            if self.is_hdfs { writer.content_type("application/octet-stream") } else { writer };
        let writer =
            if self.is_local { writer.await } else { writer.chunk(UPLOAD_PART_BYTES).await };
        let writer = writer.map_err(|error| write_error(&path, &error))?;
        let bytes_to_verify = self.is_hdfs.then_some(0);
        Ok(Upload {
            operator: self.operator().await.clone(),
            writer,
            path,
            partial,
            bytes_to_verify,
        })
    }

    pub async fn upload(&self, path: &str, file: File) -> Result<()> {
        let mut upload = self.create(path, &random().to_string()).await?;
        loop {
            let mut chunk = Vec::new();
            match (&file)
                .take(1 << 20)
                .read_to_end(&mut chunk)
                .map_err(|error| error.to_string())?
            {
                0 => return upload.finish().await,
                _ => upload.write(chunk).await?,
            }
        }
    }

    /// Removes a file, and its folder if that is then empty.
    pub async fn remove_with_folder(&self, path: &str) -> Result<()> {
        let path = self.resolve(path)?;
        self.operator().await.delete(&path).await.map_err(|error| write_error(&path, &error))?;
        let _ = self.operator().await.delete(&path[..=path.rfind('/').unwrap_or(0)]).await;
        Ok(())
    }
}

impl Upload {
    pub async fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.bytes_to_verify.iter_mut().for_each(|size| *size += bytes.len() as u64);
        self.writer.write(bytes).await.map_err(|error| write_error(&self.path, &error))
    }

    pub async fn finish(mut self) -> Result<()> {
        self.writer.close().await.map_err(|error| write_error(&self.path, &error))?;
        // HDFS returns 200 for a rename that it rejects, and opendal does not check the body.
        if let Some(size) = self.bytes_to_verify {
            match self.operator.stat(&self.path).await {
                Ok(found) if found.content_length() == size => {}
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(write_error(&self.path, &error));
                }
                _ => {
                    return Err(format!(
                        "cannot write {}: HDFS did not put it in place",
                        self.path
                    ));
                }
            }
        }
        let Some(partial) = &self.partial else { return Ok(()) };
        let renamed = self.operator.rename(partial, &self.path).await;
        renamed.map_err(|error| write_error(&self.path, &error))
    }

    pub async fn abandon(mut self) {
        let _ = self.writer.abort().await;
        if let Some(partial) = &self.partial {
            let _ = self.operator.delete(partial).await;
        }
    }
}

fn s3(target: &Target, bucket: &str) -> Result<S3> {
    let region = target.option("region").unwrap_or("us-east-1".to_owned());
    let mut s3 = S3::default().bucket(bucket).region(&region);
    if let Some(endpoint) = target.option("endpoint") {
        s3 = s3.endpoint(&endpoint);
    }
    if target.option("virtual_host").is_some_and(|value| value == "true") {
        s3 = s3.enable_virtual_host_style();
    }
    // Not every owner may use the machine's IAM role, so it is opt-in.
    if target.option("credentials").is_some_and(|value| value == "machine") {
        return Ok(s3);
    }
    let s3 = s3.disable_config_load().disable_ec2_metadata();
    match (target.user(), &target.password) {
        (Some(key), Some(secret)) => Ok(s3.access_key_id(&key).secret_access_key(secret.expose())),
        (None, None) => Ok(s3.skip_signature()),
        _ => Err(format!(
            "`{}` needs both a key, as in `s3://KEY@bucket`, and its secret as `password`",
            target.name
        )),
    }
}

fn root_of(target: &Target) -> Result<String> {
    Ok(percent_decode_str(target.address()?.path()).decode_utf8_lossy().into_owned())
}

/// Returns one target per host in a URL such as `webhdfs://etl@one:9870,two:9870/data`.
fn name_nodes(target: &Target) -> Vec<Target> {
    let url = target.url.trim();
    let authority = url.find("//").map_or(0, |at| at + 2);
    let end = url[authority..].find(['/', '?']).map_or(url.len(), |at| authority + at);
    let start = url[..end].rfind('@').map_or(authority, |at| at + 1);
    let with_host =
        |host| Target { url: [&url[..start], host, &url[end..]].concat(), ..target.clone() };
    url[start..end].split(',').map(with_host).collect()
}

fn is_standby(error: &opendal::Error) -> bool {
    error.message().contains("StandbyException")
}

fn webhdfs(target: &Target) -> Result<Webhdfs> {
    let (address, root) = (target.address()?, root_of(target)?);
    let (host, port) = (address.host_str().unwrap_or_default(), address.port());
    let scheme = if target.scheme().ends_with("+https") { "https" } else { "http" };
    let mut webhdfs = Webhdfs::default()
        .endpoint(&format!("{scheme}://{host}:{}", port.unwrap_or(9870)))
        .atomic_write_dir(&format!("{}/_landfall/", root.trim_matches('/')))
        .disable_list_batch();
    if let Some(user) = target.user() {
        webhdfs = webhdfs.user_name(&user);
    }
    Ok(match &target.password {
        Some(token) => webhdfs.delegation(token.expose()),
        None => webhdfs,
    })
}

/// Formats an error without the request URL, which may hold a token.
fn error_message(error: &opendal::Error) -> String {
    let causes = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    let cause = causes.last().map(|cause| format!(": {cause}")).unwrap_or_default();
    format!("{}{cause}", error.message())
}

fn read_error(path: &str, error: &opendal::Error) -> String {
    format!("cannot read {path}: {}", error_message(error))
}

fn write_error(path: &str, error: &opendal::Error) -> String {
    format!("cannot write {path}: {}", error_message(error))
}
