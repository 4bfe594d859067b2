//! Lists of addresses that are too long for a variable.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use usher_model::variables::cut_addresses;
use usher_node::Scope;

use crate::folder::attach;

/// Cuts each such `USHER_<STEP>_ADDRS`, and names a file with all of it in `USHER_<STEP>_ADDRS_FILE`.
/// `own` is the folder of the process, which a step's `user` may not enter.
pub(super) fn spill(scope: &mut Scope, own: &Path) -> io::Result<()> {
    for (name, whole) in cut_addresses(&mut scope.variables) {
        fs::create_dir_all(own)?;
        let outside = scope.context.user.is_some();
        let folder = if outside { std::path::absolute(std::env::temp_dir())? } else { own.into() };
        let mut file = tempfile::Builder::new().prefix("usher-addresses-").tempfile_in(folder)?;
        if outside {
            attach(own, file.path())?;
        }
        file.write_all(whole.as_bytes())?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        let (_, path) = file.keep()?;
        scope.variables.insert(format!("{name}_FILE"), path.to_string_lossy().into_owned());
    }
    Ok(())
}
