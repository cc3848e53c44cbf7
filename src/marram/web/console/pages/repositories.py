"""Repositories and their images."""

from dataclasses import replace
from functools import partial

from marram.api.operation import Shape
from marram.web.console.paging import PAGE_SIZE, fetched, sliced
from marram.web.console.refusals import attempt
from marram.web.console.routes import page
from marram.web.console.visits import View, Visit


@page("/repositories")
def repositories(visit: Visit) -> View:
    def fetch(token: str) -> tuple[list[Shape], str | None]:
        place = {"nextToken": token} if token else {}
        answer = visit.call("ecr", "DescribeRepositories", maxResults=PAGE_SIZE, **place)
        return answer["repositories"], answer.get("nextToken")

    listing = fetched(visit, fetch)
    rows = [
        each | {"images": attempt(partial(_images, visit, each["repositoryName"]))}
        for each in listing.rows
    ]
    return View("repositories/list.html", listing=replace(listing, rows=rows))


@page("/repositories/{name:path}")
def repository(visit: Visit, name: str) -> View:
    (found,) = visit.call("ecr", "DescribeRepositories", repositoryNames=[name])["repositories"]
    arn = found["repositoryArn"]
    return View(
        "repositories/one.html",
        repository=found,
        images=attempt(lambda: sliced(visit, _images(visit, name))),
        tags=attempt(lambda: visit.call("ecr", "ListTagsForResource", resourceArn=arn)["tags"]),
    )


def _images(visit: Visit, name: str) -> list[Shape]:
    """The newest first."""
    images = visit.call("ecr", "DescribeImages", repositoryName=name)["imageDetails"]
    return sorted(images, key=lambda image: image["imagePushedAt"], reverse=True)
