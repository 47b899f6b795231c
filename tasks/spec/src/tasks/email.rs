//! The `email` task: sends a message, with a query's result inline and attached.

use landfall_connections::{System, Target};
use lettre::message::Mailbox;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::wait::SQL_SYSTEMS;
use crate::ProcessSpec;
use crate::keys::Texts;
use crate::preparation::Preparation;
use crate::sql::{self, Dialect};
use crate::task_type::TaskType;
use crate::transfer::Source;
use crate::validation::Validator;

const MAX_SHOWN_ROWS: u32 = 5000;

/// Sends a message, usually with the result of a query.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EmailTask {
    /// The name of an `smtp:` or `smtps:` connection.
    via: String,
    to: Texts,
    #[serde(default)]
    cc: Texts,
    #[serde(default)]
    bcc: Texts,
    subject: String,
    /// Plain text, which goes above the table.
    text: Option<String>,
    /// The database or Hive that the query runs on.
    connection: Option<String>,
    /// One SELECT. Give this or `file`.
    query: Option<String>,
    /// A file with the query, relative to the project's folder.
    file: Option<String>,
    /// Attaches the whole result under this file name, which must end in `.csv` or `.xlsx`.
    attach: Option<String>,
    /// How many rows the message itself shows: 100 by default, and at most 5,000.
    show_rows: Option<u32>,
    #[serde(default)]
    when_empty: WhenEmpty,
}

/// What to do if the query returns no rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WhenEmpty {
    #[default]
    Send,
    /// The task succeeds, and sends nothing.
    Skip,
    Fail,
}

#[derive(Serialize, Deserialize)]
pub struct EmailJob {
    pub server: Target,
    /// To, Cc and Bcc.
    pub recipients: [Vec<String>; 3],
    pub subject: String,
    pub text: String,
    pub source: Option<Source>,
    pub attachment: Option<String>,
    pub show_rows: usize,
    pub when_empty: WhenEmpty,
}

impl EmailTask {
    fn recipients(&self) -> [(&'static str, &Texts); 3] {
        [("to", &self.to), ("cc", &self.cc), ("bcc", &self.bcc)]
    }
}

impl TaskType for EmailTask {
    fn validate(&self, validator: &mut Validator<'_>) {
        if let Some((_, server)) = validator.system(&["via"], &self.via, &[System::Smtp])
            && server.from.as_ref().is_none_or(|from| mailbox(from).is_err())
        {
            let hint = "write it like `from: Reports <reports@example.com>`";
            validator.report_with_hint(
                &["via"],
                format!("connection `{}` needs an address under `from`", self.via),
                hint,
            );
        }
        if self.to.is_empty() {
            validator.report(&["to"], "there is nobody to send it to");
        }
        for (key, addresses) in self.recipients() {
            for address in addresses.iter() {
                validator.template(&[key], address);
                if let Some(message) = mailbox(address).err().filter(|_| !address.contains('{')) {
                    validator.report_with_hint(&[key], message, "write several as a list");
                }
            }
        }
        for (key, text) in [
            ("subject", Some(&self.subject)),
            ("text", self.text.as_ref()),
            ("attach", self.attach.as_ref()),
        ] {
            text.and_then(|text| validator.template(&[key], text));
        }
        if self.attach.as_ref().is_some_and(|name| is_workbook(name).is_none()) {
            validator.report_with_hint(
                &["attach"],
                "the name must end in `.csv` or `.xlsx`",
                "write it like `sales-{{ ds }}.xlsx`",
            );
        }
        if self.show_rows > Some(MAX_SHOWN_ROWS) {
            validator
                .report(&["show_rows"], "a message shows at most 5,000 rows: `attach` the rest");
        }
        let Some(name) = &self.connection else {
            let keys = [("query", &self.query), ("file", &self.file), ("attach", &self.attach)];
            return validator.forbid(
                &[],
                "a message that has no `connection`",
                &keys.map(|(key, value)| (key, value.is_some())),
            );
        };
        let dialect = validator.dialect(&["connection"], name, SQL_SYSTEMS);
        let statements = validator.sql((&self.query, &self.file), name, dialect);
        validator.one_query(&[if self.query.is_some() { "query" } else { "file" }], statements);
    }

    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<ProcessSpec, String> {
        let source = self.connection.as_ref().map(|name| {
            let target = preparation.target(name, SQL_SYSTEMS)?;
            let query = Some(sql::query(
                &preparation.sql(&self.query, &self.file)?,
                Dialect::of(&target)?,
            )?);
            let session_zone = Some(preparation.zone());
            Ok::<_, String>(Source {
                targets: vec![target],
                query,
                session_zone,
                ..Source::default()
            })
        });
        let server = preparation.target(&self.via, &[System::Smtp])?;
        let [to, cc, bcc] = self.recipients().map(|(key, addresses)| {
            addresses
                .iter()
                .map(|address| preparation.text(key, address))
                .collect::<Result<Vec<_>, _>>()
        });
        let line = |what, text| {
            Ok::<_, String>(
                preparation.text(what, text)?.replace(char::is_control, " ").trim().to_owned(),
            )
        };
        let job = EmailJob {
            server,
            recipients: [to?, cc?, bcc?],
            subject: line("the subject", &self.subject)?,
            text: preparation.text("the text", self.text.as_deref().unwrap_or_default())?,
            source: source.transpose()?,
            attachment: self.attach.as_ref().map(|name| line("`attach`", name)).transpose()?,
            show_rows: self.show_rows.unwrap_or(100).min(MAX_SHOWN_ROWS) as usize,
            when_empty: self.when_empty,
        };
        ProcessSpec::built_in("Email", &job)
    }

    fn connections(&self) -> Vec<&str> {
        [self.via.as_str()].into_iter().chain(self.connection.as_deref()).collect()
    }

    fn is_unsafe_to_rerun(&self) -> bool {
        true
    }
}

pub fn mailbox(address: &str) -> Result<Mailbox, String> {
    let parsed = address.trim().parse().ok().filter(|_| !address.trim().contains(char::is_control));
    parsed.ok_or(format!("{address:?} is not an email address"))
}

/// Whether the name ends in `.xlsx`. `None` if it ends in neither that nor `.csv`.
pub fn is_workbook(name: &str) -> Option<bool> {
    let name = name.trim().to_lowercase();
    (name.ends_with(".xlsx") || name.ends_with(".csv")).then(|| name.ends_with(".xlsx"))
}
