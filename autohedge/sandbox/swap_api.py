"""Jupiter's /swap/v2/order and /swap/v2/execute."""

import json
import time
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from solders.keypair import Keypair
from solders.message import to_bytes_versioned
from solders.pubkey import Pubkey
from solders.transaction import VersionedTransaction

from autohedge.domain.tokens import SOL
from autohedge.sandbox import quotes
from autohedge.sandbox.faults import ExecuteFault, Fault, Hostile, Outage, outage_reply
from autohedge.sandbox.market import BPS, Market, Quote
from autohedge.sandbox.solana import tampering
from autohedge.sandbox.solana.accounts import TOKEN_ACCOUNT_BYTES
from autohedge.sandbox.solana.chain import Chain, Landed
from autohedge.sandbox.solana.instructions import token_account
from autohedge.sandbox.solana.swaps import SLIPPAGE_ERROR, Order, Plan, Swaps
from autohedge.sandbox.solana.wallet import balance_raw
from autohedge.sandbox.wire import HANG_UP, Json, Reply, Request, json_reply

_SIGNATURE_LAMPORTS = 5_000
_PRIORITY_LAMPORTS = 20_000
_SPONSORED_BELOW_LAMPORTS = 10_000_000
_SPONSORED_FROM_USD = 10
_SPONSOR_SURCHARGE_BPS = 20
_SPONSOR_LAMPORTS = 10**14
_RFQ_SECONDS = 55
_TICKETS_MAX = 2_000
_BUILD_ERRORS = {1: "Insufficient funds", 2: "Not enough SOL for fees", 3: "Too small for gasless"}
_FAILURES = {
    -1000: "Failed to land",
    -1004: "Invalid block height",
    -1005: "Transaction expired",
    -1006: "Transaction timed out",
    -2003: "Quote expired",
}


@dataclass(slots=True)
class _Ticket:
    order: Order
    hostile: Hostile | None
    expires_at: int | None = None
    stuck_code: int | None = None
    result: Json | None = None


