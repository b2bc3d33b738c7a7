"""Swaps on the chain.

Jupiter's programs cannot run here, so a swap is two real token transfers. The pool lends the taker
an allowance for the length of one transaction, which lets the taker be the only signer, as on a
real route. Once the price has slipped too far the pool lends nothing, and the transaction fails.
"""

import random
import struct
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from solders import system_program
from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.hash import Hash
from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.message import MessageV0, to_bytes_versioned
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.transaction import VersionedTransaction

from autohedge.domain.tokens import SOL
from autohedge.sandbox.blocks import BLOCKHASH_WINDOW, blockhash_at
from autohedge.sandbox.listings import made_up_address
from autohedge.sandbox.market import BPS, Market, Quote
from autohedge.sandbox.solana import instructions
from autohedge.sandbox.solana.accounts import TOKEN_ACCOUNT_BYTES, with_allowance
from autohedge.sandbox.solana.chain import Chain, Landed
from autohedge.sandbox.wire import Json

SLIPPAGE_ERROR = 6001
SWAPS_MAX = 100_000
_OPEN_ORDERS_MAX = 2_000
_COMPUTE_UNITS = 200_000
_SHORTFALL_BPS_MAX = 2
_NONCE_ACCOUNT = made_up_address("nonce")


@dataclass(frozen=True, slots=True)
class Swap:
    """A swap that landed. The amounts are what the taker gave and got: zero if it failed."""

    signature: str  # the transaction's id
    taker_signature: str  # differs from the id when someone else paid the fee
    slot: int
    input_mint: str
    output_mint: str
    in_raw: int
    out_raw: int
    fee_lamports: int  # paid by the taker
    error: Any
    is_outside: bool  # made by Wallet.swap, not through /execute


@dataclass(slots=True)
class Plan:
    """What a transaction will do. Tampering edits it before it is built."""

    quote: Quote
    taker: Pubkey
    recipient: Pubkey
    minimum_raw: int
    spend_raw: int
    receive_raw: int
    priority_lamports: int = 0
    sponsor: Keypair | None = None  # pays the fees and the rent, and signs last
    is_firm: bool = False  # filled whatever the price does, as a market maker's quote is
    is_outside: bool = False
    uses_nonce: bool = False
    extra_steps: list[Instruction] = field(default_factory=list)

    @property
    def payer(self) -> Pubkey:
        return self.sponsor.pubkey() if self.sponsor else self.taker


@dataclass(slots=True)
class Order:
    plan: Plan
    message: MessageV0
    last_valid_height: int
    payout_index: int
    reverts: bool = False

    @property
    def unsigned(self) -> VersionedTransaction:
        blanks = [Signature.default()] * self.message.header.num_required_signatures
        return VersionedTransaction.populate(self.message, blanks)

    @property
    def taker_index(self) -> int:
        return self.message.account_keys.index(self.plan.taker)


