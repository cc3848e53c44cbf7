"""The keys of a ClusterConfig that Marram honours, with eksctl's defaults."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct, field, structs

from marram.assembly.network import Nat

T = TypeVar("T")
LOG_TYPES = ("api", "audit", "authenticator", "controllerManager", "scheduler")
_ACRONYMS = {
    each.lower(): each
    for each in "ARN ARNs ASG CIDR CIDRs CSI DNS ID IDs IMDS IMDSv1 IOPS IPv4 OIDC URL".split()  # noqa: SIM905
}


def _text(pattern: str, description: str) -> Meta:
    return Meta(pattern=pattern, description=description)


_WORD = "[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_WORD_RULE = "up to 63 letters, digits, '-', '_' and '.', with a letter or a digit at each end"
_DNS_LABEL = "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_DNS_NAME = rf"{_DNS_LABEL}(\.{_DNS_LABEL}){{0,15}}"
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_ADDRESS = rf"{_OCTET}(\.{_OCTET}){{3}}"

# eksctl puts both names in labels.
Name = Annotated[
    str,
    _text(
        "[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?",
        "up to 63 letters, digits, '-' and '_', with a letter or a digit at each end",
    ),
]
Region = Annotated[str, _text("[a-z]{2,4}(-[a-z]{1,16}){1,2}-[0-9]", "a region, such as us-west-2")]
Address = Annotated[str, _text(_ADDRESS, "an IPv4 address")]
Cidr = Annotated[str, _text(f"{_ADDRESS}/(3[0-2]|[12]?[0-9])", "a block such as 10.0.0.0/16")]
Arn = Annotated[str, _text("arn:[^:]+:[^:]+:[^:]*:[^:]*:.+", "an ARN")]
IamName = Annotated[str, _text("[A-Za-z0-9_+=,.@-]{1,64}", "up to 64 letters, digits and _+=,.@-")]
Namespace = Annotated[str, _text(_DNS_LABEL, "up to 63 lower-case letters, digits and '-'")]
ObjectName = Annotated[str, _text(_DNS_NAME, "lower-case letters, digits, '-' and '.'")]
LabelKey = Annotated[
    str, _text(f"({_DNS_NAME}/)?{_WORD}", f"{_WORD_RULE}, after an optional DOMAIN/")
]
LabelValue = Annotated[str, _text(f"({_WORD})?", _WORD_RULE)]
TagKey = Annotated[
    str, _text("(?!aws:|marram:cluster$).{1,128}", "1 to 128 characters, not reserved")
]
TagValue = Annotated[str, _text(".{0,256}", "one line of up to 256 characters")]
Subject = Annotated[
    str,
    _text(
        "(?!(system|eks|aws|amazon|iam):).{1,255}",
        "a name that does not start with system:, eks:, aws:, amazon: or iam:",
    ),
]
Tags = dict[TagKey, TagValue]
Size = Annotated[int, Meta(ge=0, le=450)]
Count = Annotated[int, Meta(ge=0, le=1_000_000)]
Percent = Annotated[int, Meta(ge=1, le=100)]
Document = dict[str, Any]


def _spelled(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(_ACRONYMS.get(word, word.title()) for word in rest)


class Section(Struct, frozen=True, rename=_spelled):
    pass


class WellKnownPolicies(Section, frozen=True):
    auto_scaler: bool = False
    aws_load_balancer_controller: bool = False
    cert_manager: bool = False
    ebs_csi_controller: bool = False
    efs_csi_controller: bool = False
    external_dns: bool = False
    image_builder: bool = False


class AddonPolicies(Section, frozen=True):
    alb_ingress: bool = False
    auto_scaler: bool = False
    aws_load_balancer_controller: bool = False
    cert_manager: bool = False
    cloud_watch: bool = False
    ebs: bool = False
    efs: bool = False
    external_dns: bool = False
    image_builder: bool = False
    x_ray: bool = False


class NodeIam(Section, frozen=True):
    attach_policy: Document | None = None
    attach_policy_arns: tuple[Arn, ...] = ()
    instance_profile_arn: Arn | None = None
    instance_role_arn: Arn | None = None
    instance_role_name: IamName | None = None
    instance_role_permissions_boundary: Arn | None = None
    with_addon_policies: AddonPolicies = AddonPolicies()


class Ssh(Section, frozen=True):
    allow: bool | None = None
    public_key: str | None = None
    public_key_name: str | None = None
    public_key_path: str | None = None
    source_security_group_ids: tuple[str, ...] = field(default=(), name="sourceSecurityGroupIds")

    @property
    def keys(self) -> list[str]:
        return list(filter(None, (self.public_key, self.public_key_name, self.public_key_path)))

    @property
    def is_on(self) -> bool:
        return bool(self.keys) if self.allow is None else self.allow


class SecurityGroups(Section, frozen=True):
    attach_ids: tuple[str, ...] = ()


class Taint(Section, frozen=True):
    key: LabelKey
    effect: Literal["NoSchedule", "NoExecute", "PreferNoSchedule"]
    value: LabelValue = ""


class Volume(Section, frozen=True, kw_only=True):
    volume_name: str | None = None
    volume_size: Annotated[int, Meta(ge=1, le=4096)] = 80
    volume_type: Literal["gp2", "gp3", "io1", "io2", "sc1", "st1"] = "gp3"
    volume_encrypted: bool | None = None
    volume_kms_key_id: str | None = None
    volume_iops: Count | None = None
    volume_throughput: Count | None = None


class AdditionalVolume(Volume, frozen=True, kw_only=True):
    snapshot_id: str | None = None


class Group(Volume, frozen=True, kw_only=True):
    name: Name
    instance_type: str | None = None
    desired_capacity: Size | None = None
    min_size: Size | None = None
    max_size: Size | None = None
    ami: str | None = None
    ami_family: Literal["AmazonLinux2023", "AmazonLinux2"] = "AmazonLinux2023"
    private_networking: bool = False
    availability_zones: tuple[str, ...] = ()
    subnets: tuple[str, ...] = ()
    labels: dict[LabelKey, LabelValue] = {}
    taints: tuple[Taint, ...] = ()
    tags: Tags = {}
    iam: NodeIam = NodeIam()
    ssh: Ssh = Ssh()
    security_groups: SecurityGroups = SecurityGroups()
    additional_volumes: tuple[AdditionalVolume, ...] = ()
    pre_bootstrap_commands: tuple[str, ...] = ()
    max_pods_per_node: Count = 0
    disable_imdsv1: bool = True
    disable_pod_imds: bool = False
    instance_name: TagValue | None = None
    instance_prefix: TagValue | None = None
    ebs_optimized: bool | None = None
    enable_detailed_monitoring: bool = False
    propagate_asg_tags: bool = False
    asg_suspend_processes: tuple[
        Literal[
            "Launch", "Terminate", "AddToLoadBalancer", "AlarmNotification", "AZRebalance",
            "HealthCheck", "InstanceRefresh", "ReplaceUnhealthy", "ScheduledActions",
        ],
        ...,
    ] = ()  # fmt: skip

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The least, the desired and the most."""
        least = next(each for each in (self.min_size, self.desired_capacity, 2) if each is not None)
        desired = least if self.desired_capacity is None else self.desired_capacity
        return least, desired, max(desired, 1) if self.max_size is None else self.max_size

    @property
    def types(self) -> tuple[str, ...]:
        return (self.instance_type or "m5.large",)

    @property
    def image_id(self) -> str | None:
        return None if self.ami in ("auto", "auto-ssm") else self.ami


