from functools import partial

import pytest
from botocore import xform_name

from marram.cloud.elb.records import Listener
from tests.support.cloud import refused
from tests.support.elb import attributes, by_key, forward

HSTS = "routing.http.response.strict_transport_security.header_value"


class Subject:
    def __init__(self, elb, noun, arn):
        self._describe, self._modify = (
            partial(getattr(elb, xform_name(f"{verb}{noun}Attributes")), **{f"{noun}Arn": arn})
            for verb in ("Describe", "Modify")
        )

    def get(self):
        return by_key(self._describe())

    def set(self, pairs):
        return by_key(self._modify(Attributes=attributes(pairs)))


@pytest.fixture
def subjects(scene, elb):
    alb, nlb = scene.balancer(), scene.balancer("net", Type="network")
    tcp = scene.group("tcp", Protocol="TCP")
    return {
        "alb": Subject(elb, "LoadBalancer", alb),
        "nlb": Subject(elb, "LoadBalancer", nlb),
        "http listener": Subject(elb, "Listener", scene.listener(alb)),
        "tcp listener": Subject(elb, "Listener", scene.listener(nlb, forward(tcp), Protocol="TCP")),
        "http": Subject(elb, "TargetGroup", scene.group()),
        "tcp": Subject(elb, "TargetGroup", tcp),
        "udp": Subject(elb, "TargetGroup", scene.group("udp", Protocol="UDP")),
    }


def test_each_type_has_its_full_set_and_takes_it_back(subjects):
    for name, key, default, other in [
        ("alb", "idle_timeout.timeout_seconds", "60", "4000"),
        ("alb", "routing.http.xff_header_processing.mode", "append", "remove"),
        ("nlb", "load_balancing.cross_zone.enabled", "false", "true"),
        ("http listener", HSTS, "", "max-age=60"),
        ("tcp listener", "tcp.idle_timeout.seconds", "350", "60"),
        ("http", "stickiness.lb_cookie.duration_seconds", "86400", "5"),
        ("tcp", "preserve_client_ip.enabled", "false", "true"),
        ("udp", "deregistration_delay.connection_termination.enabled", "true", "false"),
    ]:
        subject = subjects[name]
        defaults = subject.get()
        assert defaults[key] == default
        assert subject.set({key: other}) == subject.get() == defaults | {key: other}
        for start in (0, 20):  # A call takes at most 20.
            subject.set(dict(list(defaults.items())[start : start + 20]) or {key: default})
        assert subject.get() == defaults


def test_every_documented_attribute_is_known(subjects, elb, scene):
    shown = {key for subject in subjects.values() for key in subject.get()}
    https = scene.listener(
        scene.balancer(), Protocol="HTTPS", Port=1, Certificates=scene.certificate()
    )
    shown |= Subject(elb, "Listener", https).get().keys()
    shown |= Subject(elb, "TargetGroup", scene.group("h2", ProtocolVersion="HTTP2")).get().keys()
    for noun in ("LoadBalancer", "Listener", "TargetGroup"):
        text = elb.meta.service_model.shape_for(f"{noun}Attribute").members["Key"].documentation
        keys = {item.partition("<")[0] for item in text.split("<li> <p> <code>")[1:]}
        lacking = {key for key in keys - shown if "." in key}
        assert all(key.startswith(("lambda.", "target_failover.", "send_tcp_")) for key in lacking)


def test_bad_attributes_name_their_cause_and_change_nothing(subjects, cloud):
    before = cloud.records()
    for name, pairs, cause in [
        ("alb", {"routing.http2.enabled": "false", "a.b": "c"}, "'a.b' is not recognized"),
        ("nlb", {"idle_timeout.timeout_seconds": "5"}, "not recognized for network"),
        ("alb", {"idle_timeout.timeout_seconds": "4001"}, "1 to 4000"),
        ("alb", {"routing.http2.enabled": "yes"}, "true or false"),
        ("alb", {"access_logs.s3.enabled": "true"}, "does not support access_logs.s3.enabled"),
        ("http listener", {HSTS: "a\r\nb: c"}, "printable ASCII"),
        ("http", {"slow_start.duration_seconds": "29"}, "0, or a number from 30"),
        ("http", {"stickiness.app_cookie.cookie_name": "a b"}, "HTTP token"),
        ("tcp", {"stickiness.type": "lb_cookie"}, "source_ip"),
    ]:
        with refused("ValidationError", cause, 400):
            subjects[name].set(pairs)
    for name, pairs, cause in [
        ("udp", {"preserve_client_ip.enabled": "false"}, "always preserves"),
        ("http", {"stickiness.enabled": "true", "stickiness.type": "app_cookie"}, "cookie_name"),
    ]:
        with refused("InvalidConfigurationRequest", cause, 400):
            subjects[name].set(pairs)
    assert cloud.records() == before


def test_a_response_header_reaches_the_record_until_it_is_emptied(subjects, cloud):
    for value, headers in [("max-age=1", {"Strict-Transport-Security": "max-age=1"}), ("", {})]:
        subjects["http listener"].set({HSTS: value})
        listener = cloud.read(lambda tx: tx.find(Listener, protocol="HTTP"))
        assert listener.attributes.response_headers == headers
