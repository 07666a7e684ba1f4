//! `generate`, which root runs to install its files.

use std::fs;
use std::os::unix::fs::{lchown, symlink};

use ctxperf_tests::{ctxperf, needs};

#[test]
fn root_writes_no_page_through_a_users_link() {
    needs!(Root);
    let share = tempfile::tempdir().unwrap();
    let (pages, target) = (share.path().join("man/man1"), share.path().join("target"));
    fs::create_dir_all(&pages).unwrap();
    symlink(&target, pages.join("ctxperf.1")).unwrap();
    lchown(pages.join("ctxperf.1"), Some(65534), None).unwrap();
    let outcome = ctxperf("generate").arg(share.path()).run();
    assert!(outcome.refusal(1).contains("symbolic link") && !target.exists(), "{outcome}");
}

#[test]
fn root_makes_no_directory_through_a_users_link() {
    needs!(Root);
    let [share, target] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    symlink(&target, share.path().join("man")).unwrap();
    lchown(share.path().join("man"), Some(65534), None).unwrap();
    let outcome = ctxperf("generate").arg(share.path()).run();
    assert!(outcome.refusal(1).contains("symbolic link"), "{outcome}");
    assert_eq!(fs::read_dir(&target).unwrap().count(), 0);
}
