"""The brief that each role receives: its goal, what is settled, the state and one question."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from autohedge.agents.answers import PICKS_MAX
from autohedge.agents.blackboard import Blackboard
from autohedge.domain.desk import Brief, Candidate, Held
from autohedge.domain.market import NewsItem
from autohedge.domain.text import printable

LESSONS_MAX = 12
_LESSON_CHARS_MAX = 200
_TASK_CHARS_MAX = 2_000
_NAME_CHARS_MAX = 40
_MINUTE = "%Y-%m-%d %H:%M"
_NO_PRICE_DATA = "none: it cannot be traded here"

Handoff = dict[str, Any]


def for_director(brief: Brief, candidates: Sequence[Candidate]) -> Handoff:
    state = {
        **_portfolio(brief),
        "market": {each.symbol: _summary(each) for each in candidates},
        "lessons": [
            f"{each.time:{_MINUTE}} {each.symbol}: {printable(each.text, _LESSON_CHARS_MAX)}"
            for each in brief.lessons[-LESSONS_MAX:]
        ],
    }
    question = "What is your thesis for each token under market?"
    outside = {}
    if brief.director_picks:
        outside["token_names"] = {c.symbol: printable(c.name, _NAME_CHARS_MAX) for c in candidates}
        question = (
            f"Which subjects, at most {PICKS_MAX}, does the goal concern, and what is your thesis "
            "for each? Use the symbol under market where there is one; a stock trades as its "
            "ticker plus x. Name any other subject plainly: it has no price data."
        )
    return _handoff(brief, {}, state, outside, question)


def for_revision(brief: Brief, board: Blackboard) -> Handoff:
    question = "Quant objects. Do you revise your thesis, or withdraw it so that nothing is traded?"
    return _about(brief, board, "director", _findings(board), _indicators(board), question)


def for_sentiment(brief: Brief, board: Blackboard, news: Sequence[NewsItem]) -> Handoff:
    question = (
        "What is the mood? score is 0 for very negative, 50 for neutral and 100 for very "
        "positive. relied_on lists item numbers."
    )
    handoff = _about(brief, board, "sentiment", _thesis(board), {}, question)
    handoff["outside_data"]["news"] = news_items(news)
    return handoff


def news_items(news: Sequence[NewsItem]) -> list[dict[str, Any]]:
    return [
        {
            "item": number,
            "published": f"{item.published_at:{_MINUTE}}",
            "source": printable(item.source, _NAME_CHARS_MAX),
            "title": printable(item.title, 160),
            "summary": printable(item.summary, 240),
        }
        for number, item in enumerate(news, 1)
    ]


def for_quant(brief: Brief, board: Blackboard) -> Handoff:
    question = (
        "Do the figures support the thesis? Give key levels as offsets from the price, negative "
        "below it."
    )
    state = _indicators(board)
    if candidate := board.candidate:
        state["key_levels"] = {
            f"{level}_offset_bps": round(
                (getattr(candidate.indicators, level) / float(candidate.price_usd) - 1) * 10_000
            )
            for level in ("support", "resistance", "pivot")
        }
    return _about(brief, board, "quant", _thesis(board), state, question)


def for_advisor(brief: Brief, board: Blackboard, name: str) -> Handoff:
    question = "From your field, do you support or oppose the thesis, and why?"
    return _about(brief, board, name, _thesis(board), _indicators(board), question)


def for_risk(brief: Brief, board: Blackboard) -> Handoff:
    state = {**_portfolio(brief), "limits": dict(brief.limits), "market": _market(board)}
    if candidate := board.candidate:
        state["correlations"] = {s: round(float(c), 2) for s, c in candidate.correlations.items()}
        state["value_at_risk_pct"] = _figure(candidate.indicators.value_at_risk_pct)
        state["expected_shortfall_pct"] = _figure(candidate.indicators.expected_shortfall_pct)
    question = (
        "How much may be bought now (position_size_usd), on top of any holding, and how risky "
        "is it? risk_score is 0 for the safest and 100 for the riskiest."
    )
    return _about(brief, board, "risk", _findings(board), state, question)


def for_execution(brief: Brief, board: Blackboard, actions: Sequence[str]) -> Handoff:
    held = board.candidate.held if board.candidate else None
    settled = {**_thesis(board), "risk": board.risk.latest.model_dump()}
    state = {
        "market": _market(board),
        "key_levels": board.quant.latest.key_levels.model_dump(),
        "holding": _holding(held) if held else None,
        "min_order_usd": math.ceil(brief.min_order_usd),
        "stop_distance_bps_range": [brief.min_stop_distance_bps, brief.max_stop_distance_bps],
        "actions": list(actions),
    }
    question = (
        "Which action do you take? A limit order buys entry_distance_bps below the price and a "
        "stop order that far above it; either waits for time_in_force_minutes. The stop-loss and "
        "take-profit are distances from the entry, and a take-profit of 0 is none. To sell all, "
        "give the holding's value. Fields that your action does not use are ignored."
    )
    return _about(brief, board, "execution", settled, state, question)


def _handoff(
    brief: Brief, settled: Handoff, state: Handoff, outside: Handoff, question: str
) -> Handoff:
    return {
        "time": f"{brief.time:%a {_MINUTE}:%S %Z}",
        "goal": printable(brief.task, _TASK_CHARS_MAX),
        "settled": settled,
        "state": state,
        "outside_data": outside,
        "question": question,
    }


def _about(
    brief: Brief, board: Blackboard, role: str, settled: Handoff, state: Handoff, question: str
) -> Handoff:
    readings = {each.tool: each.text for each in board.readings.history if role in each.roles}
    outside = {"tools": readings} if readings else {}
    return {"subject": board.subject, **_handoff(brief, settled, state, outside, question)}


def _thesis(board: Blackboard) -> Handoff:
    return {"thesis": board.thesis.latest.model_dump()}


def _findings(board: Blackboard) -> Handoff:
    findings = {
        **_thesis(board),
        "quant": board.quant.latest.model_dump() if board.quant.history else "no price data",
        "sentiment": board.sentiment.latest.model_dump() if board.sentiment.history else "no news",
    }
    if board.opinions:
        findings["advisors"] = {name: o.latest.model_dump() for name, o in board.opinions.items()}
    return findings


def _portfolio(brief: Brief) -> Handoff:
    return {
        "equity_usd": int(brief.equity_usd),
        "cash_usd": int(brief.cash_usd),
        "holdings": {held.symbol: _holding(held) for held in brief.holdings},
    }


def _holding(held: Held) -> Handoff:
    return {
        "value_usd": math.ceil(held.value_usd),
        "gain_pct": round(float(held.gain_pct), 1),
        "stop_distance_bps": held.stop_distance_bps,
    }


def _market(board: Blackboard) -> Handoff | str:
    return _summary(board.candidate) if board.candidate else _NO_PRICE_DATA


def _summary(candidate: Candidate) -> Handoff:
    figures = candidate.indicators
    return {
        "price_usd": _figure(candidate.price_usd),
        "candle_seconds": figures.candle_seconds,
        "change_pct": round(figures.change_pct, 1),
        "fast_over_slow_average_pct": round((figures.sma_fast / figures.sma_slow - 1) * 100, 1),
        "rsi": round(figures.rsi),
        "atr_bps": round(figures.atr / figures.close * 10_000),
        "headroom_usd": int(candidate.headroom_usd),
    }


def _indicators(board: Blackboard) -> Handoff:
    if board.candidate is None:
        return {"indicators": _NO_PRICE_DATA}
    figures = board.candidate.indicators._asdict()
    closed_at = figures.pop("closed_at")
    return {
        "price_usd": _figure(board.candidate.price_usd),
        "last_candle_closed": f"{closed_at:{_MINUTE}}",
        "indicators": {name: _figure(value) for name, value in figures.items()},
    }


def _figure(value: float | Decimal) -> float:
    return float(f"{value:.5g}")
