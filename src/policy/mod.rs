//! Text in, an immutable table of rules out. A reload swaps the table whole.

mod addresses;
pub mod attribute;
mod changes;
mod compile;
mod condition;
mod descriptors;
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
mod settings;
mod yaml;

use std::{path::Path, sync::Arc};

use foldhash::HashMap;

use self::compile::Compiler;
pub use self::{
    addresses::{Addresses, parse_network, unwrap_ipv4},
    changes::{Change, changes},
    condition::Condition,
    descriptors::{DescriptorRule, Descriptors, Entries, Found, Step, WIRE_UNITS, Window},
    domain::{AccessList, ApiKey, Domain, HeaderFamily, KeyHash, Origin, Tenant},
    endpoints::Endpoints,
    names::{Names, lowercase},
    native::{check_name, parse_day, parse_key, parse_zone},
    path::RequestPath,
    problem::{Mistake, Problem, Problems},
    rate::{parse_amount, parse_duration, parse_timeout},
    rule::{BLOCKED, CONFLICTING_IDENTITY, DENIED, Factor, Layer, Options, Rule, Shadow},
    settings::FormatSettings,
};
use crate::proto::xds::RateLimitConfig;

/// The domain that a command means when there are several and none is named: the starter's.
pub const DEFAULT_DOMAIN: &str = "api";
pub const DEFAULT_PATH: &str = "weir.yaml";

#[derive(Debug, Default)]
pub struct Policy {
    domains: Vec<Domain>,
    by_name: HashMap<Arc<str>, usize>,
    /// Only in Weir's own format does a domain's letter case not matter.
    by_lower_case_name: HashMap<Box<str>, usize>,
    pub settings: Arc<FormatSettings>,
    /// What is written to no effect.
    pub warnings: Vec<Problem>,
}

impl Policy {
    /// From a file, or a folder of them.
    pub fn load(path: &Path, settings: &FormatSettings) -> Result<Self, Problems> {
        let mut compiler = Compiler::new(settings);
        for file in files::list(path, settings.all_files)? {
            match files::read(&file) {
                Ok(text) => compiler.add_file(&file, &text),
                Err(problem) => compiler.problems.push(problem),
            }
        }
        compiler.finish()
    }

    /// `file` only names the text in problems.
    pub fn parse(file: &Path, text: &str, settings: &FormatSettings) -> Result<Self, Problems> {
        let mut compiler = Compiler::new(settings);
        compiler.add_file(file, text);
        compiler.finish()
    }

    pub fn from_xds(
        resources: &[RateLimitConfig],
        settings: &FormatSettings,
    ) -> Result<Self, Problems> {
        let mut compiler = Compiler::new(settings);
        resources.iter().for_each(|resource| compiler.add_resource(resource));
        compiler.finish()
    }

    pub fn domain(&self, name: &str) -> Option<&Domain> {
        let number =
            self.by_name.get(name).or_else(|| self.by_lower_case_name.get(&*lowercase(name)))?;
        Some(&self.domains[*number])
    }

    /// With no name, the only one or else the default.
    pub fn choose_domain(&self, name: Option<&str>) -> Result<&Domain, Mistake> {
        let name = match (name, self.domains()) {
            (None, [only]) => return Ok(only),
            _ => name.unwrap_or(DEFAULT_DOMAIN),
        };
        self.domain(name).ok_or_else(|| {
            let known = itertools::join(self.domains.iter().map(|domain| &domain.name), ", ");
            Mistake::new(
                format!("the policy has no domain `{name}`"),
                format!("choose one with --domain: {known}"),
            )
        })
    }

    pub fn domains(&self) -> &[Domain] {
        &self.domains
    }
}
