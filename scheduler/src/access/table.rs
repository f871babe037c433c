//! Who may call each method. One that is not listed here is served to nobody.

/// What a handler then allows depends on the application, record or node that the call names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Anyone who has an identity.
    Known,
    /// Users, and processes in containers.
    Clients,
    Users,
    Administrators,
    Nodes,
    /// The bearer of a join token, or a node that has a certificate.
    Joiners,
}

pub fn rule(path: &str) -> Option<Rule> {
    Some(match path.strip_prefix('/')?.split_once('/')? {
        (
            "heddle.v1.Scheduler",
            "Attach" | "Explain" | "ListApplications" | "ListNodes" | "ListRecords"
            | "FetchResults" | "ListLogs" | "ReadLog" | "WatchTasks" | "ListQueues" | "Fit"
            | "GetCluster" | "ListContainers",
        )
        | (
            "heddle.v1.Masters",
            "RegisterMaster" | "Allocate" | "StartContainer" | "StopContainer"
            | "FinishApplication",
        ) => Rule::Clients,
        (
            "heddle.v1.Scheduler",
            "Submit" | "RenewLease" | "WriteStdin" | "Kill" | "Upload" | "ManageCache" | "AddTasks"
            | "CancelTasks" | "ReportUsage" | "ReserveApplication" | "SignIn",
        ) => Rule::Users,
        ("heddle.v1.Scheduler", "VerifyAudit")
        | (
            "heddle.v1.Administration",
            "Invite" | "IssueCredential" | "Revoke" | "Reload" | "DrainNode" | "ResumeNode"
            | "Examine" | "ListActs" | "Backup",
        ) => Rule::Administrators,
        ("heddle.v1.NodeLink", "Join" | "Download" | "Deposit" | "WatchOutputs") => Rule::Nodes,
        ("heddle.v1.Enrollment", "Enroll") => Rule::Joiners,
        ("grpc.health.v1.Health", "Check" | "Watch")
        | (
            "grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection",
            "ServerReflectionInfo",
        ) => Rule::Known,
        _ => return None,
    })
}

impl Rule {
    /// Who passes, for a message.
    pub fn audience(self) -> &'static str {
        match self {
            Self::Known => "anyone with an identity",
            Self::Clients => "users and their containers",
            Self::Users => "users",
            Self::Administrators => "administrators",
            Self::Nodes => "nodes",
            Self::Joiners => "nodes that join over TLS",
        }
    }
}

#[cfg(test)]
mod tests {
    use heddle_proto::v1;
    use prost::Message;
    use prost_types::FileDescriptorSet;

    use super::*;

    #[test]
    fn every_method_has_a_rule_and_nothing_else_does() {
        let files = FileDescriptorSet::decode(v1::DESCRIPTORS).unwrap().file;
        let services = files.iter().flat_map(|file| &file.service);
        // Agents serve that one.
        let services: Vec<_> = services.filter(|service| service.name() != "Shuffle").collect();
        assert!(services.len() >= 5);
        for service in services {
            let rule = |method: &str| rule(&format!("/heddle.v1.{}/{method}", service.name()));
            for method in service.method.iter().map(|method| method.name()) {
                assert!(rule(method).is_some(), "{method} has no rule");
                assert_eq!(rule(&format!("{method}/")), None);
            }
            assert_eq!(rule("Unheard"), None);
        }
    }
}
