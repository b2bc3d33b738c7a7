"""Writes a home whose every service is the sandbox."""

import fcntl
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from autohedge.domain.errors import BadInputError
from autohedge.domain.tokens import USDC, WELL_KNOWN
from autohedge.sandbox.server import Sandbox

_MARKER = "sandbox.json"
_KEY_FILE = "sandbox-wallet.json"
_EARLIER_RUN = ("paper.db*", "live.db*", "KILL", "FLATTEN", _KEY_FILE)
_OUR_VARIABLES = (b"SOLANA_RPC_URL=", b"WALLET_KEY_FILE=")

_CONFIG = """\
# Written by the sandbox, and written afresh each time that it starts here.
# The market is {label}, one candle a second. No real money is involved.
mode = "{mode}"

[agents]
model = {model}  # "rules" is a trend follower, not an LLM

[[watchlist]]
name = "sandbox"
task = "Follow the trend and sit out chop."
tokens = {symbols}
every = "2s"
{token_tables}
# The money limits are the defaults. These count time, so they are scaled to the candles.
[limits]
min_hold = "5s"
stop_cooldown = "10s"
duplicate_window = "3s"
max_daily_trades = 100000
max_daily_turnover = "100000%"
max_price_move = "5%"  # whole candles pass between a proposal and its order

[guard]
every = "1s"
record_every = "1s"

[services]
jupiter_url = "{sandbox.jupiter_url}"
jupiter_requests_per_minute = 60000
candles_url = "{sandbox.candles_url}"
candle_requests_per_minute = 60000
candle_interval = "1s"
news_feeds = ["{sandbox.news_url}"]
exa_url = "{sandbox.jupiter_url}/exa"  # not served: it keeps a key in your environment unspent
"""


def write_home(sandbox: Sandbox, folder: Path, model: str = "rules") -> None:
    """The sandbox must be serving. sandbox.json is written last, so it means "ready"."""
    folder = folder.expanduser().resolve()
    config = _config_text(sandbox, model)
    try:
        _require_ours(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with _no_daemon(folder):
            # The tape and the chain are new, so the earlier books would describe another world.
            for pattern in _EARLIER_RUN:
                for file in folder.glob(pattern):
                    file.unlink()
            _write(folder / "autohedge.toml", config.encode())
            _write_secrets(sandbox, folder)
            facts = {key: getattr(sandbox, key) for key in ("jupiter_url", "rpc_url", "wallet")}
            _write(folder / _MARKER, f"{json.dumps(facts, indent=2)}\n".encode())
    except OSError as error:
        raise BadInputError(f"Cannot write a home in {folder}: {error.strerror}.") from error


def _require_ours(folder: Path) -> None:
    if not folder.exists() or (folder / _MARKER).is_file():
        return
    if not folder.is_dir() or any(folder.iterdir()):
        raise BadInputError(
            f"{folder} is neither an empty folder nor an earlier sandbox home. "
            "Nothing was changed. Pass --home with a new folder."
        )


@contextmanager
def _no_daemon(folder: Path) -> Iterator[None]:
    lock_file = folder / "daemon.lock"
    if not lock_file.exists():
        yield
        return
    with lock_file.open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInputError(
                f"A daemon is running in {folder}. Nothing was changed. "
                "Stop it, or pass --home with a new folder."
            ) from None
        yield


def _config_text(sandbox: Sandbox, model: str) -> str:
    symbols = [symbol for symbol in sandbox.tape.symbols if symbol != USDC.symbol]
    return _CONFIG.format(
        sandbox=sandbox,
        label=sandbox.tape.label,
        mode=sandbox.mode,
        model=_quoted(model),
        symbols=_quoted(symbols),
        token_tables="".join(_token_table(sandbox, symbol) for symbol in symbols),
    )


def _token_table(sandbox: Sandbox, symbol: str) -> str:
    listing = sandbox.market.listings[symbol]
    lines = ""
    if symbol not in WELL_KNOWN:
        lines += f'mint = "{listing.token.mint}"  # made up: it exists only in the sandbox\n'
    if listing.has_authorities:
        powers = ["freeze", "delegate"] if listing.is_stock else ["freeze"]
        lines += f"accept_powers = {_quoted(powers)}  # its issuer has these on mainnet too\n"
    return lines and f"\n[tokens.{_quoted(symbol)}]\n{lines}"


def _quoted(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _write_secrets(sandbox: Sandbox, folder: Path) -> None:
    """Any other line of an earlier .env, such as a model's key, is kept."""
    env_file = folder / ".env"
    earlier = env_file.read_bytes().splitlines() if env_file.exists() else []
    lines = [line for line in earlier if not line.startswith(_OUR_VARIABLES)]
    if sandbox.wallet:
        key_file = folder / _KEY_FILE
        _write(key_file, sandbox.owner.keypair.to_json().encode())
        lines.append(f"SOLANA_RPC_URL={sandbox.rpc_url}".encode())
        lines.append(f"WALLET_KEY_FILE={_quoted(str(key_file))}".encode())
    if lines or earlier:
        _write(env_file, b"".join(line + b"\n" for line in lines))


def _write(file: Path, content: bytes) -> None:
    """Atomic, and readable by the owner alone."""
    descriptor, temporary = tempfile.mkstemp(dir=file.parent, prefix=f".{file.name}.")
    with os.fdopen(descriptor, "wb") as stream:
        stream.write(content)
    Path(temporary).replace(file)
