"""The forms that users' text may take. No form lets a control character into a request or reply."""

import re
from dataclasses import dataclass

from marram.wire.errors import AwsError, shown

MAX_PORT = 65535


@dataclass(frozen=True)
class Form:
    pattern: str
    description: str

    def fits(self, text: str) -> bool:
        return re.fullmatch(self.pattern, text) is not None

    def check(self, subject: str, text: str) -> str:
        if not self.fits(text):
            message = f"The {subject} {shown(text)} must be {self.description}."
            raise AwsError("ValidationError", message)
        return text


def printable(least: int, most: int) -> Form:
    return Form(f"[ -~]{{{least},{most}}}", f"{least} to {most} printable ASCII characters")


def token(least: int, most: int) -> Form:
    pattern = f"[A-Za-z0-9!#$%&'*+.^_`|~-]{{{least},{most}}}"
    return Form(pattern, f"an HTTP token of at most {most} characters")


def port_number(subject: str, text: str) -> int:
    if not re.fullmatch("[1-9][0-9]{0,4}", text) or int(text) > MAX_PORT:
        message = f"The {subject} {shown(text)} must be a number from 1 to {MAX_PORT}."
        raise AwsError("ValidationError", message)
    return int(text)
