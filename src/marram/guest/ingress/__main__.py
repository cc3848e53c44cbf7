"""The pod's program."""

import asyncio

from marram.guest.control.aws import aws_from_pod
from marram.guest.control.cluster import kube_from_pod, run_controller
from marram.guest.ingress.admission import patch_for
from marram.guest.ingress.controller import Controller
from marram.guest.ingress.settings import settings_from_pod
from marram.guest.ingress.webhook import CONFIGURATION, Webhook
from marram.kube.objects import path_of
from marram.reconcile.queue import SETTLED, Outcome, WorkQueue


async def main() -> None:
    kube, webhook, trusted = kube_from_pod(), Webhook(), asyncio.Event()
    controller = Controller(aws_from_pod("acm", "ec2", "elbv2"), kube, settings_from_pod())
    view = controller.view

    async def publish_certificate(name: str) -> Outcome:
        if configuration := view["MutatingWebhookConfiguration"].get(name):
            if hooks := webhook.distrusting(configuration):
                await kube.patch(path_of(configuration), {"webhooks": hooks}, strategic=True)
            trusted.set()
        return SETTLED

    publishing = WorkQueue("webhook", publish_certificate)
    controller.on_webhooks_change = lambda: publishing.wake(CONFIGURATION)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(controller.run())
        await controller.decided.wait()
        await trusted.wait()
        # The pod is Ready once this listens.
        webhook.serve(lambda request: patch_for(request, view) if controller.is_active else [])


run_controller(main())
