"""A landed transaction in the encodings of getTransaction."""

from base64 import b64encode

from solders.message import MessageV0
from solders.transaction import VersionedTransaction

from autohedge.sandbox.solana.chain import Landed
from autohedge.sandbox.wire import Json

_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"


def transaction_json(landed: Landed, encoding: str) -> Json:
    meta = landed.meta
    body: object = [b64encode(landed.wire).decode(), "base64"]
    if encoding != "base64":
        transaction = VersionedTransaction.from_bytes(landed.wire)
        message = _message(transaction)
        if encoding == "jsonParsed":
            message = _with_keys_resolved(message, meta.pop("loadedAddresses"))
        body = {"message": message, "signatures": [*map(str, transaction.signatures)]}
    return {
        "blockTime": landed.block_time,
        "meta": meta,
        "slot": landed.slot,
        "transaction": body,
        "version": 0,
    }


def _message(transaction: VersionedTransaction) -> Json:
    message, header = transaction.message, transaction.message.header
    lookups = message.address_table_lookups if isinstance(message, MessageV0) else []
    return {
        "accountKeys": [*map(str, message.account_keys)],
        "addressTableLookups": [
            {
                "accountKey": str(each.account_key),
                "readonlyIndexes": list(each.readonly_indexes),
                "writableIndexes": list(each.writable_indexes),
            }
            for each in lookups
        ],
        "header": {
            "numReadonlySignedAccounts": header.num_readonly_signed_accounts,
            "numReadonlyUnsignedAccounts": header.num_readonly_unsigned_accounts,
            "numRequiredSignatures": header.num_required_signatures,
        },
        "instructions": [
            {
                "accounts": list(step.accounts),
                "data": _base58(step.data),
                "programIdIndex": step.program_id_index,
                "stackHeight": 1,
            }
            for step in message.instructions
        ],
        "recentBlockhash": str(message.recent_blockhash),
    }


def _with_keys_resolved(message: Json, loaded: Json) -> Json:
    """Instructions stay undecoded, as a node leaves those of programs that it does not know."""
    header, static = message.pop("header"), message["accountKeys"]
    signers = header["numRequiredSignatures"]
    readonly = {
        *static[signers - header["numReadonlySignedAccounts"] : signers],
        *static[len(static) - header["numReadonlyUnsignedAccounts"] :],
        *loaded["readonly"],
    }
    keys = [*static, *loaded["writable"], *loaded["readonly"]]
    message["accountKeys"] = [
        {
            "pubkey": key,
            "signer": index < signers,
            "source": "transaction" if index < len(static) else "lookupTable",
            "writable": key not in readonly,
        }
        for index, key in enumerate(keys)
    ]
    for step in message["instructions"]:
        step["programId"] = keys[step.pop("programIdIndex")]
        step["accounts"] = [keys[index] for index in step["accounts"]]
    return message


def _base58(data: bytes) -> str:
    number, digits = int.from_bytes(data, "big"), ""
    while number:
        number, digit = divmod(number, len(_BASE58))
        digits = _BASE58[digit] + digits
    return "1" * (len(data) - len(data.lstrip(b"\0"))) + digits
