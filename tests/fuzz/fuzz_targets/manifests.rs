//! A file of Kubernetes manifests.

#![no_main]

use usher_manifests::{Bundle, Occasion, parse};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (text, mut objects) = (text.replace('\r', "\n"), Vec::new());
    if let Err(invalid) = parse("file.yaml", &text, &mut objects) {
        return assert!((1..=text.lines().count() + 2).contains(&invalid.place.line), "{invalid}");
    }
    let bundle = Bundle::new(objects, Some("shop".into())).ordered();
    let stored = Bundle::decode(&bundle.encode()).unwrap();
    assert_eq!(stored.digest(), bundle.digest());
    for occasion in [Occasion::Install, Occasion::Upgrade, Occasion::Rollback, Occasion::Remove] {
        let waves = |bundle: &Bundle| bundle.schedule(occasion).waves().count();
        assert_eq!(waves(&stored), waves(&bundle));
    }
});
