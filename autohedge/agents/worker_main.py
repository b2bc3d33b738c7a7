"""The worker process: the only place where swarms and litellm are imported.

It reads requests on stdin and replies on a pipe of its own, where no library prints.
"""

import json
import os
import shutil
import sys
import threading
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, TextIO

import httpx

from autohedge.agents.protocol import READY_ID, TEXT_CHARS_MAX, Reach, Reply, Request

# Read by the libraries at import. Their defaults send prompts to swarms' telemetry service,
# accept any TLS certificate, search for a .env file and download a price list.
SAFE_DEFAULTS = {
    "SWARMS_TELEMETRY_ON": "false",
    "SWARMS_LLM_BACKEND": "litellm",
    "SSL_VERIFY": "True",
    "PYTHON_DOTENV_DISABLED": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
}
_CONTEXT_TOKENS = 1_000_000  # so that swarms trims nothing; the server knows its own limit
_CAUSES_MAX = 12
_BODY_BYTES_MAX = 2_000_000
_CONNECTIONS_MAX = 256
_ERROR_CHARS_MAX = 2_000


class _BoundedBody(httpx.SyncByteStream):
    def __init__(self, stream: httpx.SyncByteStream) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[bytes]:
        size_bytes = 0
        for chunk in self._stream:
            size_bytes += len(chunk)
            if size_bytes > _BODY_BYTES_MAX:
                raise OverflowError(f"the reply is longer than {_BODY_BYTES_MAX:,} bytes")
            yield chunk

    def close(self) -> None:
        self._stream.close()


def _bound_body(response: httpx.Response) -> None:
    if isinstance(response.stream, httpx.SyncByteStream):
        response.stream = _BoundedBody(response.stream)


class Transport:
    def __init__(self) -> None:
        os.environ.update(SAFE_DEFAULTS)
        import litellm
        import swarms
        from litellm.llms.custom_httpx.http_handler import HTTPHandler
        from loguru import logger

        logger.remove()
        logger.disable("swarms")  # its log call breaks on error text with braces
        litellm.suppress_debug_info = True
        litellm.disable_hf_tokenizer_download = True
        # litellm would load the CA bundle again for each new timeout, and follow redirects.
        litellm.client_session = httpx.Client(
            limits=httpx.Limits(max_connections=_CONNECTIONS_MAX),
            event_hooks={"response": [_bound_body]},
        )
        self._anthropic_client = HTTPHandler(client=litellm.client_session)
        self._agent_type = swarms.Agent
        self._price_list = litellm.model_cost

    def answer(self, request: Request, timeout_seconds: float) -> Reply:
        if request.prompt is None:
            return Reply(usd_per_token=self._price(request.model))
        try:
            return self._call(request, timeout_seconds)
        except Exception as error:
            return _failure(error, request)

    def _price(self, model: str) -> list[float] | None:
        entry = self._price_list.get(model) or self._price_list.get(model.partition("/")[2], {})
        price = [entry.get("input_cost_per_token"), entry.get("output_cost_per_token")]
        return None if None in price else price

    def _call(self, request: Request, timeout_seconds: float) -> Reply:
        options: dict[str, Any] = {"timeout": timeout_seconds, "ssl_verify": True}
        if request.model.startswith("anthropic/"):
            options["client"] = self._anthropic_client
        if request.response_format:
            options["response_format"] = request.response_format
        # An Agent that is used twice resends its history, and mixes up concurrent callers.
        agent = self._agent_type(
            agent_name=request.role,
            system_prompt=request.system_prompt,
            model_name=request.model,
            llm_base_url=request.base_url,
            llm_api_key=request.api_key,
            llm_args=options,
            max_tokens=request.max_tokens,
            temperature=request.temperature,
            context_length=_CONTEXT_TOKENS,
            context_compression=False,
            dynamic_context_window=False,
            max_loops=1,
            retry_attempts=0,
            thinking_tokens=None,
            output_type="final",
            print_on=False,
        )
        text = _without_key(str(agent.run(request.prompt) or ""), request)
        return Reply(
            text[:TEXT_CHARS_MAX],
            "length" if len(text) > TEXT_CHARS_MAX else agent.llm.last_finish_reason,
            int(agent.usage["input_tokens"]),
            int(agent.usage["output_tokens"]),
        )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_CAUSES_MAX):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _failure(error: Exception, request: Request) -> Reply:
    causes = list(_causes(error))
    # By name, because the providers' clients use different HTTP libraries.
    for cause in causes:
        if type(cause).__name__ in ("ConnectError", "ConnectTimeout"):
            return Reply(error=f"cannot connect: {cause}", reach=Reach.UNSENT)
        if isinstance(cause, OverflowError):
            return Reply(error=str(cause))
    cause = error.__cause__ or error
    status = getattr(cause, "status_code", None)
    refused = isinstance(status, int) and 400 <= status < 500 and status != 408
    message = _without_key(str(cause), request).removeprefix("litellm.")[:_ERROR_CHARS_MAX]
    return Reply(error=message or repr(cause), reach=Reach.REFUSED if refused else Reach.SENT)


def _without_key(text: str, request: Request) -> str:
    """Some servers quote the key back. One too short to be a secret would match ordinary text."""
    key = request.api_key or ""
    return text.replace(key, "[key]") if len(key) >= 12 else text


def serve(replies: TextIO) -> None:
    lock = threading.Lock()

    def send(request_id: int, reply: Reply) -> None:
        with lock:
            print(json.dumps([request_id, asdict(reply)]), file=replies, flush=True)

    def handle(line: str) -> None:
        request_id, timeout_seconds, fields = json.loads(line)
        send(request_id, transport.answer(Request(**fields), timeout_seconds))

    try:
        transport = Transport()
    except Exception as error:
        send(READY_ID, Reply(error=f"the model worker cannot start: {error!r}"))
        return
    send(READY_ID, Reply())
    for line in sys.stdin:  # ends when the parent dies, however it dies
        threading.Thread(target=handle, args=[line], daemon=True).start()


if __name__ == "__main__":
    _, reply_fd, folder = sys.argv
    try:
        serve(os.fdopen(int(reply_fd), "w"))
    finally:
        shutil.rmtree(folder, ignore_errors=True)  # a killed parent cannot
        os._exit(0)  # without waiting for calls in progress
