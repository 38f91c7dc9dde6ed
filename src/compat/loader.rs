//! Gathers the domains of several files or xDS resources into one policy. It tells the format of
//! each YAML document, and hands the document to that format's reader.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    AnyDomain, DescriptorDomain, FormatSettings, Policy,
    domain::{xds, yaml as descriptor_yaml},
    proto::RateLimitConfig,
};
use crate::policy::{
    Domain, Mistake, Problem, Problems, files, native,
    yaml::{self, Node},
};

impl Policy {
    /// Reads a file, or a folder of them.
    pub fn load(path: &Path, settings: &FormatSettings) -> Result<Self, Problems> {
        let mut loader = Loader::new(settings);
        for file in files::list(path, settings.all_files)? {
            match files::read(&file) {
                Ok(text) => loader.add_file(&file, &text),
                Err(problem) => loader.problems.push(problem),
            }
        }
        loader.finish()
    }

    /// Reads the text of one file. `file` only names the text in problems.
    pub fn parse(file: &Path, text: &str, settings: &FormatSettings) -> Result<Self, Problems> {
        let mut loader = Loader::new(settings);
        loader.add_file(file, text);
        loader.finish()
    }

    pub(super) fn from_xds(
        resources: &[RateLimitConfig],
        settings: &FormatSettings,
    ) -> Result<Self, Problems> {
        let mut loader = Loader::new(settings);
        resources.iter().for_each(|resource| loader.add_resource(resource));
        loader.finish()
    }
}

/// A policy that is being read, with the problems that have been found so far.
struct Loader {
    policy: Policy,
    /// This has the file or resource in which each domain first appeared.
    sources: Vec<PathBuf>,
    problems: Vec<Problem>,
}

impl Loader {
    fn new(settings: &FormatSettings) -> Self {
        Self { policy: Policy::new(settings), sources: Vec::new(), problems: Vec::new() }
    }

    fn add_file(&mut self, file: &Path, text: &str) {
        let (problems, warnings) = yaml::read_documents(file, text, |root| {
            self.add_document(file, root);
        });
        self.problems.extend(problems);
        self.policy.warnings.extend(warnings);
    }

    fn add_document(&mut self, file: &Path, root: Node<'_>) -> Option<()> {
        let FormatSettings { all_files, shadow, on_store_failure, .. } = *self.policy.settings;
        if descriptor_yaml::is_in_this_format(root, all_files) {
            let [named_at, list] = descriptor_yaml::open(root);
            let (name, named_at) = native::read_domain_name(root, named_at)?;
            descriptor_yaml::read(list, named_at.check(self.descriptor_domain(name, file))?);
            return Some(());
        }
        let (domain, named_at) = native::read(root)?;
        let secret_attributes = self.policy.settings.secret_keys.clone();
        let domain = Domain { number: self.sources.len(), secret_attributes, ..domain };
        let domain = AnyDomain::Native(domain.with_defaults(shadow, on_store_failure).into());
        named_at.check(self.add_domain(domain, file))
    }

    fn add_resource(&mut self, config: &RateLimitConfig) {
        let source = PathBuf::from(format!("xDS resource `{}`", config.name));
        let added = match &*config.domain {
            "" => Err(Mistake::new("it has no domain", "give it the name that callers send")),
            name => self
                .descriptor_domain(name, &source)
                .and_then(|domain| xds::read(&config.descriptors, domain)),
        };
        self.problems.extend(added.err().map(|mistake| mistake.at(source, None)));
    }

    /// Gives the domain that a source's descriptors go into. It is a new one, unless domains merge.
    fn descriptor_domain(
        &mut self,
        name: &str,
        source: &Path,
    ) -> Result<&mut DescriptorDomain, Mistake> {
        let number = match self.policy.domain(name) {
            Some(AnyDomain::Descriptors(known)) if known.settings.merge_domains => known.number,
            _ => {
                let number = self.sources.len();
                let domain = DescriptorDomain::new(name, number, Arc::clone(&self.policy.settings));
                self.add_domain(AnyDomain::Descriptors(domain), source)?;
                number
            }
        };
        match &mut self.policy.domains[number] {
            AnyDomain::Descriptors(domain) => Ok(domain),
            AnyDomain::Native(_) => unreachable!("it was found or made with descriptors"),
        }
    }

    fn add_domain(&mut self, domain: AnyDomain, source: &Path) -> Result<(), Mistake> {
        if let Some(other) = self.policy.domain(domain.name()) {
            let first_source = self.sources[other.number()].display();
            let remedy = match (other, &domain) {
                (AnyDomain::Descriptors(_), AnyDomain::Descriptors(_)) => "set --merge-domains",
                _ => "rename one",
            };
            return Err(Mistake::new(
                format!("domain `{}` is also defined in {first_source}", domain.name()),
                format!("put all of a domain in one place, or {remedy}"),
            ));
        }
        self.policy.push(domain);
        self.sources.push(source.to_owned());
        Ok(())
    }

    fn finish(self) -> Result<Policy, Problems> {
        if self.problems.is_empty() { Ok(self.policy) } else { Err(Problems(self.problems)) }
    }
}
