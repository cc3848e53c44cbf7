"""How long the Pod Identity agent keeps credentials."""

import pytest

from marram.guest.metadata import Refused
from marram.guest.pod_identity_credentials import FRESH_SECONDS, Grant, Grants, Unavailable

LIFETIME = 3600


class Service:
    def __init__(self):
        self.time, self.failure = 0, None
        self.grants = Grants(self._exchange, lambda: self.time)

    def _exchange(self, token):
        if self.failure:
            raise self.failure
        return Grant({"for": token}, self.time + LIFETIME)


def test_each_token_has_its_own_grant_which_is_renewed_once_stale():
    service = Service()
    first = service.grants.for_token("a")
    service.time = FRESH_SECONDS - 1
    assert service.grants.for_token("a") == first != service.grants.for_token("b")
    service.time = FRESH_SECONDS
    assert service.grants.for_token("a").expires > first.expires


def test_an_outage_is_bridged_until_the_grant_expires():
    service = Service()
    first = service.grants.for_token("a")
    service.time, service.failure = LIFETIME - 1, Unavailable()
    assert service.grants.for_token("a") == first
    service.time = LIFETIME
    with pytest.raises(Unavailable):
        service.grants.for_token("a")


def test_a_refusal_is_not_undone_by_an_outage():
    service = Service()
    service.grants.for_token("a")
    service.time = FRESH_SECONDS
    for service.failure in Refused(404, "no association"), Unavailable():
        with pytest.raises(type(service.failure)):
            service.grants.for_token("a")
