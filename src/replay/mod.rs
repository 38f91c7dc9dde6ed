//! Access logs: what a policy would have refused, and what policy they suggest.
