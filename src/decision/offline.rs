//! Decides calls at times that are given, with no service.