class SwapApi:
    """A market maker (RFQ) wins every order that does not exclude `jupiterz`. Otherwise a wallet
    under 0.01 SOL is sponsored from $10 up. In both cases the id is not the taker's signature.

    `orders` counts the transactions built, by Hostile fault or None. `submissions` counts those
    that came back validly signed, in the same way, and `sponsored_submissions` those of them whose
    fee another pays. `on_submit`, if set, is called with each signed transaction before it can
    land: the moment to check what the client has stored, or kill it.
    `priority_lamports` is the fee that it picks when none is asked for.
    """

    def __init__(self, chain: Chain, market: Market, swaps: Swaps) -> None:
        self.orders = Counter[Hostile | None]()
        self.submissions = Counter[Hostile | None]()
        self.sponsored_submissions = Counter[Hostile | None]()
        self.on_submit: Callable[[VersionedTransaction], object] | None = None
        self.priority_lamports = _PRIORITY_LAMPORTS
        self._chain = chain
        self._market = market
        self._swaps = swaps
        self._tickets = OrderedDict[str, _Ticket]()
        self._maker, self._sponsor = Keypair(), Keypair()
        for payer in (self._maker, self._sponsor):
            chain.machine.fund(payer.pubkey(), _SPONSOR_LAMPORTS)

    def order(self, request: Request, fault: Fault | None) -> Reply:
        quote = quotes.read_quote(self._market, request)
        if "taker" not in request.query:
            return json_reply(quotes.quote_body(quote, quotes.read_slippage_bps(request), request))
        hostile = fault if isinstance(fault, Hostile) else None
        with self._chain.lock:
            self._chain.height()
            plan, body = self._plan(request, quote, hostile)
            if code := self._build_error(plan, body):
                error = _BUILD_ERRORS[code]
                body |= {"errorCode": code, "errorMessage": error, "error": error}
                return json_reply(body | {"transaction": ""})
            if hostile:
                tampering.tamper(self._chain, plan, hostile)
            if hostile is Hostile.SPENDS_MORE and plan.spend_raw == plan.quote.in_raw:
                hostile = None  # it already spent the whole balance, so nothing was changed
            ticket = _Ticket(self._swaps.build(plan), hostile)
            self.orders[hostile] += 1
            self._tickets[body["requestId"]] = ticket
            if len(self._tickets) > _TICKETS_MAX:
                self._tickets.popitem(last=False)
        if plan.is_firm:
            ticket.expires_at = int(time.time()) + _RFQ_SECONDS
            body |= {"router": "jupiterz", "swapType": "rfq", "expireAt": str(ticket.expires_at)}
            body |= {"maker": str(plan.payer), "quoteId": body["requestId"]}
        else:
            body["lastValidBlockHeight"] = str(ticket.order.last_valid_height)
        if hostile is Hostile.DECLARED_PRIORITY_FEE:
            body["prioritizationFeeLamports"] = plan.priority_lamports
        if hostile is Hostile.WRONG_TAKER:
            body["taker"] = str(tampering.STRANGER)
        wire = b64encode(bytes(ticket.order.unsigned)).decode()
        return json_reply(body | {"transaction": wire, "transactionVersion": 0})

    def execute(self, request: Request, fault: Fault | None) -> Reply:
        try:
            fields = json.loads(request.body)
            request_id = str(fields["requestId"])
            transaction = VersionedTransaction.from_bytes(b64decode(fields["signedTransaction"]))
        except (ValueError, KeyError, TypeError):
            return _refusal(-2, "Failed to decode signed transaction")
        if not (ticket := self._tickets.get(request_id)):
            return _refusal(-1, "Order not found, it might have expired")
        order = ticket.order
        if transaction.message != order.message:
            return _refusal(-3, "Invalid message bytes")
        if sponsor := order.plan.sponsor:
            first = sponsor.sign_message(to_bytes_versioned(order.message))
            transaction.signatures = [first, *transaction.signatures[1:]]
        if transaction.verify_with_results() != [True] * len(order.unsigned.signatures):
            return _refusal(-1003, "Transaction is not fully signed")
        if self.on_submit:
            self.on_submit(transaction)
        with self._chain.lock:
            self.submissions[ticket.hostile] += 1
            if sponsor:
                self.sponsored_submissions[ticket.hostile] += 1
            result = ticket.result or self._send(ticket, transaction, fault)
        return _spoiled(result, fault)

    def _plan(self, request: Request, quote: Quote, hostile: Hostile | None) -> tuple[Plan, Json]:
        taker = Pubkey.from_string(request.query["taker"])
        is_rfq = "jupiterz" not in request.query.get("excludeRouters", "").split(",")
        sponsor = self._maker if is_rfq else None
        is_poor = self._lamports(taker) < _SPONSORED_BELOW_LAMPORTS
        if not is_rfq and is_poor and quote.in_usd >= _SPONSORED_FROM_USD:
            sponsor = self._sponsor
            quote = quotes.read_quote(self._market, request, _SPONSOR_SURCHARGE_BPS)
        if hostile:
            quote = tampering.swapped_quote(self._market, quote, hostile)
        slippage_bps = 0 if is_rfq else quotes.read_slippage_bps(request)
        plan = self._swaps.plan(quote, taker, quotes.minimum_out(quote, slippage_bps))
        plan.sponsor, plan.is_firm = sponsor, is_rfq
        asked = request.integer("priorityFeeLamports", 10**10, default=self.priority_lamports)
        is_cap = request.query.get("broadcastFeeType") == "maxCap"
        plan.priority_lamports = min(asked, self.priority_lamports) if is_cap else asked
        payer = str(plan.payer)
        return plan, quotes.quote_body(quote, slippage_bps, request) | {
            "taker": str(taker),
            "gasless": sponsor is not None,
            "signatureFeeLamports": _SIGNATURE_LAMPORTS * (2 if sponsor else 1),
            "signatureFeePayer": payer,
            "prioritizationFeeLamports": plan.priority_lamports,
            "prioritizationFeePayer": payer,
            "rentFeeLamports": self._rent_lamports(plan),
            "rentFeePayer": payer,
        }

    def _rent_lamports(self, plan: Plan) -> int:
        """As in Jupiter's estimate, this counts a wrapped-SOL account that is refunded."""
        machine, sold, bought = self._chain.machine, plan.quote.sold, plan.quote.bought
        lamports = machine.rent(TOKEN_ACCOUNT_BYTES) if sold.token == SOL else 0
        if not machine.account(token_account(plan.taker, bought)):
            alike = machine.existing(token_account(machine.bank.pubkey(), bought))
            lamports += machine.rent(len(alike.data))
        return lamports

    def _build_error(self, plan: Plan, body: Json) -> int | None:
        if balance_raw(self._chain, plan.taker, plan.quote.sold) < plan.spend_raw:
            return 1
        if plan.sponsor:
            return None
        spare = self._lamports(plan.taker) - (plan.spend_raw if plan.quote.sold.token == SOL else 0)
        if spare >= _SIGNATURE_LAMPORTS + plan.priority_lamports + body["rentFeeLamports"]:
            return None
        return 3 if self._lamports(plan.taker) < _SPONSORED_BELOW_LAMPORTS else 2

    def _lamports(self, owner: Pubkey) -> int:
        return balance_raw(self._chain, owner, self._market.by_mint[SOL.mint])

    def _send(
        self, ticket: _Ticket, transaction: VersionedTransaction, fault: Fault | None
    ) -> Json:
        chain, order, signature = self._chain, ticket.order, str(transaction.signatures[0])
        height = chain.advance(1)
        landed = chain.history.get(signature)
        if not landed:
            if not chain.is_current(transaction, height):
                return _failure(signature, -1004)
            if ticket.expires_at and time.time() > ticket.expires_at:
                return _failure(signature, -2003)
            if not ticket.stuck_code and fault is ExecuteFault.NEVER_LANDS:
                ticket.stuck_code = -1000
            is_early = height < order.last_valid_height
            if not ticket.stuck_code and fault is ExecuteFault.LANDS_LATE and is_early:
                ticket.stuck_code = -1006
                order.plan.is_firm = True  # or a moving tape would make most late fills revert
                chain.delay(order.last_valid_height, partial(self._swaps.land, order, transaction))
            if ticket.stuck_code:
                return _failure(signature, ticket.stuck_code)
            order.reverts = fault is ExecuteFault.REVERTS
            if not (landed := self._swaps.land(order, transaction, height)):
                return _failure(signature, -1000)
        chain.advance(1)  # the real call returns once the transaction is confirmed
        ticket.result = _result(order.plan, landed)
        return ticket.result


