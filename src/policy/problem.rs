//! Mistakes in a policy: where, what, and what to do about it.

use std::{
    cell::{Cell, RefCell},
    fmt,
    path::{Path, PathBuf},
};

use serde::Serialize;

/// More problems than this would scroll the first ones, which often cause the rest, out of sight.
const MAX_SHOWN: usize = 50;

/// A mistake, with the file and the line that it is in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub file: PathBuf,
    /// A problem with the file as a whole has no line.
    pub line: Option<u64>,
    pub cause: String,
    pub suggestion: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        write!(f, ": {}\n  help: {}", self.cause, self.suggestion)
    }
}

/// The reasons why a policy did not load. There is at least one.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", itertools::join(.0, "\n"))]
pub struct Problems(pub Vec<Problem>);

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

/// A problem before its place is known.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {suggestion}")]
pub struct Mistake {
    pub cause: String,
    pub suggestion: String,
}

impl Mistake {
    pub fn new(cause: impl Into<String>, suggestion: impl Into<String>) -> Self {
        Self { cause: cause.into(), suggestion: suggestion.into() }
    }

    /// Makes the mistake of a word that is none of the known ones, and suggests the nearest of
    /// those.
    pub fn unknown<'a>(what: &str, word: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        const MAX_LISTED: usize = 32;
        let known: Vec<&str> = known.into_iter().collect();
        let likeness =
            |other: &str| strsim::normalized_damerau_levenshtein(&word.to_lowercase(), other);
        let nearest =
            known.iter().map(|other| (likeness(other), other)).max_by(|a, b| a.0.total_cmp(&b.0));
        let suggestion = match nearest {
            Some((likeness, other)) if likeness > 0.6 => format!("did you mean `{other}`?"),
            Some(_) => {
                format!("use one of: {}", itertools::join(known.iter().take(MAX_LISTED), ", "))
            }
            None => format!("no {what} is defined; define it, or remove it here"),
        };
        Self::new(format!("unknown {what} `{word}`"), suggestion)
    }

    /// Gives the mistake its place.
    pub fn at(self, file: impl Into<PathBuf>, line: Option<u64>) -> Problem {
        Problem { file: file.into(), line, cause: self.cause, suggestion: self.suggestion }
    }
}

/// Collects the problems of one file, so that a reader can go on and report them all at once.
#[derive(Default)]
pub struct ProblemLog {
    file: PathBuf,
    problems: RefCell<Vec<Problem>>,
    /// This also counts the problems that are not shown.
    count: Cell<usize>,
    warnings: RefCell<Vec<Problem>>,
}

impl ProblemLog {
    pub fn new(file: impl Into<PathBuf>) -> Self {
        Self { file: file.into(), ..Self::default() }
    }

    pub fn file(&self) -> &Path {
        &self.file
    }

    /// Adds a problem. It takes a function, since a suggestion can cost a search of every name.
    pub fn add(&self, line: u64, mistake: impl FnOnce() -> Mistake) {
        self.count.update(|count| count + 1);
        self.push(&self.problems, line, mistake);
    }

    pub fn warn(&self, line: u64, mistake: Mistake) {
        self.push(&self.warnings, line, || mistake);
    }

    fn push(&self, list: &RefCell<Vec<Problem>>, line: u64, mistake: impl FnOnce() -> Mistake) {
        let mut list = list.borrow_mut();
        if list.len() < MAX_SHOWN {
            let problem = mistake().at(&self.file, Some(line));
            if !list.contains(&problem) {
                list.push(problem);
            }
        }
    }

    pub fn problems_so_far(&self) -> usize {
        self.count.get()
    }

    /// Returns the problems, and the warnings.
    pub fn finish(&self) -> (Vec<Problem>, Vec<Problem>) {
        let mut problems = self.problems.take();
        problems.sort_by_key(|problem| problem.line);
        (problems, self.warnings.take())
    }
}
