"""Makes a load balancer's listeners, certificates and rules match a plan."""

from marram.guest.ingress.actions import does_the_same, matched_by, with_arns
from marram.guest.ingress.calls import as_entries
from marram.guest.ingress.model import Listener, Plan, Shape
from marram.guest.ingress.priorities import arrange
from marram.guest.ingress.problems import Refused
from marram.guest.ingress.resources import Resources


class Listeners:
    def __init__(self, resources: Resources, plan: Plan, target_groups: dict[str, str]) -> None:
        """`target_groups` has the ARN for each id."""
        self._resources = resources
        self._aws = resources.aws
        self._write = resources.write
        self._plan = plan
        self._target_groups = target_groups

    async def deploy(self, balancer: str) -> None:
        described = await self._aws.list(
            "elbv2", "describe_listeners", "Listeners", LoadBalancerArn=balancer
        )
        present = {each["Port"]: each for each in described}
        for wanted in self._plan.listeners:
            found = present.pop(wanted.port, None)
            arn = await self._listener(balancer, wanted, found)
            await self._resources.set_attributes("listener", arn, wanted.attributes)
            if wanted.is_secure:
                await self._certificates(arn, wanted.certificates[1:])
            if self._plan.type == "application":
                await self._rules(arn, wanted)
        for stale in present.values():
            await self._write("delete_listener", ListenerArn=stale["ListenerArn"])

    async def _listener(self, balancer: str, wanted: Listener, found: Shape | None) -> str:
        action = with_arns(wanted.default or {}, self._target_groups)
        if self._plan.type == "network":
            (only,) = action["ForwardConfig"]["TargetGroups"]
            unweighted = {"TargetGroups": [{"TargetGroupArn": only["TargetGroupArn"]}]}
            action |= {"ForwardConfig": unweighted}
        settings: Shape = {"Protocol": wanted.protocol}
        if wanted.is_secure:
            settings["SslPolicy"] = wanted.ssl_policy
            settings["Certificates"] = [{"CertificateArn": wanted.certificates[0]}]
        if wanted.protocol == "TLS":
            settings["AlpnPolicy"] = [wanted.alpn_policy or "None"]
        tags = self._resources.tags(str(wanted.port), self._plan.tags)
        if found is None:
            made = await self._write(
                "create_listener",
                LoadBalancerArn=balancer,
                Port=wanted.port,
                DefaultActions=[action],
                Tags=as_entries(tags),
                **settings,
            )
            return str(made["Listeners"][0]["ListenerArn"])
        arn: str = found["ListenerArn"]
        present = found | {
            "AlpnPolicy": found.get("AlpnPolicy") or ["None"],
            "Certificates": [
                {"CertificateArn": each["CertificateArn"]} for each in found.get("Certificates", ())
            ],
        }
        same = all(present.get(name) == value for name, value in settings.items())
        if not same or not does_the_same(found["DefaultActions"], action):
            await self._write(
                "modify_listener", ListenerArn=arn, DefaultActions=[action], **settings
            )
        self._resources.want_tags(arn, tags)
        return arn

    async def _certificates(self, listener: str, wanted: list[str]) -> None:
        described = await self._aws.list(
            "elbv2", "describe_listener_certificates", "Certificates", ListenerArn=listener
        )
        default = {each["CertificateArn"] for each in described if each.get("IsDefault")}
        present = {each["CertificateArn"] for each in described if not each.get("IsDefault")}
        for verb, arns in (("add", {*wanted} - present), ("remove", present - default - {*wanted})):
            for arn in sorted(arns):
                await self._write(
                    f"{verb}_listener_certificates",
                    ListenerArn=listener,
                    Certificates=[{"CertificateArn": arn}],
                )

    async def _rules(self, listener: str, wanted: Listener) -> None:
        described = await self._aws.list("elbv2", "describe_rules", "Rules", ListenerArn=listener)
        present = {int(each["Priority"]): each for each in described if not each["IsDefault"]}
        places = arrange(
            {priority: matched_by(each["Conditions"]) for priority, each in present.items()},
            [matched_by(rule.conditions) for rule in wanted.rules],
        )
        kept = {place.was for place in places}
        stale = [each["RuleArn"] for priority, each in present.items() if priority not in kept]
        for place in places:
            rule, found = wanted.rules[place.rule], present.get(place.was or 0)
            action = with_arns(rule.action, self._target_groups)
            tags = self._resources.tags(f"{wanted.port}:{place.priority}", rule.tags)
            if found and place.was == place.priority:
                if not does_the_same(found["Actions"], action):
                    await self._write("modify_rule", RuleArn=found["RuleArn"], Actions=[action])
                self._resources.want_tags(found["RuleArn"], tags)
                continue
            request = {
                "ListenerArn": listener,
                "Priority": place.priority,
                "Conditions": rule.conditions,
                "Actions": [action],
                "Tags": as_entries(tags),
            }
            replaced = [found["RuleArn"]] if found else []
            await self._create_rule(request, stale if stale or not found else replaced)
            await self._delete_rules(replaced)
        await self._delete_rules(stale)

    async def _create_rule(self, request: Shape, spare: list[str]) -> None:
        """At the quota of rules, one of `spare` goes early, to make room."""
        try:
            await self._write("create_rule", **request)
        except Refused as refusal:
            if refusal.code != "TooManyRules" or not spare:
                raise
            await self._delete_rules([spare.pop()])
            await self._write("create_rule", **request)

    async def _delete_rules(self, arns: list[str]) -> None:
        for arn in arns:
            await self._write("delete_rule", RuleArn=arn)