class Swaps:
    """Call with the chain's lock held."""

    def __init__(self, chain: Chain, market: Market, seed: int) -> None:
        self.landed = deque[Swap](maxlen=SWAPS_MAX)
        self._chain = chain
        self._market = market
        self._bank = chain.machine.bank.pubkey()
        self._dice = random.Random(seed)
        self._serials = count()
        self._by_message = OrderedDict[bytes, Order]()

    def plan(self, quote: Quote, taker: Pubkey, minimum_raw: int) -> Plan:
        """It pays a little under the quote, so that booking a quote as the fill shows."""
        shortfall_raw = self._dice.randint(1, 1 + quote.out_raw * _SHORTFALL_BPS_MAX // BPS)
        receive_raw = max(minimum_raw, quote.out_raw - shortfall_raw)
        return Plan(quote, taker, taker, minimum_raw, quote.in_raw, receive_raw)

    def build(self, plan: Plan) -> Order:
        height = self._chain.height() - 1
        serial = next(self._serials)
        units = _COMPUTE_UNITS + serial % _COMPUTE_UNITS  # so that no two orders are one message
        opening, closing = self._account_steps(plan)
        steps = [
            set_compute_unit_limit(units),
            set_compute_unit_price(plan.priority_lamports * 10**6 // units),
            *opening,
            instructions.send_tokens(plan.quote.sold, plan.taker, self._bank, plan.spend_raw),
            instructions.send_tokens(
                plan.quote.bought, self._bank, plan.recipient, _payout_raw(plan), plan.taker
            ),
        ]
        blockhash = blockhash_at(height)
        if plan.uses_nonce:
            blockhash = Hash.hash(b"nonce %d" % serial)
            steps.insert(0, self._nonce_step(plan.taker, blockhash))
        message = self._chain.machine.compile(
            plan.payer, [*steps, *closing, *plan.extra_steps], blockhash
        )
        order = Order(plan, message, height + BLOCKHASH_WINDOW, len(steps) - 1)
        self._by_message[to_bytes_versioned(message)] = order
        if len(self._by_message) > _OPEN_ORDERS_MAX:
            self._by_message.popitem(last=False)
        return order

    def find(self, transaction: VersionedTransaction) -> Order | None:
        return self._by_message.get(to_bytes_versioned(transaction.message))

    @contextmanager
    def lending(self, order: Order) -> Iterator[bool]:
        """Yields whether the pool still honours the order."""
        plan, quote, machine = order.plan, order.plan.quote, self._chain.machine
        now = self._market.quote(quote.sold, quote.bought, quote.in_raw, quote.surcharge_bps)
        holds = plan.is_firm or (now is not None and now.out_raw >= plan.minimum_raw)
        honours = holds and not order.reverts
        reserve = instructions.token_account(self._bank, quote.bought)
        allowance_raw = _payout_raw(plan) if honours else 0
        machine.vm.set_account(
            reserve, with_allowance(machine.existing(reserve), plan.taker, allowance_raw)
        )
        try:
            yield honours
        finally:
            machine.vm.set_account(
                reserve, with_allowance(machine.existing(reserve), plan.taker, 0)
            )

    def land(self, order: Order, transaction: VersionedTransaction, height: int) -> Landed | None:
        if earlier := self._chain.history.get(str(transaction.signatures[0])):
            return earlier
        with self.lending(order) as honours:
            landed = self._chain.land(
                transaction, height, lambda error: router_error(order, honours, error)
            )
        if landed:
            self.landed.append(_measured(order, transaction, landed))
        return landed

    def _account_steps(self, plan: Plan) -> tuple[list[Instruction], list[Instruction]]:
        """Before and after the transfers: open the output account, wrap and unwrap SOL."""
        machine, sold, bought = self._chain.machine, plan.quote.sold, plan.quote.bought
        opening, closing = [], []
        if not machine.account(instructions.token_account(plan.recipient, bought)):
            opening.append(instructions.create_account(plan.payer, plan.recipient, bought))
        if sold.token == SOL:
            wrapped = instructions.token_account(plan.taker, sold)
            opening += [
                instructions.create_account(plan.payer, plan.taker, sold),
                instructions.send_lamports(plan.taker, wrapped, plan.spend_raw),
                instructions.sync_native(sold, plan.taker),
            ]
        if sold.token == SOL or (bought.token == SOL and plan.recipient == plan.taker):
            native = self._market.by_mint[SOL.mint]
            closing.append(instructions.close_account(native, plan.taker))
            if plan.sponsor and not machine.account(instructions.token_account(plan.taker, native)):
                rent = machine.rent(TOKEN_ACCOUNT_BYTES)
                closing.append(instructions.send_lamports(plan.taker, plan.payer, rent))
        return opening, closing

    def _nonce_step(self, authority: Pubkey, nonce: Hash) -> Instruction:
        data = struct.pack("<II32s32sQ", 1, 1, bytes(authority), bytes(nonce), 5_000)
        self._chain.machine.place(_NONCE_ACCOUNT, data, system_program.ID)
        return system_program.advance_nonce_account(
            {"nonce_pubkey": _NONCE_ACCOUNT, "authorized_pubkey": authority}
        )


def router_error(order: Order, honours: bool, error: Any) -> Any:
    """Reports a refused payout under the number that Jupiter's program gives slippage."""
    if not honours and error == {"InstructionError": [order.payout_index, {"Custom": 1}]}:
        return {"InstructionError": [order.payout_index, {"Custom": SLIPPAGE_ERROR}]}
    return error


def _payout_raw(plan: Plan) -> int:
    """What must leave the pool for `receive_raw` to arrive after a transfer fee."""
    return -(-plan.receive_raw * BPS // (BPS - plan.quote.bought.transfer_fee_bps))


def _measured(order: Order, transaction: VersionedTransaction, landed: Landed) -> Swap:
    """From the chain's balances. A SOL leg is read on the pool's side, clear of fees and rent."""
    plan, meta = order.plan, landed.meta
    taker = str(plan.taker)

    def gained(mint: str) -> int:
        change = _held(meta["postTokenBalances"], mint, taker)
        change -= _held(meta["preTokenBalances"], mint, taker)
        return -change if mint == SOL.mint else change

    sold, bought = plan.quote.sold.token.mint, plan.quote.bought.token.mint
    return Swap(
        signature=landed.signature,
        taker_signature=str(transaction.signatures[order.taker_index]),
        slot=landed.slot,
        input_mint=sold,
        output_mint=bought,
        in_raw=-gained(sold),
        out_raw=gained(bought),
        fee_lamports=0 if plan.sponsor else meta["fee"],
        error=landed.error,
        is_outside=plan.is_outside,
    )


def _held(balances: list[Json], mint: str, taker: str) -> int:
    """By the taker; for SOL, by everyone else."""
    return sum(
        int(entry["uiTokenAmount"]["amount"])
        for entry in balances
        if entry["mint"] == mint and (entry["owner"] == taker) != (mint == SOL.mint)
    )
