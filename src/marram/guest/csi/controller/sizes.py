"""Kubernetes' quantities of storage, and EBS's whole GiB."""

import math
import re
from decimal import Decimal

GIB = 1024**3
_MOST = Decimal(2**63)
"""A quantity's exponent has no limit, and writing out a large one would stall the controller."""

_UNITS = {
    **{prefix: Decimal(1000) ** power for power, prefix in enumerate("num kMGTPE", -3)},
    **{f"{prefix}i": Decimal(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}


def gib_for(quantity: str) -> int:
    """Rounded up. The API server has checked the quantity's form."""
    number = re.sub("[A-Za-z]+$", "", quantity)
    unit = _UNITS[quantity.removeprefix(number) or " "]
    return math.ceil(min(Decimal(number), _MOST) * unit / GIB)
