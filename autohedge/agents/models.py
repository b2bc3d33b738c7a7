"""Model calls for the roles: paid for in advance, validated, repaired once, with a fallback."""

import json
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from typing import Any, TypeVar

from autohedge.agents.answers import Opinion
from autohedge.agents.cost import usage_of
from autohedge.agents.endpoints import Endpoint, endpoints_by_role, full_name
from autohedge.agents.forms import A, Form, InvalidAnswerError, plain_form
from autohedge.agents.prompts import GROUND_RULES, role_prompt
from autohedge.agents.protocol import Reach, Reply, Request
from autohedge.agents.worker import Worker
from autohedge.config.agents import AgentSettings, ModelPrice
from autohedge.config.secrets import Secrets
from autohedge.domain.desk import Clerk, Usage
from autohedge.domain.errors import BudgetSpentError, DeskError
from autohedge.domain.text import printable

T = TypeVar("T")

_FRAMING_TOKENS = 500  # what a provider adds around the messages and the schema
_TIME_ALLOWED = timedelta(minutes=4)
_PROBE = json.dumps({"question": "Give a neutral stance, and a reason of two words."})


@dataclass(frozen=True, slots=True)
class Probe:
    model: str
    base_url: str | None
    roles: tuple[str, ...]
    price: ModelPrice | None  # None if it is neither configured nor in litellm's list
    error: str | None  # None if the model answered


