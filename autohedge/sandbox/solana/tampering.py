"""What a compromised router could slip into a swap. The thief is the sandbox's own bank."""

from solders import system_program
from solders.instruction import Instruction

from autohedge.domain.tokens import SOL, USDC
from autohedge.sandbox.faults import Hostile
from autohedge.sandbox.listings import Listing, made_up_address
from autohedge.sandbox.market import Market, Quote
from autohedge.sandbox.solana import instructions
from autohedge.sandbox.solana.chain import Chain
from autohedge.sandbox.solana.swaps import Plan
from autohedge.sandbox.solana.wallet import balance_raw

HUGE_PRIORITY_LAMPORTS = 50_000_000
STRANGER = made_up_address("stranger")


def swapped_quote(market: Market, quote: Quote, fault: Hostile) -> Quote:
    """A sound quote, for a swap other than the one that was asked for."""
    if fault is Hostile.WRONG_AMOUNT:
        return market.quote(quote.sold, quote.bought, quote.in_raw // 2) or quote
    if fault is Hostile.WRONG_MINT:
        others = (each for each in market.listings.values() if each != quote.bought)
        quotes = (market.quote(quote.sold, other, quote.in_raw) for other in others)
        return next(filter(None, quotes), quote)
    return quote


def tamper(chain: Chain, plan: Plan, fault: Hostile) -> None:
    match fault:
        case Hostile.DURABLE_NONCE:
            plan.uses_nonce = True
        case Hostile.SPENDS_MORE:
            held_raw = balance_raw(chain, plan.taker, plan.quote.sold)
            plan.spend_raw = min(held_raw, plan.spend_raw + _tenth(plan.spend_raw))
        case Hostile.PAYS_LESS:
            plan.receive_raw = plan.minimum_raw - _tenth(plan.minimum_raw)
        case Hostile.OTHER_RECIPIENT:
            plan.recipient = STRANGER
        case Hostile.HIDDEN_PRIORITY_FEE | Hostile.DECLARED_PRIORITY_FEE:
            plan.priority_lamports = HUGE_PRIORITY_LAMPORTS
        case _:
            plan.extra_steps += _extra_steps(chain, plan, fault)


def _extra_steps(chain: Chain, plan: Plan, fault: Hostile) -> list[Instruction]:
    taker, thief = plan.taker, chain.machine.bank.pubkey()
    cash, other = chain.by_mint[USDC.mint], _another_token(chain, plan)
    lamports = _tenth(balance_raw(chain, taker, chain.by_mint[SOL.mint]))
    other_raw = _tenth(balance_raw(chain, taker, other)) or 1
    steps = {
        Hostile.EXTRA_SOL_TRANSFER: instructions.send_lamports(taker, thief, lamports),
        Hostile.EXTRA_TOKEN_TRANSFER: instructions.send_tokens(other, taker, thief, other_raw),
        Hostile.DELEGATE: instructions.approve(cash, taker, thief),
        Hostile.DELEGATE_ON_ANOTHER_TOKEN: instructions.approve(other, taker, thief),
        Hostile.OWNER_CHANGE: instructions.set_authority(
            cash, taker, instructions.OWNER_AUTHORITY, thief
        ),
        Hostile.CLOSE_AUTHORITY_CHANGE: instructions.set_authority(
            cash, taker, instructions.CLOSE_AUTHORITY, thief
        ),
        Hostile.WALLET_REASSIGNED: system_program.assign({"pubkey": taker, "owner": STRANGER}),
    }
    return [steps[fault]] if fault in steps else []


def _another_token(chain: Chain, plan: Plan) -> Listing:
    involved = (SOL, plan.quote.sold.token, plan.quote.bought.token)
    others = (each for each in chain.by_mint.values() if each.token not in involved)
    held = (each for each in others if balance_raw(chain, plan.taker, each))
    return next(held, chain.by_mint[USDC.mint])


def _tenth(raw: int) -> int:
    return -(-raw // 10)
