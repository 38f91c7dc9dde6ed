//! Text in, an immutable table of rules out. A reload swaps the table whole.

mod addresses;
pub mod attribute;
mod changes;
mod condition;
mod domain;
mod endpoints;
pub mod files;
mod names;
mod native;
mod path;
mod problem;
mod rate;
mod route;
mod rule;
mod yaml;

use std::path::Path;

pub use self::{
    addresses::Addresses,
    changes::changes,
    condition::Condition,
    domain::{AccessList, ApiKey, Domain, KeyHash, Origin, Tenant},
    endpoints::Endpoints,
    names::{Names, lowercase},
    path::RequestPath,
    problem::{Mistake, Problem, Problems},
    rate::parse_duration,
    rule::{CONFLICTING_IDENTITY, DENIED, Factor, Layer, Options, Rule, Shadow},
};
use self::{problem::Report, yaml::Node};

pub const DEFAULT_PATH: &str = "weir.yaml";

#[derive(Debug, Default)]
pub struct Policy {
    domains: Vec<Domain>,
    names: Names,
}

impl Policy {
    /// From a file, or a folder of them.
    pub fn load(path: &Path) -> Result<Self, Problems> {
        let files = files::list(path)?;
        Self::compile(files.iter().map(|file| Ok((file.as_path(), files::read(file)?))))
    }

    /// `file` only names the text in problems.
    pub fn parse(file: &Path, text: &str) -> Result<Self, Problems> {
        Self::compile([Ok((file, text.to_owned()))])
    }

    fn compile<'a>(
        sources: impl IntoIterator<Item = Result<(&'a Path, String), Problem>>,
    ) -> Result<Self, Problems> {
        let mut policy = Self::default();
        let mut homes = Vec::new();
        let mut problems = Vec::new();
        for source in sources {
            match source {
                Ok((file, text)) => problems.extend(policy.add_file(file, &text, &mut homes)),
                Err(problem) => problems.push(problem),
            }
        }
        if problems.is_empty() { Ok(policy) } else { Err(Problems(problems)) }
    }

    /// `homes` holds the file of each domain so far.
    fn add_file<'a>(
        &mut self,
        file: &'a Path,
        text: &str,
        homes: &mut Vec<&'a Path>,
    ) -> Vec<Problem> {
        let report = Report::new(file);
        let documents = yaml::parse(text, &report).unwrap_or_default();
        if documents.is_empty() && report.is_clean() {
            report.add(1, || {
                Mistake::new(
                    "this file holds no policy",
                    "begin it with a domain, like `domain: api`",
                )
            });
        }
        for document in &documents {
            let root = Node::root(document, text, &report);
            let Some((mut domain, named_at)) = native::read(root) else { continue };
            if let Some(other) = self.names.find(&domain.name) {
                named_at.complain(
                    format!(
                        "domain `{}` is also defined in {}",
                        domain.name,
                        homes[other].display()
                    ),
                    "put all of a domain in one place, or rename one",
                );
                continue;
            }
            domain.number = self.names.add(&domain.name);
            self.domains.push(domain);
            homes.push(file);
        }
        drop(documents);
        report.into_problems()
    }

    pub fn domain(&self, name: &str) -> Option<&Domain> {
        self.names.find(name).map(|number| &self.domains[number])
    }

    pub fn domains(&self) -> &[Domain] {
        &self.domains
    }
}