class SelfManagedGroup(Group, frozen=True, kw_only=True):
    kubelet_extra_config: Document = {}
    cluster_dns: Address | None = None
    target_group_arns: tuple[Arn, ...] = ()
    cpu_credits: Literal["standard", "unlimited"] | None = None


class LaunchTemplate(Section, frozen=True):
    id: str
    version: str | int | None = None


class UpdateConfig(Section, frozen=True):
    max_unavailable: Percent | None = None
    max_unavailable_percentage: Percent | None = None


class Switch(Section, frozen=True):
    enabled: bool | None = None


class ManagedGroup(Group, frozen=True, kw_only=True):
    instance_types: tuple[str, ...] = ()
    spot: bool = False
    launch_template: LaunchTemplate | None = None
    release_version: str | None = None
    update_config: UpdateConfig = UpdateConfig()
    node_repair_config: Switch = Switch()

    @property
    def types(self) -> tuple[str, ...]:
        """A template of the user's may have the type."""
        return self.instance_types if self.instance_types or self.launch_template else super().types


class ObjectMeta(Section, frozen=True):
    name: ObjectName
    namespace: Namespace = "default"
    labels: dict[LabelKey, LabelValue] = {}
    annotations: dict[LabelKey, str] = {}


class Irsa(Section, frozen=True, kw_only=True):
    """What a service account or an add-on asks of a role that is made for it."""

    attach_policy: Document | None = None
    attach_policy_arns: tuple[Arn, ...] = ()
    well_known_policies: WellKnownPolicies = WellKnownPolicies()
    permissions_boundary: Arn | None = None
    tags: Tags = {}

    @property
    def has_policies(self) -> bool:
        known = self.well_known_policies != WellKnownPolicies()
        return bool(known or self.attach_policy or self.attach_policy_arns)


