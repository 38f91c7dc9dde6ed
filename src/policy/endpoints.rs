//! Finds the endpoints that a path matches, at a cost that does not grow with their number.

use std::borrow::Cow;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Names, RequestPath, route::Route, segment::Segment};

/// A domain's endpoints, with the patterns that lead to them.
#[derive(Debug, Default)]
pub struct Endpoints {
    pub names: Names,
    /// Each pattern as it is written, with its endpoint.
    pub patterns: Vec<(usize, Box<str>)>,
    pub(super) root: Branch,
}

/// What a path matches.
#[derive(Default)]
pub struct Matches<'a> {
    /// The endpoints of all of its readings.
    pub endpoints: SmallVec<[usize; 4]>,
    /// Those of them that some reading does not match.
    pub doubtful: Vec<usize>,
    /// The values of `{name}` segments, from the first reading that matches each endpoint.
    pub captures: Vec<(&'a str, Cow<'a, str>)>,
    /// An endpoint that the path would match with a method, where none was given.
    pub without_method: Option<usize>,
}

/// A tree of the patterns' segments up to their first `**`.
#[derive(Debug, Default)]
pub(super) struct Branch {
    literals: HashMap<Box<str>, Branch>,
    /// Every segment that has a wildcard leads here.
    any: Option<Box<Branch>>,
    /// Patterns that end here or go on with `**`, each with its endpoint.
    routes: Vec<(Route, usize)>,
}

impl Endpoints {
    pub(super) fn add_route(&mut self, endpoint: usize, route: Route) {
        let mut branch = &mut self.root;
        for segment in &route.segments {
            branch = match segment {
                Segment::Literal(literal) => branch.literals.entry(literal.clone()).or_default(),
                Segment::One(_) => branch.any.get_or_insert_default(),
                Segment::Many => break,
            };
        }
        branch.routes.push((route, endpoint));
    }

    /// Whether some pattern has a `{name}` segment of this name.
    pub fn captures(&self, name: &str) -> bool {
        self.root.captures(name)
    }

    /// Matches each reading of the path against the patterns that allow any of the methods.
    pub fn find<'a, 'm>(
        &'a self,
        methods: impl Iterator<Item = &'m str> + Clone,
        path: &'a str,
    ) -> Matches<'a> {
        let mut matches = Matches::default();
        for (place, reading) in RequestPath::readings(path).iter().enumerate() {
            let (segments, mut found) = (reading.segments(), SmallVec::<[usize; 4]>::new());
            self.root.visit(segments, &mut |(route, endpoint)| {
                if !route.allows(methods.clone()) {
                    if methods.clone().next().is_none() && route.matches(segments).is_some() {
                        matches.without_method = Some(*endpoint);
                    }
                } else if let Some(captures) = route.matches(segments) {
                    found.push(*endpoint);
                    if !matches.endpoints.contains(endpoint) {
                        let values = captures.iter().map(|it| (it.name, it.value(segments)));
                        matches.captures.extend(values);
                    }
                }
            });
            matches
                .doubtful
                .extend(matches.endpoints.iter().filter(|number| !found.contains(number)));
            found.retain(|endpoint| !matches.endpoints.contains(endpoint));
            if place > 0 {
                matches.doubtful.extend(&found);
            }
            matches.endpoints.extend(found);
        }
        matches
    }
}

impl Branch {
    fn captures(&self, name: &str) -> bool {
        let mut segments = self.routes.iter().flat_map(|(route, _)| &route.segments);
        let is_it = |own: &str| own.eq_ignore_ascii_case(name);
        segments.any(|segment| matches!(segment, Segment::One(one) if one.names().any(is_it)))
            || self.literals.values().chain(self.any.as_deref()).any(|child| child.captures(name))
    }

    /// Hands `candidate` each pattern that could match the `rest` of a path.
    fn visit<'a>(&'a self, rest: &[Cow<'_, str>], candidate: &mut impl FnMut(&'a (Route, usize))) {
        self.routes.iter().for_each(&mut *candidate);
        if let Some((segment, rest)) = rest.split_first() {
            for branch in self.literals.get(&**segment).into_iter().chain(self.any.as_deref()) {
                branch.visit(rest, candidate);
            }
        }
    }
}
