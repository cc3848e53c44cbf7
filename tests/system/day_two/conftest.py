from tests.support.ingress import ingress_controller
from tests.support.storage import ebs_driver

__all__ = ["ebs_driver", "ingress_controller"]
