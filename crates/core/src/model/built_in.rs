//! The operations that the daemon answers itself.

/// They are granted and called by name like any other, and send nothing anywhere.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BuiltIn {
    ScanInput,
    ScanOutput,
    Sign,
    Verify,
}

impl BuiltIn {
    /// No operation in a manifest may begin with it.
    pub const PREFIX: &str = "enigmagent_";
    pub const ALL: [Self; 4] = [Self::ScanInput, Self::ScanOutput, Self::Sign, Self::Verify];

    pub fn name(self) -> &'static str {
        match self {
            Self::ScanInput => "enigmagent_scan_input",
            Self::ScanOutput => "enigmagent_scan_output",
            Self::Sign => "enigmagent_sign",
            Self::Verify => "enigmagent_verify",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|one| one.name() == name)
    }
}
