//! Makes the IDs of leases, reservations and replicas, and the local admin token.

/// Returns 32 hexadecimal digits that cannot be guessed.
pub fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
