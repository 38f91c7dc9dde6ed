//! Defines the attributes that the directory gives an API key.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::DirectoryRecord;
use crate::policy::{
    KeyHash, Mistake,
    attribute::{is_reserved, is_secret},
    check_name, write_pairs,
};

/// The names and values of one key's attributes may take this many bytes together.
const MAX_BYTES: usize = 1_024;

/// The attributes that are added to each call with one key. As JSON, it is the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyAttributes {
    pub key: KeyHash,
    /// The names are in lower case.
    pub attributes: BTreeMap<String, String>,
    /// The tenant has chosen them, so they count beside a call's own and spare it no limit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub self_service: bool,
}

impl KeyAttributes {
    /// Checks the attributes, and leaves out those whose values are empty.
    pub fn new(
        key: KeyHash,
        pairs: impl IntoIterator<Item = (String, String)>,
        self_service: bool,
    ) -> Result<Self, Mistake> {
        let mut attributes = BTreeMap::new();
        for (name, value) in pairs {
            let name = name.trim().to_ascii_lowercase();
            check_attribute(&name)?;
            let value = Some(value.trim()).filter(|value| !value.is_empty());
            if let Some(value) = value.map(check_name).transpose()?
                && attributes.insert(name, value.to_owned()).is_some()
            {
                return Err(Mistake::new("an attribute is given twice", "give each one value"));
            }
        }
        if attributes.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
            > MAX_BYTES
        {
            let cause = format!("a key's attributes may take {MAX_BYTES} bytes");
            return Err(Mistake::new(cause, "give it fewer, or shorter ones"));
        }
        Ok(Self { key, attributes, self_service })
    }

    /// Gives the value of an attribute, whose name is in lower case.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.attributes.get(name).map(String::as_str)
    }

    /// Writes the attributes as in `project=web`.
    pub fn describe(&self) -> String {
        let owner = if self.self_service { " (self-service)" } else { "" };
        write_pairs(&self.attributes) + owner
    }
}

fn check_attribute(name: &str) -> Result<(), Mistake> {
    let cause = if check_name(name)?.contains([',', ';', '=', '*']) {
        "an attribute's name may not hold `,`, `;`, `=` or `*`".to_owned()
    } else if is_reserved(name) {
        format!("a key may not set `{name}`")
    } else if is_secret(name) {
        format!("an attribute named `{name}` is taken for a secret, and the directory keeps none")
    } else {
        return Ok(());
    };
    Err(Mistake::new(cause, "give the attribute another name"))
}

impl DirectoryRecord {
    fn position_of(&self, key: KeyHash) -> Result<usize, usize> {
        self.key_attributes.binary_search_by_key(&key.0, |it| it.key.0)
    }

    pub fn attributes_of(&self, key: KeyHash) -> Option<&Arc<KeyAttributes>> {
        self.position_of(key).ok().map(|position| &self.key_attributes[position])
    }

    /// Replaces all attributes of one key.
    pub(super) fn set_attributes(&mut self, new: &KeyAttributes) {
        self.clear_attributes(new.key);
        if let Err(position) = self.position_of(new.key)
            && !new.attributes.is_empty()
        {
            self.key_attributes.insert(position, Arc::new(new.clone()));
        }
    }

    fn clear_attributes(&mut self, key: KeyHash) {
        if let Ok(position) = self.position_of(key) {
            self.key_attributes.remove(position);
        }
    }

    /// Takes a key and its attributes out of the record.
    pub(super) fn remove_key(&mut self, key: KeyHash) {
        self.keys.retain(|&other| other != key);
        self.clear_attributes(key);
    }
}
