"""Instructions of the token programs, which solders does not build."""

import struct

from solders import system_program
from solders.instruction import AccountMeta, Instruction
from solders.pubkey import Pubkey
from solders.token.associated import get_associated_token_address

from autohedge.sandbox.listings import Listing

ASSOCIATED_TOKEN_PROGRAM = Pubkey.from_string("ATokenGPvbdGVxr1b2hvZbsiqW5xWH25efTNsLJA8knL")
OWNER_AUTHORITY = 2
CLOSE_AUTHORITY = 3


def token_account(owner: Pubkey, listing: Listing) -> Pubkey:
    return get_associated_token_address(owner, listing.address, listing.program)


def create_account(payer: Pubkey, owner: Pubkey, listing: Listing) -> Instruction:
    """Does nothing if the account exists."""
    accounts = [
        AccountMeta(payer, is_signer=True, is_writable=True),
        _writable(token_account(owner, listing)),
        *map(_readonly, (owner, listing.address, system_program.ID, listing.program)),
    ]
    return Instruction(ASSOCIATED_TOKEN_PROGRAM, b"\x01", accounts)


def send_tokens(
    listing: Listing, sender: Pubkey, recipient: Pubkey, raw: int, delegate: Pubkey | None = None
) -> Instruction:
    accounts = [
        _writable(token_account(sender, listing)),
        _readonly(listing.address),
        _writable(token_account(recipient, listing)),
        _signer(delegate or sender),
    ]
    data = struct.pack("<BQB", 12, raw, listing.token.decimals)
    return Instruction(listing.program, data, accounts)


def send_lamports(sender: Pubkey, recipient: Pubkey, lamports: int) -> Instruction:
    return system_program.transfer(
        {"from_pubkey": sender, "to_pubkey": recipient, "lamports": lamports}
    )


def approve(listing: Listing, owner: Pubkey, delegate: Pubkey) -> Instruction:
    accounts = [_writable(token_account(owner, listing)), _readonly(delegate), _signer(owner)]
    return Instruction(listing.program, struct.pack("<BQ", 4, 2**64 - 1), accounts)


def set_authority(listing: Listing, owner: Pubkey, kind: int, heir: Pubkey) -> Instruction:
    accounts = [_writable(token_account(owner, listing)), _signer(owner)]
    return Instruction(listing.program, bytes([6, kind, 1]) + bytes(heir), accounts)


def close_account(listing: Listing, owner: Pubkey) -> Instruction:
    accounts = [_writable(token_account(owner, listing)), _writable(owner), _signer(owner)]
    return Instruction(listing.program, b"\x09", accounts)


def sync_native(listing: Listing, owner: Pubkey) -> Instruction:
    return Instruction(listing.program, b"\x11", [_writable(token_account(owner, listing))])


def _writable(address: Pubkey) -> AccountMeta:
    return AccountMeta(address, is_signer=False, is_writable=True)


def _readonly(address: Pubkey) -> AccountMeta:
    return AccountMeta(address, is_signer=False, is_writable=False)


def _signer(address: Pubkey) -> AccountMeta:
    return AccountMeta(address, is_signer=True, is_writable=False)
