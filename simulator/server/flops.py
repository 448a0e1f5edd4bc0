"""The FLOPs API's three endpoints."""

from collections import defaultdict
from collections.abc import Collection

from pydantic import ValidationError

from scaling.errors import BudgetError, InvalidConfigError
from scaling.services.flops_api import Query, query_fields
from simulator.instant import InstantService
from simulator.server.messages import Refusal, Request, Response
from simulator.worlds.base import World


class FlopsApi:
    error_field = "message"

    def __init__(self, world: World, keys: Collection[str]) -> None:
        self._keys = keys
        self.accounts = defaultdict[str, InstantService](lambda: InstantService(world))

    def answer(self, request: Request) -> Response:
        if request.path not in ("/loss", "/total_flops_used", "/previous_runs"):
            raise Refusal(404, "Not Found")
        if request.method != "GET":
            raise Refusal(405, "Method Not Allowed")
        key = request.query.get("api_key", "")
        if not key or (self._keys and key not in self._keys):
            raise Refusal(401, f"Invalid API key provided: {key}")
        account = self.accounts[key]
        if request.path == "/loss":
            return _loss(account, request)
        if request.path == "/previous_runs":
            runs = [query_fields(run.config) | {"loss": run.loss} for run in account.history()]
            return Response(200, {"previous_runs": runs})
        if not account.used():
            raise Refusal(422, "This key has made no queries yet")
        return Response(200, int(account.used()))


def _loss(account: InstantService, request: Request) -> Response:
    before = account.used()
    try:
        run = account.submit(Query.model_validate(request.query).config())
    except ValidationError as error:
        fault = error.errors()[0]
        raise Refusal(422, f"{fault['loc'][0]}: {fault['msg']}") from None
    except OverflowError:
        raise Refusal(422, "A number is too large") from None
    except InvalidConfigError as error:
        raise Refusal(404, str(error)) from None
    except BudgetError as error:
        raise Refusal(403, str(error)) from None
    content = {"loss": run.loss, "total_flops_used": int(account.used())}
    return Response(200, content, charged=account.used() > before)
