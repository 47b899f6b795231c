//! The files behind a connection, wherever they are.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::time::Duration;

use futures_util::TryStreamExt;
use opendal::layers::{RetryLayer, TimeoutLayer};
use opendal::services::{Fs, S3, Webhdfs};
use opendal::{ErrorKind, Operator};
use percent_encoding::percent_decode_str;
use regex::Regex;

use crate::context::random;
use crate::{Refusal, Result, Target};

/// S3 takes 10,000 parts, so a file may have 156 GiB.
const PART: usize = 16 << 20;

#[derive(Clone)]
pub struct Folder {
    /// Its root is that of the bucket or the file system.
    operator: Operator,
    /// From there, with a `/` at both ends.
    root: String,
    /// What Hadoop writes before such a path.
    hadoop_prefix: String,
    /// A connection's paths stay within its folder.
    is_confined: bool,
    is_local: bool,
    is_hdfs: bool,
}

/// A file on its way.
pub(crate) struct Upload {
    operator: Operator,
    writer: opendal::Writer,
    path: String,
    /// Where it is until it is whole, if the store does not see to that.
    partial: Option<String>,
    /// The bytes so far, if the store must be asked at the end whether it has them.
    unconfirmed: Option<u64>,
}

impl Folder {
    pub fn open(target: &Target) -> Result<Self> {
        opendal::install_default();
        let is_local = target.scheme() == "file";
        let (operator, root, hadoop_prefix) = if is_local {
            let path = target.url.trim().trim_start_matches("file:").trim_start_matches("//");
            let root = target.base.join(path).to_string_lossy().into_owned();
            (Operator::new(Fs::default().root("/")), root, "file://".to_owned())
        } else {
            let address = target.address()?;
            let root = percent_decode_str(address.path()).decode_utf8_lossy().into_owned();
            let host = address.host_str().unwrap_or_default();
            if target.scheme() == "s3" {
                (Operator::new(s3(target, host)?), root, format!("s3a://{host}"))
            } else {
                (
                    Operator::new(webhdfs(target, host, address.port(), &root)),
                    root,
                    "hdfs://".to_owned(),
                )
            }
        };
        let operator =
            operator.map_err(|it| format!("cannot use `{}`: {}", target.name, explain(&it)))?;
        let patience = Duration::from_secs(300);
        let operator = operator
            .layer(TimeoutLayer::new().with_io_timeout(patience))
            .layer(RetryLayer::new().with_min_delay(Duration::from_millis(200)));
        let root = root.trim_end_matches('/').to_owned() + "/";
        let (is_confined, is_hdfs) = (!target.name.is_empty(), hadoop_prefix == "hdfs://");
        Ok(Self { operator, root, hadoop_prefix, is_confined, is_local, is_hdfs })
    }

    /// The path from the top of the store.
    fn locate(&self, path: &str) -> Result<String> {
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

    /// How Hive names a path here.
    pub(crate) fn hadoop_address(&self, path: &str) -> Result<String> {
        Ok(self.hadoop_prefix.clone() + &self.locate(path)?)
    }

    /// The files that a path means, in order: itself, those that a `*` or `?` in its last part
    /// matches, or those in it if it is a folder. Names that start with `.` or `_` must be spelt.
    pub async fn find(&self, path: &str) -> Result<Vec<String>> {
        let path = path.trim();
        let (mut folder, mut pattern) = path.split_at(path.rfind('/').map_or(0, |at| at + 1));
        if !pattern.contains(['*', '?']) {
            match self.operator.stat(&self.locate(path)?).await {
                Ok(found) if found.is_file() => return Ok(vec![path.to_owned()]),
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(unreadable(path, &error));
                }
                _ => (folder, pattern) = (path, "*"),
            }
        }
        let matcher = regex::escape(pattern).replace(r"\*", ".*").replace(r"\?", ".");
        let matcher = Regex::new(&format!("^{matcher}$")).map_err(|error| error.to_string())?;
        let entries = self.operator.list(&(self.locate(folder)? + "/")).await;
        let entries = entries.map_err(|error| unreadable(path, &error))?;
        let names = entries.iter().filter(|it| !it.metadata().is_dir()).map(|it| it.name());
        let is_shown =
            |name: &str| !name.starts_with(['.', '_']) || pattern.starts_with(['.', '_']);
        let names = names.filter(|name| is_shown(name) && matcher.is_match(name));
        let mut paths: Vec<_> =
            names.map(|name| Path::new(folder).join(name).to_string_lossy().into_owned()).collect();
        paths.sort();
        Ok(paths)
    }