class ServiceAccount(Irsa, frozen=True, kw_only=True):
    metadata: ObjectMeta
    attach_role_arn: Arn | None = None
    role_name: IamName | None = None
    role_only: bool = False
    subject_pattern: str | None = None


class Association(Section, frozen=True):
    service_account_name: ObjectName
    namespace: Namespace | None = None
    create_service_account: bool = False
    role_arn: Arn | None = None
    role_name: IamName | None = None
    permission_policy: Document | None = None
    permission_policy_name: IamName | None = None
    permission_policy_arns: tuple[Arn, ...] = ()
    permissions_boundary_arn: Arn | None = None
    well_known_policies: WellKnownPolicies = WellKnownPolicies()
    target_role_arn: Arn | None = None
    disable_session_tags: bool = False
    policy: str | None = None
    tags: Tags = {}


class NamespaceConfig(Section, frozen=True):
    namespace: Namespace | None = None


class Addon(Irsa, frozen=True, kw_only=True):
    name: str
    version: str | None = None
    configuration_values: str | None = None
    resolve_conflicts: Literal["none", "overwrite", "preserve"] | None = None
    namespace_config: NamespaceConfig = NamespaceConfig()
    service_account_role_arn: Arn | None = None
    pod_identity_associations: tuple[Association, ...] = ()
    use_default_pod_identity_associations: bool = False


class AddonsConfig(Section, frozen=True):
    auto_apply_pod_identity_associations: bool = False
    disable_default_addons: bool = False


class Iam(Section, frozen=True):
    service_role_arn: Arn | None = None
    service_role_permissions_boundary: Arn | None = None
    vpc_resource_controller_policy: bool = True
    with_oidc: bool = False
    service_accounts: tuple[ServiceAccount, ...] = ()
    pod_identity_associations: tuple[Association, ...] = ()


class AccessScope(Section, frozen=True):
    type: Literal["cluster", "namespace"]
    namespaces: tuple[str, ...] = ()


class AccessPolicy(Section, frozen=True):
    policy_arn: Arn
    access_scope: AccessScope


class AccessEntry(Section, frozen=True):
    principal_arn: Arn
    type: Literal["STANDARD", "EC2_LINUX"] = "STANDARD"
    kubernetes_groups: tuple[Subject, ...] = ()
    kubernetes_username: Subject | None = None
    access_policies: tuple[AccessPolicy, ...] = ()


class AccessConfig(Section, frozen=True):
    authentication_mode: Literal["API", "API_AND_CONFIG_MAP", "CONFIG_MAP"] = "API_AND_CONFIG_MAP"
    bootstrap_cluster_creator_admin_permissions: bool = True
    access_entries: tuple[AccessEntry, ...] = ()


class IdentityMapping(Section, frozen=True):
    arn: Arn | None = None
    username: str | None = None
    groups: tuple[str, ...] = ()
    account: Annotated[str, _text("[0-9]{12}", "twelve digits, in quotes")] | None = None
    no_duplicate_arns: bool = False


class IdentityProvider(Section, frozen=True):
    type: Literal["oidc"]
    name: str
    issuer_url: Annotated[str, _text("https://[^?#]+", "an https:// URL")]
    client_id: str
    username_claim: str | None = None
    username_prefix: str | None = None
    groups_claim: str | None = None
    groups_prefix: str | None = None
    required_claims: dict[str, str] = {}
    tags: Tags = {}


class SubnetSpec(Section, frozen=True):
    id: str | None = None
    az: str | None = None
    cidr: Cidr | None = None


