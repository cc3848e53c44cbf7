"""Random values for botocore's shapes, from a seeded generator."""

from datetime import UTC, datetime, timedelta

from marram.wire.patterns import matches

AWKWARD_TEXTS = [
    "",
    " padded ",
    "a+b c&d=e%20f",
    "<x y='1'>&amp;]]></x>\"",
    "one\r\ntwo\rthree\t",
    "größe 世界 🌊",
    "a/b?c#d",
    "a.1.member",
    "*?\\[",
    "0",
    "-1",
    "x" * 300,
]
PATTERN_TEXTS = ["/", "/a/", "v1", "123456789012", "ABCDEFGHIJKLMNOPQRSTU", "a" * 64, "name"]


class Values:
    """Values keep to the model as far as the texts in hand allow.

    `known` maps a member's name, in lower case and singular, to values that mean something there.
    """

    def __init__(self, random, known=None, chance=0.5):
        self.random = random
        self.known = known or {}
        self.chance = chance

    def of(self, shape, name="", depth=0, wanted=lambda path: True, path=""):
        random, low, high = self.random, shape.metadata.get("min"), shape.metadata.get("max")
        known = self.known.get(name.lower().removesuffix("s"), ())
        known = [value for value in known if _is_a(shape, value)]
        if known and random.random() < 0.85:
            return random.choice(known)
        match shape.type_name:
            case "structure":
                return {
                    member: self.of(part, member, depth + 1, wanted, f"{path}{member}.")
                    for member, part in shape.members.items()
                    if member in shape.required_members
                    or (depth < 7 and wanted(path + member) and random.random() < self.chance)
                }
            case "list":
                size = min(random.randint(max(low or 0, 1), max(low or 0, 2)), high or 2)
                return [self.of(shape.member, name, depth + 1, wanted, path) for _ in range(size)]
            case "map":
                return {self._text(shape.key): self.of(shape.value, "", depth + 1)}
            case "string":
                return self._text(shape)
            case "integer" | "long":
                number = random.choice([-(2**31), -1, 0, 1, 1, 1, 2, 2, 5, 443, 65536, 2**31 - 1])
                return min(max(number, number if low is None else low), high or 2**31 - 1)
            case "float" | "double":
                return random.uniform(low or 0, high or 1e6)
            case "boolean":
                return random.random() < 0.5
            case "blob":
                return random.randbytes(random.randint(low or 1, (low or 1) + 8))
            case "timestamp":
                return datetime(2020, 1, 1, tzinfo=UTC) + timedelta(seconds=random.randrange(10**9))

    def _text(self, shape):
        if shape.enum:
            return self.random.choice(shape.enum)
        limits = shape.metadata
        texts = [
            text
            for text in AWKWARD_TEXTS + (PATTERN_TEXTS if "pattern" in limits else ["name"])
            if max(limits.get("min", 0), shape.serialization.get("location") == "uri") <= len(text)
            and len(text) <= limits.get("max", len(text))
            and matches(limits.get("pattern", "(?s).*"), text)
        ]
        return self.random.choice(texts or ["x" * limits.get("min", 1)])


def _is_a(shape, value):
    return type(value) is {"string": str, "integer": int}.get(shape.type_name)
