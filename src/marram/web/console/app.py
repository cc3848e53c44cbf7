"""Which address is what, and the steps that every page's request passes."""

import asyncio
import importlib
import pkgutil
import uuid
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

import marram.web.console.pages
from marram.cloud.ec2.zones import aws_regions
from marram.cloud.iam.console_passes import find_pass
from marram.cloud.installation import installation_of
from marram.store.interface import StoreError
from marram.web.admin.actions import AdminContext
from marram.web.console.calling import USER_AGENT, Api
from marram.web.console.cookies import csrf_token, posted_form, token_of
from marram.web.console.jobs import Jobs
from marram.web.console.refusals import Refusal, attempt
from marram.web.console.rendering import render
from marram.web.console.routes import FORMS, PAGES, SECTIONS
from marram.web.console.signing_in import SigningIn, caller_of
from marram.web.console.visits import Download, View, Visit
from marram.web.faults import as_aws_error
from marram.web.http import Handler
from marram.wire.sigv4 import REGION, Credentials

NO_PAGE = Refusal("NotFound", "The console has no such page.", 404)


def application(context: AdminContext, api: Handler) -> Starlette:
    for module in pkgutil.iter_modules(marram.web.console.pages.__path__):
        importlib.import_module(f"marram.web.console.pages.{module.name}")
    signing_in, site = SigningIn(context), _Site(context, api)
    routes = [
        Mount("/static", StaticFiles(packages=[("marram.web.console", "static")])),
        Route("/", site.home),
        Route("/sign-in", signing_in.by_key, methods=["GET", "POST"]),
        Route("/link/{token}", signing_in.by_link, methods=["GET", "POST"]),
        Route("/sign-out", signing_in.out, methods=["POST"]),
        *(
            Route(
                "/{region}" + path,
                partial(site.answer, path),
                methods=["GET", "POST"] if path in FORMS else ["GET"],
            )
            for path in PAGES
        ),
    ]
    failures = dict.fromkeys((Refusal, HTTPException, StoreError), _failure)
    return Starlette(routes=routes, exception_handlers=failures)


class _Site:
    def __init__(self, context: AdminContext, api: Handler) -> None:
        self._context = context
        self._api = api
        self._jobs = Jobs()

    async def home(self, request: Request) -> Response:
        """Also where the form that chooses a region leads."""
        asked = request.query_params
        region = asked.get("region") or installation_of(self._context.database.read()).region
        if not REGION.fullmatch(region):
            raise NO_PAGE
        section = asked["section"] if asked.get("section") in SECTIONS else "clusters"
        return RedirectResponse(f"/{region}/{section}", 303)

    async def answer(self, path: str, request: Request) -> Response:
        region, database = request.path_params["region"], self._context.database
        if not REGION.fullmatch(region):
            raise NO_PAGE
        await database.sync()
        tx = database.read()
        session = find_pass(tx, "session", token_of(request))
        if session is None:
            return RedirectResponse(f"/sign-in?{urlencode({'next': _address(request)})}", 303)
        _, key = session
        caller, keys = caller_of(tx, key), Credentials(key.id, key.secret_access_key)
        origin = replace(request.state.original, headers={"user-agent": USER_AGENT})
        api = Api(self._api, asyncio.get_running_loop(), keys, region, origin)
        form = await posted_form(request) if request.method == "POST" else {}
        visit = Visit(caller, api, request.query_params, form, self._jobs, self._context)
        try:
            return await run_in_threadpool(_answer, path, request, visit)
        except Exception as error:
            return _failure(request, error)


def _answer(path: str, request: Request, visit: Visit) -> Response:
    named = {name: value for name, value in request.path_params.items() if name != "region"}
    refusal = None
    if request.method == "POST":
        outcome = attempt(lambda: FORMS[path](visit, **named))
        if isinstance(outcome, str):
            return RedirectResponse(outcome, 303)
        refusal = outcome
    shown = attempt(lambda: PAGES[path](visit, **named))
    if isinstance(shown, Download):
        saved_as = {"content-disposition": f'attachment; filename="{quote(shown.name)}"'}
        return Response(shown.text, headers=saved_as, media_type=shown.content_type)
    frame = _frame(path, request, visit)
    if isinstance(shown, View):
        return render(shown.template, frame | shown.values, refusal)
    response = render("refused.html", frame | {"cause": shown}, refusal)
    response.status_code = shown.status
    return response


def _frame(path: str, request: Request, visit: Visit) -> dict[str, Any]:
    return {
        "visit": visit,
        "url": visit.url,
        "csrf": csrf_token(token_of(request)),
        "section": path.split("/")[1],
        "sections": SECTIONS,
        "regions": sorted({*aws_regions(), visit.region}),
    }


def _address(request: Request) -> str:
    original = request.state.original
    return f"{original.path}?{original.query}".removesuffix("?")


def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = (
            NO_PAGE if error.status_code == 404 else Refusal("", error.detail, error.status_code)
        )
    if not isinstance(error, Refusal):
        fault = as_aws_error(error, str(uuid.uuid4()))
        error = Refusal(fault.code, fault.message, fault.status or 400)
    return render("failure.html", {}, error)