    pub(crate) async fn reach(&self) -> Result<(), Refusal> {
        let first = async { self.operator.lister(&self.root).await?.try_next().await };
        first.await.map(drop).map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => Refusal::Login(explain(&error)),
            _ => Refusal::Unreachable(explain(&error)),
        })
    }

    /// The file itself, or a copy with no name on this machine's disk.
    pub(crate) async fn fetch(&self, path: &str) -> Result<File> {
        let (whole, failed) = (self.locate(path)?, |it| format!("cannot read {path}: {it}"));
        if self.is_local {
            return File::open(whole).map_err(failed);
        }
        let mut file = tempfile::tempfile().map_err(failed)?;
        let pieces = async { self.operator.reader(&whole).await?.into_bytes_stream(..).await };
        let mut pieces = pieces.await.map_err(|error| unreadable(path, &error))?;
        while let Some(piece) = pieces.try_next().await.map_err(failed)? {
            file.write_all(&piece).map_err(failed)?;
        }
        file.rewind().map(|()| file).map_err(failed)
    }

    /// With the same `token`, it takes the place of what an earlier attempt left half written.
    pub(crate) async fn create(&self, path: &str, token: &str) -> Result<Upload> {
        let path = self.locate(path)?;
        let (folder, name) = path.rsplit_once('/').unwrap_or_default();
        let partial = self.is_local.then(|| format!("{folder}/.{name}.{token}.partial"));
        // A file of several parts is renamed into place, which HDFS does only if the folder exists.
        if self.is_hdfs && !folder.is_empty() {
            let made = self.operator.create_dir(&format!("{folder}/")).await;
            made.map_err(|error| unwritable(&path, &error))?;
        }
        let writer = self.operator.writer_with(partial.as_ref().unwrap_or(&path));
        let writer = if self.is_local { writer.await } else { writer.chunk(PART).await };
        let writer = writer.map_err(|error| unwritable(&path, &error))?;
        let unconfirmed = self.is_hdfs.then_some(0);
        Ok(Upload { operator: self.operator.clone(), writer, path, partial, unconfirmed })
    }

    pub(crate) async fn upload(&self, path: &str, file: File) -> Result<()> {
        let mut upload = self.create(path, &random().to_string()).await?;
        loop {
            let mut piece = Vec::new();
            match (&file).take(1 << 20).read_to_end(&mut piece).map_err(|it| it.to_string())? {
                0 => return upload.finish().await,
                _ => upload.write(piece).await?,
            }
        }
    }

    /// Removes a file, and then the folder that held only it.
    pub(crate) async fn remove_with_folder(&self, path: &str) -> Result<()> {
        let path = self.locate(path)?;
        self.operator.delete(&path).await.map_err(|error| unwritable(&path, &error))?;
        let _ = self.operator.delete(&path[..=path.rfind('/').unwrap_or(0)]).await;
        Ok(())
    }
}

impl Upload {
    pub async fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.unconfirmed.iter_mut().for_each(|size| *size += bytes.len() as u64);
        self.writer.write(bytes).await.map_err(|error| unwritable(&self.path, &error))
    }

    pub async fn finish(mut self) -> Result<()> {
        self.writer.close().await.map_err(|error| unwritable(&self.path, &error))?;
        // HDFS answers 200 to a rename that it refuses, and the library looks no further.
        if let Some(size) = self.unconfirmed {
            match self.operator.stat(&self.path).await {
                Ok(found) if found.content_length() == size => {}
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(unwritable(&self.path, &error));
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
        renamed.map_err(|error| unwritable(&self.path, &error))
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
    if target.option("virtual_host").is_some_and(|it| it == "true") {
        s3 = s3.enable_virtual_host_style();
    }
    // The machine's own role is not every owner's to use, so it must be asked for.
    if target.option("credentials").is_some_and(|it| it == "machine") {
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

fn webhdfs(target: &Target, host: &str, port: Option<u16>, root: &str) -> Webhdfs {
    let scheme = if target.scheme().ends_with("+https") { "https" } else { "http" };
    let mut webhdfs = Webhdfs::default()
        .endpoint(&format!("{scheme}://{host}:{}", port.unwrap_or(9870)))
        .atomic_write_dir(&format!("{}/_landfall/", root.trim_matches('/')))
        .disable_list_batch();
    if let Some(user) = target.user() {
        webhdfs = webhdfs.user_name(&user);
    }
    match &target.password {
        Some(token) => webhdfs.delegation(token.expose()),
        None => webhdfs,
    }
}

/// Without the request, whose address may hold a token.
fn explain(error: &opendal::Error) -> String {
    let causes = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    let cause = causes.last().map(|cause| format!(": {cause}")).unwrap_or_default();
    format!("{}{cause}", error.message())
}

fn unreadable(path: &str, error: &opendal::Error) -> String {
    format!("cannot read {path}: {}", explain(error))
}

fn unwritable(path: &str, error: &opendal::Error) -> String {
    format!("cannot write {path}: {}", explain(error))
}
