use super::*;

fn refusal(lab: &Lab, asked: &Size) -> String {
    lab.rm
        .check("default", asked, &v1::Place::default())
        .map_or_else(|no| no.to_string(), |()| "".into())
}

#[test]
fn requests_round_up_but_never_past_the_largest_node() {
    let lab = Lab::new("", &[size(8182, 10)]);
    for (asked, granted) in [(0, 1024), (1, 16), (1034, 1040), (2048, 2048), (8177, 8182)] {
        assert_eq!(lab.rm.size_for(&size(asked, 0)), size(granted, 1));
    }
    assert_eq!(ResourceManager::default().size_for(&size(0, 0)), size(1024, 1));
}

#[test]
fn requests_round_as_in_yarn_with_its_settings() {
    let sized = |maximum: u64, asked| {
        let text = format!(
            "[sizes]\nminimum = {{ memory = '1G', cpus = 1 }}\nstep = {{ memory = '1G', cpus = 1 }}
             maximum = {{ memory = '{maximum}M', cpus = 10 }}"
        );
        let lab = Lab::new(&text, &[size(64 * GIB, 16)]);
        assert_has(&refusal(&lab, &size(1, 11)), "at most 10 CPUs");
        lab.rm.size_for(&size(asked, 0))
    };
    for (asked, granted) in
        [(0, 1024), (1, 1024), (1034, 2048), (1536, 2048), (2048, 2048), (8182, 8192)]
    {
        assert_eq!(sized(8192, asked), size(granted, 1));
    }
    assert_eq!(sized(8182, 8092), size(8182, 1));
}

#[test]
fn defaults_shrink_to_a_node_that_can_hold_the_request() {
    let half = Size::from(Resources { memory: Bytes::mib(512), cpus: Cpus(500) });
    assert_eq!(Lab::new("", std::slice::from_ref(&half)).rm.size_for(&size(0, 0)), half);
    assert_eq!(Lab::new("", &[size(4096, 1), size(256, 8)]).rm.size_for(&size(0, 4)), size(256, 4));

    let mut lab = Lab::new("", &[]);
    lab.submit("u", want(1, 0, 0));
    lab.place();
    lab.node("a", half.clone(), "", "");
    assert_eq!((lab.place(), &lab.live[0].size), ("1a".into(), &half));
}

#[test]
fn the_size_that_a_refusal_names_is_accepted() {
    let odd = Resources { memory: Bytes::mib(1001) + Bytes(4096), cpus: Cpus(2500) };
    let mut lab = Lab::new("", &[odd.into(), with_gpus(size(256, 8), 2)]);
    for asked in [size(1002, 0), Resources { memory: Bytes(u64::MAX), cpus: Cpus(1) }.into()] {
        assert_has(
            &refusal(&lab, &asked),
            "; the largest that would fit is --mem 1001M --cpus 2.5",
        );
    }
    assert_has(&refusal(&lab, &size(512, 4)), "--mem 256M --cpus 8");
    assert_has(
        &refusal(&lab, &with_gpus(size(0, 0), 3)),
        "no node has 3 gpu; the most that would fit is 2",
    );
    assert_has(
        &refusal(&Lab::new("", &[size(64, 1)]), &with_gpus(size(0, 0), 1)),
        "no node has 1 gpu",
    );

    let advised = Size::from(Resources { memory: Bytes::mib(1001), cpus: Cpus(2500) });
    assert_eq!(refusal(&lab, &advised), "");
    lab.submit("u", Ask { size: advised, ..want(1, 0, 0) });
    assert_eq!(lab.place(), "1a");
}

#[test]
fn what_fits_depends_on_the_calculator() {
    for (calculator, asked, rounded, fits, limit, stranded) in [
        ("memory", size(9011, 4), 9216, 12, "memory", size(4096, 0)),
        ("dominant", size(9011, 4), 9216, 7, "CPUs", size(50_176, 2)),
        ("dominant", size(11_264, 3), 11_264, 10, "memory", size(2048, 0)),
    ] {
        let text = format!("sizes = {{ calculator = '{calculator}', step.memory = '1G' }}");
        let mut lab = Lab::new(&text, &[size(114_688, 30)]);
        let fit = lab.rm.fit(&asked);
        let node = &fit.nodes[0];
        assert_eq!(
            (mib(fit.resources), node.containers, &*node.limited_by),
            (rounded, fits, limit)
        );
        assert_eq!(Resources::from(node.stranded), stranded.resources);

        lab.submit("u", Ask { size: asked.clone(), ..want(99, 0, 0) });
        lab.place();
        assert_eq!((node.containers_now, lab.live.len() as u64), (fits, fits));
        assert_eq!(lab.rm.fit(&asked).nodes[0].containers_now, 0);
    }
}

#[test]
fn counts_run_out_like_anything_else() {
    let mut lab = Lab::new("", &[size(GIB, 8)]);
    lab.submit("u", Ask { size: with_gpus(size(16, 1), 2), ..want(3, 0, 0) });
    assert_eq!(lab.place(), "");
    lab.node("g", with_gpus(size(GIB, 4), 5), "", "");
    assert_eq!(lab.place(), "1g 1g");
    assert_has(&lab.why(1), "gpu: it needs 16 MiB and 1 CPU and 2 gpu, and g comes nearest");
    assert_eq!(lab.end(1), "1g");
}
