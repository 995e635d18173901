"""The API by which a browser signs in and out. A program sends its login with each request instead."""

from dataclasses import dataclass

import anyio
from fastapi import APIRouter, Request, Response

from boltsight.console.guard import Guard, not_signed_in
from boltsight.console.requests import Answer
from boltsight.yaml_file import Strict

router = APIRouter(tags=["sessions"])

# The longest that browsers keep a cookie. The server ends its session sooner.
_COOKIE_S = 400 * 24 * 3600


class SignIn(Strict):
    name: str
    password: str


@dataclass(frozen=True)
class SignedIn:
    user: str | None


@router.post("/session", response_model=SignedIn, openapi_extra={"security": []})
async def sign_in(request: Request, login: SignIn) -> Response:
    guard: Guard = request.scope["guard"]
    if not await guard.is_right(login.name, login.password):
        return not_signed_in("the name or the password is wrong")
    token = await anyio.to_thread.run_sync(guard.sessions.begin, login.name)
    return _with_cookie(request, SignedIn(login.name), token)


@router.post("/session/end", response_model=SignedIn, openapi_extra={"security": []})
def sign_out(request: Request, _: Strict) -> Response:
    """A cookie stays that names no session. It counts before any password that the browser has kept."""
    guard: Guard = request.scope["guard"]
    guard.sessions.end(request.cookies.get(guard.cookie, ""))
    return _with_cookie(request, SignedIn(None), "ended")


def _with_cookie(request: Request, content: SignedIn, token: str) -> Response:
    # Behind a proxy, only the page's origin says that the browser speaks HTTPS.
    is_encrypted = request.headers.get("origin", request.url.scheme).startswith("https")
    answer = Answer(content)
    answer.set_cookie(request.scope["guard"].cookie, token, _COOKIE_S, secure=is_encrypted, httponly=True)
    return answer
