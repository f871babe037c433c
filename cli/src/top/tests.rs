use heddle_proto::v1;
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::{
    Order, Screen, Snapshot, plain,
    rows::Subject,
    screen::{Key, Look, Size},
};

const SIZE: Size = Size { columns: 100, rows: 24 };

/// Each is a name, a limit and a use in MiB. It makes one application with one container.
fn snapshot(work: &[(&str, u64, u64)]) -> Snapshot {
    let root = v1::Queue { path: "root".into(), ..Default::default() };
    let mut snapshot = Snapshot { queues: vec![root], ..Snapshot::default() };
    for (number, &(name, limit, used)) in work.iter().enumerate() {
        let id = format!("application_1727700000000_{number:04}");
        let size = Some(v1::Resources { memory_bytes: limit << 20, millicpus: 1000 });
        let container = format!("container_1727700000000_{number:04}_01_000001");
        snapshot.containers.push(v1::LiveContainer {
            status: Some(v1::ContainerStatus { container, resources: size, ..Default::default() }),
            application: id.clone(),
            name: name.into(),
            measurement: Some(v1::Measurement { memory_bytes: used << 20, millicpus: Some(limit) }),
            ..Default::default()
        });
        let (name, allocated) = (name.into(), size);
        let application =
            v1::Application { id, name, allocated, containers: 1, ..Default::default() };
        snapshot.applications.push(application);
    }
    snapshot
}

/// The name in the selected row.
fn selected(screen: &mut Screen) -> String {
    let (_, line) = screen.frame(SIZE).into_iter().find(|it| it.0 == Look::Selected).unwrap();
    line.split_whitespace().nth(1).unwrap().into()
}

fn press(screen: &mut Screen, key: Key) {
    assert!(screen.press(key).is_continue());
}

#[test]
fn each_key_sorts_by_its_own_figure() {
    let work = [("big", 1000, 500), ("full", 100, 95), ("busy", 2000, 10), ("alpha", 100, 1)];
    let mut screen = Screen::new(snapshot(&work), Order::Memory);
    assert_eq!(selected(&mut screen), "big");
    for (key, first) in [('p', "full"), ('c', "busy"), ('n', "alpha"), ('r', "full"), ('m', "big")]
    {
        press(&mut screen, Key::Letter(key));
        assert_eq!(selected(&mut screen), first, "after {key}");
    }
    let frame = screen.frame(SIZE);
    let warned: Vec<_> = frame.iter().filter(|(look, _)| *look == Look::Warning).collect();
    assert!(warned.len() == 2 && warned.iter().all(|(_, line)| line.contains("95%")), "{warned:?}");
    assert!(screen.press(Key::Letter('q')).is_break());
}

#[test]
fn the_selection_follows_its_row_and_an_explanation_outlasts_that() {
    let mut screen = Screen::new(snapshot(&[("a", 100, 50), ("b", 100, 10)]), Order::Memory);
    press(&mut screen, Key::Down);
    screen.update(Ok(snapshot(&[("a", 100, 50), ("b", 100, 80)])));
    assert_eq!(selected(&mut screen), "b");
    press(&mut screen, Key::Enter);
    screen.update(Ok(snapshot(&[("a", 100, 50)])));
    assert_eq!(screen.explained(), Some(&Subject::Work("application_1727700000000_0001".into())));
    screen.explain("It was killed.");
    assert!(screen.frame(SIZE).contains(&(Look::Plain, "It was killed.".into())));
    press(&mut screen, Key::Letter('q'));
    screen.update(Err("no answer".into()));
    assert_eq!(screen.frame(SIZE)[0], (Look::Warning, "Out of date: no answer".into()));
    assert_eq!(selected(&mut screen), "a");
}

fn keys() -> impl Strategy<Value = Key> {
    use Key::{BackTab, Down, End, Enter, Escape, Home, PageDown, PageUp, Tab, Up};
    let named = vec![Up, Down, PageUp, PageDown, Home, End, Tab, BackTab, Enter, Escape];
    prop_oneof![3 => select(named), 1 => select(Vec::from_iter("mpctnrx".chars())).prop_map(Key::Letter)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_frame_fits_shows_the_selection_and_keeps_text_as_text(
        names in prop::collection::vec("[a \\x1b\\n\\r\\x07\\u{9b}\\u{202e}é]{0,40}", 1..30),
        steps in prop::collection::vec((keys(), 0..120usize, 0..40usize), 0..20),
    ) {
        let is_text = |line: &str| !line.contains(|c: char| c.is_control() || c == '\u{202e}');
        let work: Vec<_> = names.iter().map(|name| (&**name, 64, name.len() as u64)).collect();
        let frame = plain(&snapshot(&work), Order::Name).to_string();
        prop_assert!(frame.lines().all(is_text));
        prop_assert_eq!(frame.lines().count(), 11 + 2 * names.len());

        let mut screen = Screen::new(snapshot(&work), Order::Memory);
        for (key, columns, rows) in steps {
            press(&mut screen, key);
            screen.explain(&names.concat());
            screen.update(Ok(snapshot(&work[..=columns % work.len()])));
            let frame = screen.frame(Size { columns, rows });
            prop_assert_eq!(frame.len(), rows);
            prop_assert!(frame.iter().all(|(_, it)| it.chars().count() <= columns && is_text(it)));
            if rows >= 5 && screen.explained().is_none() {
                prop_assert_eq!(frame.iter().filter(|it| it.0 == Look::Selected).count(), 1);
            }
        }
    }
}
