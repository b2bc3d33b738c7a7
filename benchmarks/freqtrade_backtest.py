"""Freqtrade's side of backtest.py. It runs in Freqtrade's own environment, with no network.

`convert FOLDER` saves the candles in Freqtrade's fastest format; `run FOLDER` backtests them and
prints the number of trades last.
"""

import json
import socket
import sys
from contextlib import suppress
from pathlib import Path

STRATEGY = """
import talib
from freqtrade.strategy import IStrategy


class Crossing(IStrategy):
    timeframe, startup_candle_count = "5m", 50
    stoploss, minimal_roi = -0.01, {}

    def populate_indicators(self, frame, _):
        above = talib.EMA(frame.close, 20) > talib.EMA(frame.close, 50)
        return frame.assign(cross=above.astype(int).diff())

    def populate_entry_trend(self, frame, _):
        return frame.assign(enter_long=(frame.cross > 0).astype(int))

    def populate_exit_trend(self, frame, _):
        return frame.assign(exit_long=(frame.cross < 0).astype(int))
"""


def symbols_in(market):
    return sorted(path.name.partition("_")[0] for path in market.glob("*.csv"))


def convert(market, work):
    import pandas

    (work / "strategies").mkdir(parents=True)
    (work / "strategies" / "crossing.py").write_text(STRATEGY)
    for symbol in symbols_in(market):
        frame = pandas.read_csv(market / f"{symbol}_5m.csv", parse_dates=["timestamp"])
        frame.rename(columns={"timestamp": "date"}).to_feather(work / f"{symbol}_USDT-5m.feather")
    pricing = {"price_side": "same"}
    pairs = [f"{symbol}/USDT" for symbol in symbols_in(market)]
    config = {
        "exchange": {"name": "binance", "enable_ws": False, "pair_whitelist": pairs},
        "pairlists": [{"method": "StaticPairList"}],
        "dry_run": True,
        "dry_run_wallet": 1_000_000,
        "stake_currency": "USDT",
        "stake_amount": 1_000,
        "max_open_trades": len(pairs),
        "fee": 0.001,
        "entry_pricing": pricing,
        "exit_pricing": pricing,
    }
    (work / "config.json").write_text(json.dumps(config))


def listing(symbol):
    unbounded = {"min": None, "max": None}
    return {
        "id": f"{symbol}USDT",
        "symbol": f"{symbol}/USDT",
        "base": symbol,
        "quote": "USDT",
        "type": "spot",
        "spot": True,
        "active": True,
        "precision": {"price": 0.0001, "amount": 0.000001},
        "limits": dict.fromkeys(("amount", "cost", "price", "leverage"), unbounded),
    }


def refuse(*address, **_):
    raise OSError(f"the benchmark allows no network: {address}")


def run(market, work):
    socket.getaddrinfo = socket.socket.connect = socket.socket.connect_ex = refuse
    from freqtrade.exchange import Exchange
    from freqtrade.main import main
    from freqtrade.persistence import LocalTrade

    listings = [listing(symbol) for symbol in symbols_in(market)]
    Exchange._load_async_markets = lambda self, reload=False: self._api_async.set_markets(listings)
    places = f"--userdir={work}", f"--datadir={work}", f"--config={work / 'config.json'}"
    with suppress(SystemExit):
        main(["backtesting", *places, "--strategy=Crossing", "--cache=none", "--export=none"])
    if not LocalTrade.bt_trades:
        raise SystemExit("Freqtrade made no trade")
    print(len(LocalTrade.bt_trades))


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    {"convert": convert, "run": run}[sys.argv[1]](folder, folder.with_name("freqtrade"))
