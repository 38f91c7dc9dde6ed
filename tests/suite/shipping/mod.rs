//! What is in deploy/, and the ways to install and try Weir.
