//! Gathers the domains of several sources into one policy.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    Descriptors, Domain, FormatSettings, Mistake, Policy, Problem, Problems,
    descriptors::{xds, yaml as descriptor_yaml},
    lowercase, native,
    problem::Report,
    yaml::{self, Node},
};
use crate::proto::xds::RateLimitConfig;

pub struct Compiler {
    policy: Policy,
    /// The first source of each domain.
    homes: Vec<PathBuf>,
    pub problems: Vec<Problem>,
}

impl Compiler {
    pub fn new(settings: &FormatSettings) -> Self {
        let policy = Policy { settings: Arc::new(settings.clone()), ..Policy::default() };
        Self { policy, homes: Vec::new(), problems: Vec::new() }
    }

    pub fn add_file(&mut self, file: &Path, text: &str) {
        let report = Report::new(file);
        let documents = yaml::parse(text, &report).unwrap_or_default();
        if documents.is_empty() && report.problems_so_far() == 0 {
            report.add(1, || {
                Mistake::new(
                    "this file holds no policy",
                    "begin it with a domain, like `domain: api`",
                )
            });
        }
        for document in &documents {
            self.add_document(file, Node::root(document, text, &report));
        }
        drop(documents);
        let (problems, warnings) = report.finish();
        self.problems.extend(problems);
        self.policy.warnings.extend(warnings);
    }

    fn add_document(&mut self, file: &Path, root: Node<'_>) -> Option<()> {
        if descriptor_yaml::is_in_this_format(root, self.policy.settings.all_files) {
            let [named_at, list] = descriptor_yaml::open(root);
            let (name, named_at) = native::read_domain_name(root, named_at)?;
            let tree = self.tree(name, file).map_or_else(|it| named_at.reject(|| it), Some)?;
            descriptor_yaml::read(list, tree);
        } else {
            let (mut domain, named_at) = native::read(root)?;
            domain.shadow.on = domain.shadow.on.or(self.policy.settings.shadow.then_some(true));
            domain.on_store_failure.get_or_insert(self.policy.settings.on_store_failure);
            self.add_domain(domain, file).map_or_else(|it| named_at.reject(|| it), Some)?;
        }
        Some(())
    }

    pub fn add_resource(&mut self, config: &RateLimitConfig) {
        let source = PathBuf::from(format!("xDS resource `{}`", config.name));
        let added = match &*config.domain {
            "" => Err(Mistake::new("it has no domain", "give it the name that callers send")),
            name => self.tree(name, &source).and_then(|tree| xds::read(&config.descriptors, tree)),
        };
        self.problems.extend(added.err().map(|mistake| mistake.at(source, None)));
    }

    /// A new one, unless domains merge.
    fn tree(&mut self, name: &str, source: &Path) -> Result<&mut Descriptors, Mistake> {
        let known = self.policy.domain(name).filter(|domain| domain.descriptors.is_some());
        let number = match known.filter(|_| self.policy.settings.merge_domains) {
            Some(domain) => domain.number,
            None => {
                let descriptors = Some(Descriptors::new(Arc::clone(&self.policy.settings)));
                self.add_domain(
                    Domain { name: name.into(), descriptors, ..Domain::default() },
                    source,
                )?
            }
        };
        Ok(self.policy.domains[number].descriptors.as_mut().expect("it was found or made with one"))
    }

    fn add_domain(&mut self, mut domain: Domain, source: &Path) -> Result<usize, Mistake> {
        if let Some(other) = self.policy.domain(&domain.name) {
            let can_merge = other.descriptors.is_some() && domain.descriptors.is_some();
            return Err(Mistake::new(
                format!(
                    "domain `{}` is also defined in {}",
                    domain.name,
                    self.homes[other.number].display()
                ),
                match can_merge {
                    true => "put all of a domain in one place, or set --merge-domains",
                    false => "put all of a domain in one place, or rename one",
                },
            ));
        }
        let number = self.policy.domains.len();
        domain.number = number;
        self.policy.by_name.insert(Arc::clone(&domain.name), number);
        if domain.descriptors.is_none() {
            self.policy.by_lower_case_name.insert(lowercase(&domain.name).into(), number);
        }
        self.policy.domains.push(domain);
        self.homes.push(source.to_owned());
        Ok(number)
    }

    pub fn finish(self) -> Result<Policy, Problems> {
        if self.problems.is_empty() { Ok(self.policy) } else { Err(Problems(self.problems)) }
    }
}