class Subnets(Section, frozen=True):
    public: dict[str, SubnetSpec] = {}
    private: dict[str, SubnetSpec] = {}


class NatConfig(Section, frozen=True):
    gateway: Nat = "Single"


class Endpoints(Section, frozen=True):
    public_access: bool = True
    private_access: bool = False


class Vpc(Section, frozen=True):
    id: str | None = None
    cidr: Cidr | None = None
    subnets: Subnets = field(default_factory=Subnets)
    nat: NatConfig = NatConfig()
    cluster_endpoints: Endpoints = Endpoints()
    public_access_cidrs: tuple[Cidr, ...] = ()
    security_group: str | None = None
    control_plane_security_group_ids: tuple[str, ...] = ()
    control_plane_subnet_ids: tuple[str, ...] = ()
    control_plane_on_private_subnets: bool = False

    @property
    def control_plane_groups(self) -> list[str]:
        return list(filter(None, (self.security_group, *self.control_plane_security_group_ids)))


class KubernetesNetwork(Section, frozen=True):
    ip_family: Literal["IPv4"] = "IPv4"
    service_ipv4_cidr: Cidr | None = None


class Logging(Section, frozen=True):
    enable_types: tuple[
        Literal["api", "audit", "authenticator", "controllerManager", "scheduler", "all", "*"], ...
    ] = ()
    log_retention_in_days: Literal[
        0, 1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557,
        2922, 3288, 3653,
    ] = 0  # fmt: skip

    @property
    def types(self) -> list[str]:
        every = not {"all", "*"}.isdisjoint(self.enable_types)
        return [each for each in LOG_TYPES if every or each in self.enable_types]


class CloudWatch(Section, frozen=True):
    cluster_logging: Logging = Logging()


class SecretsEncryption(Section, frozen=True):
    key_arn: Arn | None = None


class UpgradePolicy(Section, frozen=True):
    support_type: Literal["STANDARD", "EXTENDED"] = "EXTENDED"


class Metadata(Section, frozen=True):
    name: Name
    region: Region | None = None
    version: str | float | None = None
    tags: Tags = {}
    annotations: dict[str, str] = {}
    """eksctl ignores them too."""

    @property
    def minor(self) -> str | None:
        return None if self.version in (None, "auto", "default", "latest") else str(self.version)


class ClusterConfig(Section, frozen=True):
    api_version: Literal["eksctl.io/v1alpha5"]
    kind: Literal["ClusterConfig"]
    metadata: Metadata
    availability_zones: tuple[str, ...] = ()
    vpc: Vpc = field(default_factory=Vpc)
    kubernetes_network_config: KubernetesNetwork = KubernetesNetwork()
    iam: Iam = Iam()
    access_config: AccessConfig = AccessConfig()
    iam_identity_mappings: tuple[IdentityMapping, ...] = ()
    identity_providers: tuple[IdentityProvider, ...] = ()
    node_groups: tuple[SelfManagedGroup, ...] = ()
    managed_node_groups: tuple[ManagedGroup, ...] = ()
    addons: tuple[Addon, ...] = ()
    addons_config: AddonsConfig = AddonsConfig()
    cloud_watch: CloudWatch = CloudWatch()
    secrets_encryption: SecretsEncryption = SecretsEncryption()
    upgrade_policy: UpgradePolicy = UpgradePolicy()
    zonal_shift_config: Switch = Switch()

    def groups(self) -> Iterator[tuple[str, Group]]:
        """Of both kinds, each with its key."""
        yield from keyed("nodeGroups", self.node_groups)
        yield from keyed("managedNodeGroups", self.managed_node_groups)

    def associations(self) -> Iterator[tuple[str, Association]]:
        """Those of add-ons too, each with its key."""
        yield from keyed("iam.podIdentityAssociations", self.iam.pod_identity_associations)
        for key, addon in keyed("addons", self.addons):
            yield from keyed(f"{key}.podIdentityAssociations", addon.pod_identity_associations)


def keyed(key: str, items: Iterable[T]) -> Iterator[tuple[str, T]]:
    return ((f"{key}[{index}]", item) for index, item in enumerate(items))


def changed_keys(section: Section) -> list[str]:
    """Those that do not have their defaults."""
    return [
        each.encode_name
        for each in structs.fields(section)
        if (value := getattr(section, each.name)) != each.default and value != {}
    ]
