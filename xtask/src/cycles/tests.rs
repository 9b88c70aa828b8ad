//! Each test writes a small crate, and looks for its cycles.

use super::*;

/// The first file is the crate's root.
fn cycles_in(files: &[(&str, &str)]) -> Vec<Vec<String>> {
    let sh = Shell::new().unwrap();
    let directory = sh.create_temp_dir().unwrap();
    for (name, source) in files {
        sh.write_file(directory.path().join(name), source).unwrap();
    }
    cycles(&Modules::read(&directory.path().join(files[0].0)).unwrap())
}

#[test]
fn a_circle_is_found_across_files_and_levels() {
    let found = cycles_in(&[
        ("lib.rs", "mod a; mod b; mod c; mod d { use crate::a::A; }"),
        ("a.rs", "mod inner; pub struct A;"),
        ("a/inner.rs", "use crate::b::B;"),
        ("b/mod.rs", "pub struct B(super::c::C);"),
        ("c.rs", "use crate::{a::{self, A}}; pub struct C;"),
    ]);
    let imports = [
        "a -> b (a::inner uses crate::b::B)",
        "b -> c (b uses super::c::C)",
        "c -> a (c uses crate::a)",
    ];
    assert_eq!(found, [imports]);
}

#[test]
fn each_way_to_name_a_sibling_counts() {
    for (root, user) in [
        ("pub use b::B;", "use crate::B;"),
        ("pub use b::B as Other;", "use crate::Other;"),
        ("pub use b::*;", "use crate::B;"),
        ("use b::B;", "use super::*; fn f(_: B) {}"),
        ("", "fn f() { use crate::b::B; }"),
        ("", "fn f() { vec![(1, crate::b::B)]; }"),
    ] {
        let source = format!(
            "{root} mod a {{ pub struct A; {user} }} mod b {{ pub struct B(crate::a::A); }}"
        );
        assert_eq!(cycles_in(&[("lib.rs", &source)]).len(), 1, "{source}");
    }
}

#[test]
fn parents_tests_and_other_crates_make_no_circle() {
    let source = "
        pub use other::*;
        pub struct Root(a::A);
        mod a {
            use crate::{Foreign, Root};
            pub struct A;
            #[cfg(test)] mod tests { use crate::b::B; }
        }
        mod b { use super::*; pub struct B(a::A); }";
    assert_eq!(cycles_in(&[("lib.rs", source)]), Vec::<Vec<String>>::new());
}