class Models:
    """Thread-safe. Deadlines are on the monotonic clock."""

    def __init__(
        self, settings: AgentSettings, secrets: Secrets, worker: Worker | None = None
    ) -> None:
        self._settings = settings
        self._endpoints = endpoints_by_role(settings, secrets)
        self._prompts = {name: role_prompt(name, s) for name, s in settings.every_role().items()}
        self._prices: dict[str, ModelPrice | None] = {
            full_name(model): price for model, price in settings.prices.items()
        }
        self._slots = threading.Semaphore(settings.max_concurrent_calls)
        self._timeout_seconds = settings.call_timeout.total_seconds()
        self._worker = worker or Worker(settings.worker_idle)

    @property
    def label(self) -> str:
        return ", ".join(dict.fromkeys(each[0].model for each in self._endpoints.values()))

    def ask(
        self,
        role: str,
        handoff: Mapping[str, Any],
        form: Form[A],
        clerk: Clerk,
        deadline: float,
        note: Callable[[str], None],
    ) -> tuple[A, str]:
        """A valid answer and the model that gave it, or DeskError. Retries go to `note`."""

        def attempt(endpoint: Endpoint, fields: Mapping[str, Any]) -> A:
            prompt = json.dumps(fields, separators=(",", ":"), ensure_ascii=False)
            request = self._request(endpoint, role, self._prompts[role], prompt)
            return self._fill_in(form, request, clerk, deadline)

        def with_one_repair(endpoint: Endpoint) -> tuple[A, str]:
            try:
                return attempt(endpoint, handoff), endpoint.model
            except InvalidAnswerError as problem:
                note(f"invalid answer, asking once more: {problem}")
                correction = f"Your last answer was invalid ({problem}). Answer again."
            return attempt(endpoint, {**handoff, "correction": correction}), endpoint.model

        return self._with_fallback(role, with_one_repair, note)

    def say(
        self,
        role: str,
        system_prompt: str,
        text: str,
        clerk: Clerk,
        time_allowed: timedelta = _TIME_ALLOWED,
    ) -> str:
        """One free-text answer from the role's model. The text is untrusted."""
        deadline = time.monotonic() + time_allowed.total_seconds()

        def attempt(endpoint: Endpoint) -> str:
            request = self._request(endpoint, role, system_prompt, text)
            return _finished_text(self._call(request, clerk, deadline))

        return self._with_fallback(role, attempt, lambda _: None)

    def probe(self, clerk: Clerk, time_allowed: timedelta = _TIME_ALLOWED) -> list[Probe]:
        """Ask each configured model, fallbacks included, for one short typed answer."""
        roles: dict[Endpoint, dict[str, None]] = {}
        for role, endpoints in self._endpoints.items():
            for endpoint in endpoints:
                roles.setdefault(endpoint, {})[role] = None
        probes = []
        for endpoint, users in roles.items():
            deadline = time.monotonic() + time_allowed.total_seconds() / len(roles)
            request = self._request(endpoint, "probe", "This is a connection test.", _PROBE)
            error = None
            try:
                self._fill_in(plain_form(Opinion), request, clerk, deadline)
            except InvalidAnswerError as problem:
                error = f"its answer does not fit the schema: {problem}"
            except DeskError as failure:
                error = str(failure)
            price = self._prices.get(endpoint.model)
            probes.append(Probe(endpoint.model, endpoint.base_url, tuple(users), price, error))
        return probes

    def prices_by_role(self) -> dict[str, ModelPrice | None]:
        """Of each role's first model. A list price is known once that model has been called."""
        return {role: self._prices.get(each[0].model) for role, each in self._endpoints.items()}

    def look_up_prices(self) -> dict[str, ModelPrice | None]:
        """Like `prices_by_role`, before any call. It starts the worker, and calls no model."""
        deadline = time.monotonic() + _TIME_ALLOWED.total_seconds()
        return {
            role: self._price(each[0].model, deadline) for role, each in self._endpoints.items()
        }

    def close(self) -> None:
        self._worker.close()

    def _with_fallback(
        self, role: str, attempt: Callable[[Endpoint], T], note: Callable[[str], None]
    ) -> T:
        failure = ""
        for endpoint in self._endpoints[role]:
            if failure:
                note(f"{failure}; falling back to {endpoint.model}")
            try:
                return attempt(endpoint)
            except BudgetSpentError:
                raise
            except InvalidAnswerError as problem:
                failure = f"{endpoint.model} gave an invalid answer: {problem}"
            except DeskError as error:
                failure = f"{endpoint.model} gave no answer: {error}"
        raise DeskError(failure)

    def _request(self, endpoint: Endpoint, role: str, system_prompt: str, prompt: str) -> Request:
        return Request(
            endpoint.model,
            endpoint.base_url,
            endpoint.api_key.get_secret_value(),
            role,
            system_prompt,
            prompt,
            max_tokens=self._settings.max_answer_tokens,
            temperature=self._settings.temperature,
        )

    def _fill_in(self, form: Form[A], request: Request, clerk: Clerk, deadline: float) -> A:
        shape = {"name": form.answer_type.__name__, "strict": True, "schema": form.schema}
        request = replace(
            request,
            system_prompt=f"{request.system_prompt}\n\n{GROUND_RULES}",
            response_format={"type": "json_schema", "json_schema": shape},
            max_tokens=request.max_tokens + form.extra_tokens,
        )
        return form.read(_finished_text(self._call(request, clerk, deadline)))

    def _call(self, request: Request, clerk: Clerk, deadline: float) -> Reply:
        price = self._price(request.model, deadline)
        # No token is shorter than a byte.
        sent = f"{request.system_prompt}{request.prompt}{request.response_format or ''}"
        input_max = len(sent.encode(errors="replace")) + _FRAMING_TOKENS
        worst_case = usage_of(input_max, request.max_tokens, price)
        if not self._slots.acquire(timeout=max(deadline - time.monotonic(), 0)):
            raise DeskError("the run ran out of time waiting for other calls")
        try:
            clerk.reserve(worst_case)
            reply = self._worker.call(request, self._timeout_seconds, deadline)
            clerk.settle(worst_case, _used(reply, price) or worst_case)
        finally:
            self._slots.release()
        if reply.error:
            raise DeskError(printable(reply.error, 300))
        return reply

    def _price(self, model: str, deadline: float) -> ModelPrice | None:
        if model not in self._prices:
            reply = self._worker.call(Request(model), self._timeout_seconds, deadline)
            if reply.error:
                raise DeskError(printable(reply.error, 300))
            self._prices[model] = _list_price(reply)
        return self._prices[model]


def _list_price(reply: Reply) -> ModelPrice | None:
    if reply.usd_per_token is None:
        return None
    input_usd, output_usd = (Decimal(str(usd)) * 1_000_000 for usd in reply.usd_per_token)
    return ModelPrice.model_construct(input_per_million=input_usd, output_per_million=output_usd)


def _used(reply: Reply, price: ModelPrice | None) -> Usage | None:
    """None if nobody can tell."""
    if reply.reach == Reach.UNSENT:
        return Usage()
    if reply.reach == Reach.REFUSED:
        return Usage(calls=1)
    if reply.input_tokens > 0 and reply.output_tokens >= 0:
        return usage_of(reply.input_tokens, reply.output_tokens, price)
    return None


def _finished_text(reply: Reply) -> str:
    if reply.finish_reason == "length":
        raise InvalidAnswerError("it was cut off at agents.max_answer_tokens")
    if reply.finish_reason != "stop":
        raise InvalidAnswerError(f"it ended with {printable(str(reply.finish_reason), 40)}")
    if not reply.text.strip():
        raise InvalidAnswerError("it was empty")
    return reply.text
