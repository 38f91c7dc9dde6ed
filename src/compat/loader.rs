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
    yaml::{self, Document, Node},
};

impl Policy {
    /// Reads a file, or a folder of them.
    pub fn load(path: &Path, settings: &FormatSettings) -> Result<Self, Problems> {
        let files = files::read_all(files::list(path, settings.all_files)?)?;
        Self::from_texts(files.iter().map(|(file, text)| (&**file, &**text)), settings)
    }

    /// Reads the text of one file. `file` only names the text in problems.
    pub fn parse(file: &Path, text: &str, settings: &FormatSettings) -> Result<Self, Problems> {
        Self::from_texts([(file, text)], settings)
    }

    fn from_texts<'a>(
        files: impl IntoIterator<Item = (&'a Path, &'a str)>,
        settings: &FormatSettings,
    ) -> Result<Self, Problems> {
        let mut loader = Loader::new(settings);
        (loader.problems, loader.policy.warnings) =
            yaml::read_files(files, native::no_policy, |all| loader.add_documents(all));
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

    fn add_documents(&mut self, documents: Vec<Document<'_>>) {
        let all_files = self.policy.settings.all_files;
        let (with_descriptors, parts): (Vec<_>, Vec<_>) = documents
            .into_iter()
            .partition(|document| descriptor_yaml::is_in_this_format(document.root(), all_files));
        for document in native::join(parts) {
            self.add_native(document.root());
        }
        for document in with_descriptors {
            self.add_descriptors(document.root());
        }
    }

    fn add_native(&mut self, root: Node<'_>) -> Option<()> {
        let FormatSettings { shadow, on_store_failure, .. } = *self.policy.settings;
        let (domain, named_at) = native::read(root)?;
        let secret_attributes = self.policy.settings.secret_keys.clone();
        let domain = Domain { number: self.sources.len(), secret_attributes, ..domain };
        let domain = AnyDomain::Native(domain.with_defaults(shadow, on_store_failure).into());
        named_at.check(self.add_domain(domain, named_at.path()))
    }

    fn add_descriptors(&mut self, root: Node<'_>) -> Option<()> {
        let [named_at, list] = descriptor_yaml::open(root);
        let (name, named_at) = native::read_domain_name(root, named_at)?;
        descriptor_yaml::read(list, named_at.check(self.descriptor_domain(name, root.path()))?);
        Some(())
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
                _ => "rename one, since the two formats do not mix",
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
