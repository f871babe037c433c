//! What Hadoop's loader does.

use heddle_import::{File::*, Status::*};
use proptest::{prelude::*, test_runner::RngSeed};

use super::{attempt, import, properties, sample};

const MINIMUM: &str = "yarn.scheduler.minimum-allocation-mb";

#[test]
fn the_last_value_counts_unless_one_was_final_or_it_is_empty() {
    let first = format!(
        "<configuration>
          <property name='{MINIMUM}' value='128' final='TRUE'/>
          <property><value>2<!-- not 3 --><![CDATA[5]]>&#54;</value><name>\n {MINIMUM}\n</name></property>
          <property name='yarn.resourcemanager.am.max-retries' value=' 0x10 ' final='true'/>
        </configuration>"
    );
    let second = properties(&format!("{MINIMUM}=\nyarn.resourcemanager.am.max-attempts=3"));
    let outcome = import(&[first, second]);
    outcome.has(Scheduler, "sizes.minimum.memory = '256M'\nmasters.attempts = 16");
    outcome.lists("max-retries", Converted, "older name").lists("max-attempts", NotNeeded, "0:6");
    assert_eq!(outcome.statuses(), [NotNeeded, Converted, Converted, NotNeeded, NotNeeded]);
}

#[test]
fn variables_come_from_any_file_and_from_the_environment() {
    let site = properties(&format!(
        "{MINIMUM}=${{grain}}
         nm.resource.cpu-vcores=${{env.CPUS:-12}}
         nm.resource.memory-mb=${{nm}}
         nm=${{yarn.nodemanager.resource.memory-mb}}
         nm.log-dirs=${{yarn.log.dir}}/userlogs"
    ));
    import(&[site, properties("grain=${env.GRAIN}")])
        .has(Scheduler, "sizes.minimum.memory = '256M'")
        .has(Agent, "cpus = 12\nmemory = '8G'\nlog_dirs = 'unset'")
        .lists("grain", NotNeeded, "other settings use it")
        .lists("memory-mb", Unsupported, "cycle")
        .lists("log-dirs", Unsupported, "${yarn.log.dir} is not set");
}

#[test]
fn local_files_are_included_and_others_fall_back() {
    let outer = "<configuration xmlns:xi='http://www.w3.org/2001/XInclude'>
        <xi:include href='1'><xi:fallback><property name='unseen' value='1'/></xi:fallback></xi:include>
        <xi:include href='absent'><xi:fallback/></xi:include>
        <xi:include href='http://127.0.0.1:1/site.xml'>
          <xi:fallback><property name='yarn.nodemanager.resource.cpu-vcores' value='3'/></xi:fallback>
        </xi:include>
      </configuration>";
    let outcome = attempt(1, &[outer, &properties(&format!("{MINIMUM}=64"))]).unwrap();
    outcome.has(Scheduler, "sizes.step.memory = '64M'").has(Agent, "cpus = 3");
    outcome.lists("<include>", Unsupported, "local files");
    assert_eq!(outcome.statuses(), [Converted, Unsupported, Converted]);
    assert!(outcome.setting(MINIMUM).place.to_string().ends_with("/1:2"));
}

#[test]
fn what_hadoop_would_pass_over_is_listed() {
    let site = "<!DOCTYPE configuration [<!ENTITY size '2048'>]><configuration>
        <property name='yarn.scheduler.maximum-allocation-mb' value='&size;'/>
        <property name='yarn.scheduler.Minimum-Allocation-MB' value='64'/>
        <property><value>1</value></property><propery/>
      </configuration>";
    import(&[site])
        .has(Scheduler, "sizes = { minimum.memory = '1G', maximum.memory = '2G' }")
        .lists("MB", Unsupported, MINIMUM)
        .lists("<property>", Unsupported, "no name")
        .lists("<propery>", Unsupported, "no such element");
}

#[test]
fn any_editor_may_have_saved_them() {
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{}", text.replace("UTF-8", "UTF-16"))
            .encode_utf16()
            .flat_map(bytes)
            .collect()
    };
    for name in ["yarn-site.xml", "fair-scheduler.xml", "container-executor.cfg"] {
        let text = sample(name);
        let expected = import(&[&text]).0.files;
        for saved in [
            format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
            text.replace('\n', "\r").into_bytes(),
            utf16(&text, u16::to_le_bytes),
            utf16(&text, u16::to_be_bytes),
            text.replace("UTF-8", "ISO-8859-1").chars().map(|c| c as u8).collect(),
        ] {
            assert_eq!(import(&[saved]).0.files, expected, "{name}");
        }
    }
    let undeclared: Vec<_> = sample("yarn-site.xml").chars().map(|c| c as u8).collect();
    import(&[undeclared]).lists("local-dirs", Unsupported, "encoding");
}

#[test]
fn no_secret_is_repeated() {
    let site = properties(
        "ssl.server.keystore.password=hunter2
         site.login=hunter2
         nm.resource.cpu-vcores=${site.login}
         nm.resource.memory-mb=${env.NONE:-hunter2}
         yarn.resourcemanager.zk-auth=digest:rm:hunter2",
    );
    let outcome = import(&[&*site, "min.user.id=5\nhunter2"]);
    assert_eq!(outcome.0.settings.len(), 7);
    assert!(!format!("{outcome:?}").contains("hunter2"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn whatever_the_values_each_setting_is_accounted_for(
        changes in prop::collection::vec(
            (any::<prop::sample::Index>(), r#"(-1|0|7|1e99|NaN|w|%|,| |\n|"|root|\.|é|\[memory=1\]|true){0,3}"#),
            1..6,
        ),
    ) {
        let all = ["yarn-site.xml", "capacity-scheduler.xml", "tez-site.xml"].map(sample).concat();
        let all = format!("<configuration>{}</configuration>", all.split_once("?>").unwrap().1);
        let mut pieces: Vec<_> = all.split("</value>").map(String::from).collect();
        let count = pieces.len() - 1;
        for (index, value) in changes {
            let piece = &mut pieces[index.index(count)];
            *piece = format!("{}<value>{value}", piece.split_once("<value>").unwrap().0);
        }
        let outcome = import(&[pieces.join("</value>")]);
        prop_assert_eq!(outcome.0.settings.len(), count);
        for setting in &outcome.0.settings {
            prop_assert!(!setting.to.is_empty() || !setting.notes.is_empty(), "{:?}", setting);
        }
        prop_assert!(outcome.toml(Scheduler).contains_key("queues"));
    }
}