def _refusal(code: int, error: str) -> Reply:
    return json_reply({"code": code, "error": error}, 400)


def _failure(signature: str, code: int) -> Json:
    error = _FAILURES[code]
    return {"status": "Failed", "slot": "0", "signature": signature, "code": code, "error": error}


def _result(plan: Plan, landed: Landed) -> Json:
    """Like the real service, it gives amounts even when nothing was swapped."""
    quote, in_raw, out_raw = plan.quote, plan.spend_raw, plan.receive_raw
    kept_bps = BPS - quote.fee_bps - quote.surcharge_bps
    if quotes.fee_mint(quote) == quote.sold.token.mint:
        in_raw = in_raw * kept_bps // BPS
    else:
        out_raw = out_raw * BPS // kept_bps
    result: Json = {
        "status": "Success",
        "signature": landed.signature,
        "slot": str(landed.slot),
        "code": 0,
        "totalInputAmount": str(plan.spend_raw),
        "totalOutputAmount": str(plan.receive_raw),
        "inputAmountResult": str(in_raw),
        "outputAmountResult": str(out_raw),
    }
    match landed.error:
        case None:
            return result
        case {"InstructionError": [_, {"Custom": code}]}:
            error = "Slippage tolerance exceeded" if code == SLIPPAGE_ERROR else "Program error"
            return result | {"status": "Failed", "code": code, "error": error}
        case _:
            return result | {"status": "Failed", "code": -1001, "error": "Unknown error"}


def _spoiled(result: Json, fault: Fault | None) -> Reply:
    match fault:
        case ExecuteFault.LANDS_REPLY_DROPPED:
            return HANG_UP
        case ExecuteFault.LANDS_REPLY_GARBAGE:
            return outage_reply(Outage.GARBAGE)
        case ExecuteFault.LANDS_REPLY_500:
            return json_reply({"error": "Internal error", "signature": result["signature"]}, 500)
        case ExecuteFault.LANDS_REPLY_FAILED:
            return json_reply(_failure(result["signature"], -1000))
        case ExecuteFault.LANDS_REPLY_EXPIRED:
            return json_reply(_failure(result["signature"], -1005))
        case _:
            return json_reply(result)
