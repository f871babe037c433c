//! Random histories, judged by books that the test keeps for itself.

use fastrand::Rng;

use super::*;

/// `HEDDLE_RM_SEEDS` sets another number.
const SEEDS: u64 = 16;
const LEAVES: [&str; 3] = ["a", "p.x", "p.y"];
const NODES: [&str; 3] = ["a", "b", "c"];

struct World {
    lab: Lab,
    random: Rng,
    /// Of queue p, in CPUs.
    ceiling: u64,
    /// Each application's queue.
    queues: Vec<&'static str>,
}

impl World {
    fn reload(&mut self) {
        let random = &mut self.random;
        self.ceiling = random.u64(4..10);
        let mut maybe = |setting: &'static str| if random.bool() { setting } else { "" };
        let text = [
            maybe("preemption = { enabled = true, grace = '1s' }"),
            maybe("placement.reserve_after = '0s'"),
            "placement.reserve_for = '5s'\n[queues]\na.guarantee = '50%'",
            maybe("a.user_limit_factor = 0.5"),
            maybe("a.max_running_per_user = 2"),
            maybe("root.order = 'fifo'"),
            &format!("p.ceiling.cpus = {}\np.guarantee = '30%'", self.ceiling),
            maybe("p.user_minimum = '25%'"),
            maybe("p.max_running = 4"),
            "'p.x'.guarantee = '60%'\n'p.y'.weight = 2",
        ];
        self.lab.reload(&text.join("\n"));
    }

    /// Node a can hold any of these.
    fn ask(&mut self) -> Ask {
        let random = &mut self.random;
        let mut ask = want(random.u32(..6), 16 << random.u8(..7), random.u64(1..=4));
        ask.role = random
            .choice([Role::Plain, Role::Plain, Role::Warm, Role::Warm, Role::Master])
            .unwrap();
        ask.priority = random.u32(..3);
        let node = random.choice(NODES).unwrap();
        match random.u8(..12) {
            0 => ask.size = with_gpus(ask.size, 1),
            1 => ask.place.label = "ssd".into(),
            2 => ask.place.nodes = words(node),
            3 => ask.avoid = vec![node.parse().unwrap()],
            4 => {
                ask.place.tags = words("t");
                ask.place.rules = vec![v1::TagRule {
                    tag: "t".into(),
                    apart: random.bool(),
                    rack: random.bool(),
                }];
            }
            _ => {}
        }
        ask
    }

    fn act(&mut self) {
        let ask = self.ask();
        let (lab, random) = (&mut self.lab, &mut self.random);
        let application = app(lab.submitted.saturating_sub(random.u32(..8)));
        let container = random.choice(&lab.live).map(|grant| grant.container);
        match random.u8(..20) {
            0..4 => {
                let queue = *self.queues.push_mut(random.choice(LEAVES).unwrap());
                lab.submit_at(random.i32(0..2), &format!("u{}@{queue}", random.u8(..3)), ask);
            }
            4..6 => lab.rm.ask(application, random.u32(..2), ask),
            6..8 => lab.rm.remove(application),
            8..12 => container.into_iter().for_each(|id| lab.release(id)),
            12 => container.into_iter().for_each(|id| lab.rm.set_idle(id, random.bool())),
            13 => {
                lab.rm.set_open(&random.choice(NODES).unwrap().parse().unwrap(), random.u8(..3) > 0)
            }
            14 => _ = lab.obey(),
            15 if random.u8(..4) == 0 => self.reload(),
            _ => lab.now = lab.now + Duration::from_millis(random.u64(..2000)),
        }
    }

    fn place(&mut self) {
        let before = self.lab.live.len();
        self.lab.place();
        let live = &self.lab.live;
        let is_capped =
            |grant: &&Grant| self.queues[grant.container.application.sequence as usize - 1] != "a";
        for new in &live[before..] {
            let beside =
                || live.iter().filter(|grant| grant.node == new.node).map(|grant| &grant.size);
            let resources = beside().fold(Resources::default(), |sum, size| sum + size.resources);
            let all = with_gpus(resources.into(), beside().map(|size| size.count("gpu")).sum());
            let room = self.lab.rm.room(&new.node);
            assert!(room.open && all.fits_in(&room.capacity.unwrap()), "{new:?} overcommits");

            let cpus: u64 =
                live.iter().filter(is_capped).map(|grant| grant.size.resources.cpus.0).sum();
            assert!(!is_capped(&new) || cpus <= self.ceiling * 1000, "{new:?} passes the ceiling");
        }
    }
}

#[test]
fn no_bound_is_passed_and_everyone_is_served_in_the_end() {
    let mut orders = 0;
    for seed in 0..std::env::var("HEDDLE_RM_SEEDS").map_or(SEEDS, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        let (lab, random) = (Lab::new("", &[]), Rng::with_seed(seed));
        let mut world = World { lab, random, ceiling: 0, queues: Vec::new() };
        world.reload();
        world.lab.node("a", with_gpus(size(GIB, 4), 2), "r1", "ssd");
        world.lab.node("b", size(2 * GIB, 3), "r1", "");
        world.lab.node("c", size(512, 6), "r2", "");
        for _ in 0..150 {
            (0..world.random.u8(1..3)).for_each(|_| world.act());
            world.place();
            orders += world.lab.orders.len();
        }

        // From here on containers end, and so do applications that want no more.
        NODES.iter().for_each(|node| world.lab.rm.set_open(&node.parse().unwrap(), true));
        for _ in 0..1000 {
            let lab = &mut world.lab;
            lab.now = lab.now + Duration::from_millis(500);
            let ended = world.random.choice(&lab.live).map(|grant| grant.container);
            ended.into_iter().for_each(|id| lab.release(id));
            for id in (1..=lab.submitted).map(app) {
                if lab.rm.outstanding(id, 0) + lab.rm.outstanding(id, 1) == 0 {
                    lab.rm.remove(id);
                }
            }
            world.place();
            if world.lab.rm.applications.is_empty() {
                break;
            }
        }
        let Lab { rm, submitted, .. } = &world.lab;
        assert_eq!((1..=*submitted).find_map(|n| rm.waiting_for(app(n))), None);
        assert_eq!((rm.is_vacant(), rm.next_wake()), (true, None));
    }
    assert!(orders > 0, "nothing was ever taken back");
}
