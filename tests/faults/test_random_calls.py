"""Random API calls, crashes and deaths, through which the service must keep its invariants."""

import asyncio
from collections import defaultdict
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, Phase, event, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from marram.cloud.autoscaling.records import AutoScalingGroup
from marram.cloud.ec2.records import Instance
from marram.cloud.eks.stopping import ClusterStop
from marram.wire.errors import AwsError
from tests.faults.calls import CALLS, Choices
from tests.faults.harness.world import simulation
from tests.faults.stories.scenery import create_cluster, create_group, public_network

SETTINGS = settings(
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    stateful_step_count=40,
)


class Installation(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self._stack = ExitStack()
        self._world, self._run = self._stack.enter_context(simulation())
        self._seen = defaultdict(dict)
        self._run(self._begin())

    @rule(random=st.randoms(use_true_random=True), count=st.integers(1, 8))
    def call(self, random, count):
        for _ in range(count):
            for record in self._world.service.every_record():
                self._seen[type(record)][record.id] = record
            service, name, build = random.choice(CALLS)
            choices = Choices(random, self._seen, self._world.service.records)
            try:
                self._run(getattr(getattr(self._world.aws, service), name)(**build(choices)))
                event(name)
            except AwsError as error:
                assert (error.status or 400) < 500, error

    @rule(seconds=st.sampled_from([0.01, 0.2, 2, 15]))
    def wait(self, seconds):
        self._run(asyncio.sleep(seconds))

    @rule(victim=st.integers(0, 99))
    def kill(self, victim):
        sandboxes = [each.kill for each in self._world.containers.sandboxes.values()]
        kills = [self._world.service.crash, *sandboxes]

        async def strike():
            kills[victim % len(kills)]()
            await self._world.service.started()

        self._run(strike())

    @invariant()
    def nothing_is_broken(self):
        """The harness checks addresses, references and sizes at every commit."""
        self._world.service.check_invariants()
        assert self._world.steps.broken == []

    def teardown(self):
        with self._stack:
            self._run(self._world.until(_groups_have_their_sizes))
            self.nothing_is_broken()

    async def _begin(self):
        network = await public_network(self._world)
        await create_cluster(self._world, network, bootstrapSelfManagedAddons=False)
        await create_group(self._world, network, 1)


def _groups_have_their_sizes(tx):
    return tx.all(ClusterStop) or all(
        len(tx.all(Instance, group_key=group.key, terminated=None)) <= group.sizes.desired
        for group in tx.all(AutoScalingGroup)
    )


@pytest.mark.parametrize(
    "examples", [10, pytest.param(400, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])]
)
def test_random_calls_keep_the_invariants(examples):
    run_state_machine_as_test(
        Installation, settings=settings(SETTINGS, max_examples=examples, phases=[Phase.generate])
    )
